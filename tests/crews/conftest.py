import pytest
from crewai.tools import tool

from pinfold.swarm.in_run import InRun
from pinfold.swarm.journal import Dropped


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(order: str, amount: float) -> str:
        """Refunds an order."""
        paid.append((order, amount))
        return f"Refunded {amount:.2f} on {order}."

    return refund


@pytest.fixture
def swarm_settings():
    return {"model_attempts": 2}


@pytest.fixture
def forgetful(monkeypatch):
    """The worker lets a run go before each new step but the first, so the crew starts again from its journal."""
    run, have_stepped = InRun._run, []

    async def run_or_let_go(now, *args):
        if now.live in have_stepped and not now.live._running:
            await now.live.flush()
            now.halt(Dropped())
        result = await run(now, *args)
        have_stepped.append(now.live)
        return result

    monkeypatch.setattr(InRun, "_run", run_or_let_go)
    return have_stepped
