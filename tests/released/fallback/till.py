"""A graph whose node falls back to another tool, and is then tried again."""

from pathlib import Path
from typing import TypedDict

from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, interrupt

import pinfold
from tests.released.runs.shop import EFFECTS

OUTAGE = Path("outage")


class Order(TypedDict):
    order: str


def note(effect):
    with EFFECTS.open("a") as effects:
        effects.write(f"{effect}\n")


@tool
def by_card(order: str) -> str:
    """Pays by card."""
    note(f"decline {order}")
    raise ValueError("declined")


@tool
def by_wire(order: str) -> str:
    """Pays by wire."""
    note(f"wire {order}")
    return "paid"


def settle(state):
    by_card.with_fallbacks([by_wire]).invoke(dict(state))
    if OUTAGE.exists():
        OUTAGE.unlink()
        raise ConnectionError
    return {"order": interrupt("Close the order?")}


builder = StateGraph(Order).add_node(settle, retry_policy=RetryPolicy(initial_interval=0.01)).add_edge(START, "settle")
app = pinfold.App("till", [builder.compile(name="cashier")], constitution=None)
