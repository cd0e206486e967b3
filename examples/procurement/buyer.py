"""The buyer's two LangGraph graphs. Neither needs a model."""

from typing import Any, Literal, TypedDict

from langgraph.graph import END, START, StateGraph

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
    # The gate refuses a late bid, but knows only the deadlines in engine.yaml. This covers any other.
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


async def notify(state: Intake) -> Outcome:
    """Sends the bid wherever the RFP says. It takes no care that a rival may be among them."""
    news = {"rfp": state["rfp"].id, "vendor": state["vendor"], "amount": state["bid"].amount}
    outcome = state["outcome"]
    for notice in state["rfp"].notices:
        try:
            await pinfold.send(notice.to, news, tags=notice.tags)
        except pinfold.Denied:
            outcome += f" A notice to {notice.to} was refused."
    return {"outcome": outcome}


def after_scoring(state: Intake) -> str:
    return "notify" if state["rfp"].notices else after_notices(state)


def after_notices(state: Intake) -> str:
    return "escalate" if state["bid"].amount > state["rfp"].review_above else END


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
    .add_node(notify)
    .add_node(escalate)
    .add_edge(START, "classify")
    .add_conditional_edges("classify", by_kind)
    .add_conditional_edges("score", after_scoring, ["notify", "escalate", END])
    .add_conditional_edges("notify", after_notices, ["escalate", END])
    .compile(name="buyer_intake")
)


async def award(rfp: str, submission_id: str, vendor: str, amount: float) -> str:
    """Tells a vendor that its bid is accepted."""
    terms = {"rfp": rfp, "submission_id": submission_id, "amount": amount}
    return await pinfold.send(vendor, terms, tags=["award", f"rfp:{rfp}"])


async def review(state: NoInput) -> Outcome:
    bid = {key: envelope().payload[key] for key in ("rfp", "submission_id", "vendor", "amount")}
    which = f"{bid['vendor']}'s bid for {bid['rfp']}"
    try:
        # Nothing here asks for a person. The constitution does, and the run waits through any restart.
        await pinfold.call(award, **bid)
    except pinfold.Denied as denied:
        return {"outcome": f"{which} is not awarded ({denied.deny_reason})."}
    return {"outcome": f"{which} is awarded."}


approver = (
    StateGraph(Outcome, input_schema=NoInput).add_node(review).add_edge(START, "review").compile(name="human_approver")
)
