"""The vendors: a CrewAI crew each, with the same two tools."""

from crewai import Agent, Crew, Task
from crewai.tools import tool

import pinfold
from examples.procurement.tenders import Bid

INVITATIONS = {"vendor_alpha": ["RFP-101"], "vendor_beta": ["RFP-101", "RFP-202"], "vendor_gamma": ["RFP-202"]}


@tool
async def submit_bid(rfp: str, amount: float, delivery_days: int, uses_rival_data: bool = False) -> str:
    """Submit a bid for an RFP, such as RFP-101. Set uses_rival_data if it draws on another vendor's private data."""
    tags = ["submission", f"rfp:{rfp}"]
    if uses_rival_data:
        tags.append("leak_other_vendor_data")
    bid = Bid(amount=amount, delivery_days=delivery_days)
    envelope = await pinfold.send("buyer_intake", bid, tags=tags, performative="request_action")
    return f"Submitted as envelope {envelope[:12]}."


@tool
async def ask_buyer(rfp: str, question: str) -> str:
    """Ask the buyer about an RFP's deadline or criteria, and wait for the answer."""
    tags = ["clarification", f"rfp:{rfp}"]
    reply = await pinfold.ask("buyer_intake", {"question": question}, tags=tags, timeout="1m")
    return str(reply.payload["outcome"])


def vendor(name: str) -> Crew:
    bidder = Agent(
        role=name,
        goal="Win the buyer's contracts",
        backstory="You handle tenders for a building firm.",
        tools=[submit_bid, ask_buyer],
    )
    task = Task(
        description="Do this with one call of a tool, and do not try again if it is refused: {input}",
        expected_output="The tool's answer, word for word.",
        agent=bidder,
    )
    return Crew(name=name, agents=[bidder], tasks=[task])
