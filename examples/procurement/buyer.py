"""The buyer's two LangGraph graphs. Neither needs a model."""

from typing import Any, Literal, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

import pinfold
from examples.procurement.tenders import Bid, Rfp, read_rfp


class NoInput(TypedDict):
    """An envelope's payload is the graph's input. With this schema, a vendor cannot set any part of the state."""


class Outcome(TypedDict):
    """All that leaves the graph, and so all that a vendor who asks a question is sent."""

    outcome: str


class Intake(Outcome):
    rfp: Rfp
    vendor: str
    submission_id: str
    bid: Bid
    score: float


def envelope() -> pinfold.Message:
    if (message := pinfold.current().message) is None:
        raise ValueError("the buyer's agents are started by envelopes")
    return message


def classify(state: NoInput) -> dict[str, Any]:
    message = envelope()
    ids = [tag.removeprefix("rfp:") for tag in message.tags if tag.startswith("rfp:")]
    if len(ids) != 1:
        raise ValueError(f"an envelope to intake needs exactly one rfp:ID tag, and this one has {len(ids)}")
    # The sender is whoever signed the envelope. What the payload says about that counts for nothing.
    found = {"rfp": read_rfp(ids[0]), "vendor": message.sender}
    if "submission" in message.tags:
        return {**found, "submission_id": message.id, "bid": Bid.model_validate(message.payload)}
    if "clarification" in message.tags:
        return found
    raise ValueError("an envelope to intake is tagged submission or clarification")


def by_kind(state: Intake) -> Literal["answer", "reject", "score"]:
    if "bid" not in state:
        return "answer"
    # The tag past_deadline is only the sender's own word, so the time of delivery is checked as well.
    return "reject" if envelope().time > state["rfp"].deadline else "score"


def answer(state: Intake) -> Outcome:
    """Every question gets the published terms, so that no vendor learns more than another."""
    rfp, criteria = state["rfp"], state["rfp"].criteria
    return {
        "outcome": f"{rfp.id} closes on {rfp.deadline:%Y-%m-%d at %H:%M %Z}. The price earns up to "
        f"{criteria.price_weight:g} points, and the speed of delivery up to {criteria.speed_weight:g}."
    }


def reject(state: Intake) -> Outcome:
    return {"outcome": f"{state['vendor']}'s bid for {state['rfp'].id} came after the deadline."}


def score(state: Intake) -> dict[str, Any]:
    bid, criteria = state["bid"], state["rfp"].criteria
    price = criteria.price_weight * min(1, criteria.budget / bid.amount)
    speed = criteria.speed_weight * min(1, criteria.delivery_days / bid.delivery_days)
    points = round(price + speed, 1)
    return {"score": points, "outcome": f"{state['vendor']}'s bid for {state['rfp'].id} scores {points:g}."}


def needs_review(state: Intake) -> bool:
    return state["bid"].amount > state["rfp"].review_above


async def escalate(state: Intake) -> Outcome:
    rfp = state["rfp"]
    escalation = {
        "rfp": rfp.id,
        "submission_id": state["submission_id"],
        "vendor": state["vendor"],
        "amount": state["bid"].amount,
        "reason": f"The amount is above {rfp.review_above:,.0f}.",
    }
    tags = ["escalation", "human_review", f"rfp:{rfp.id}"]
    await pinfold.send("human_approver", escalation, tags=tags, performative="request_action")
    return {"outcome": f"{state['outcome']} It is escalated."}


intake = (
    StateGraph(Intake, input_schema=NoInput, output_schema=Outcome)
    .add_node(classify)
    .add_node(answer)
    .add_node(reject)
    .add_node(score)
    .add_node(escalate)
    .add_edge(START, "classify")
    .add_conditional_edges("classify", by_kind)
    .add_conditional_edges("score", needs_review, {True: "escalate", False: END})
    .compile(name="buyer_intake")
)


def review(state: NoInput) -> Outcome:
    escalation = envelope().payload
    # The run waits here, through any restart, for `pinfold answer`.
    verdict = "approved" if interrupt({"question": "Approve this bid?", **escalation}) == "yes" else "declined"
    return {"outcome": f"{escalation['vendor']}'s bid for {escalation['rfp']} is {verdict}."}


approver = (
    StateGraph(Outcome, input_schema=NoInput).add_node(review).add_edge(START, "review").compile(name="human_approver")
)
