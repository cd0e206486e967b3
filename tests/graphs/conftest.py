import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI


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
