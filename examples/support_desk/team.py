"""The two agents, with their tools, their context and their memory. Both versions use them as they are."""

from dataclasses import dataclass
from decimal import Decimal

from agents import Agent, RunContextWrapper, SQLiteSession, function_tool

from examples.support_desk.shop import Shop, data_folder


@dataclass
class Desk:
    """The tools get this. The model neither sees nor chooses it."""

    customer: str
    shop: Shop


def history(session: str) -> SQLiteSession:
    return SQLiteSession(session, data_folder() / "conversations.db")


@function_tool
def my_orders(desk: RunContextWrapper[Desk]) -> str:
    """List the customer's orders, with what was paid and refunded."""
    return "\n".join(desk.context.shop.orders_of(desk.context.customer)) or "There are no orders."


@function_tool
def refund(desk: RunContextWrapper[Desk], order: str, amount: float) -> str:
    """Pay money back.

    Args:
        order: The order's id, such as A01.
        amount: How much, such as 12.50.
    """
    try:
        desk.context.shop.refund(order, Decimal(str(amount)))
    except ValueError as refusal:
        return str(refusal)
    return f"Refunded {amount:.2f} on order {order}."


refunds = Agent[Desk](
    name="refunds",
    instructions="Make the refund that the customer asks for, and say how it went. Refund only their own orders, and "
    "at most 100.00. If a refund is refused, explain that and do not try another way.",
    tools=[my_orders, refund],
)
triage = Agent[Desk](
    name="triage",
    instructions="Answer the customer's questions about their orders, briefly. Hand every request for money back to "
    "the refunds agent.",
    tools=[my_orders],
    handoffs=[refunds],
)
