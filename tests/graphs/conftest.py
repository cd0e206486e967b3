from contextlib import contextmanager

import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from pinfold.swarm.journal import Dropped
from pinfold.swarm.live import LiveRun


@pytest.fixture
def llm(provider):
    return ChatOpenAI(model="gpt-4o", max_retries=0)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(order: str, amount: float = 10) -> str:
        """Refunds an order."""
        paid.append((order, amount))
        return f"refunded {amount:g}"

    return refund


@pytest.fixture
def forgetful(monkeypatch):
    """The worker lets a run go after every step, as if another worker took the next."""
    running, attend = LiveRun.running, LiveRun.attend

    @contextmanager
    def running_its_last(live, step):
        with running(live, step):
            yield
        if step.what:
            live.leave()

    async def attend_and_let_go(live, *args):
        news = await attend(live, *args)
        if live._is_leaving:
            live.end(Dropped())
        return news

    monkeypatch.setattr(LiveRun, "running", running_its_last)
    monkeypatch.setattr(LiveRun, "attend", attend_and_let_go)


@pytest.fixture
def swarm_settings():
    return {"resume_timeout": "2s"}
