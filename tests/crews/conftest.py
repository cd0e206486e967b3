import pytest
from crewai.tools import tool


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
