from contextlib import contextmanager

import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from pinfold.activities import paced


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
    """The worker lets a run's loop go after every activity, as if another worker took each step."""
    attended = paced._Session.attended

    @contextmanager
    def once(session):
        with attended(session):
            yield
        if not session._activities:
            session._close()

    monkeypatch.setattr(paced._Session, "attended", once)
