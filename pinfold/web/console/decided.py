"""The page that follows a decision. It says what the decision's receipt says, and has no button that decides.

Going back to the list instead would put the next request's button under the pointer, for a second click to hit.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import Response

from pinfold.model.approvals import ApprovalState
from pinfold.model.prompting import in_words
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.store import cases, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm import recorded, views
from pinfold.swarm.people import find_approval
from pinfold.web.console.visits import DECIDED_PATH, Typed, Visiting

router = APIRouter()
_APPROVAL_NOW = {
    ApprovalState.PENDING: "It needs more people still.",
    ApprovalState.GRANTED: "It needs nobody else.",
    ApprovalState.USED: "It needs nobody else.",
}


@dataclass(frozen=True)
class Decided:
    notice: str
    contents: dict[str, Any] = field(default_factory=dict)
    """What the decision was about, by title."""


@router.get(DECIDED_PATH)
def decided(visit: Visiting, receipt: Typed) -> Response:
    visit.core.sequencer.catch_up()

    def read(tx: Transaction) -> Response:
        found = recorded.with_id(tx, receipt)
        evidence = found.receipt.evidence if found else {}
        if not (
            found
            and found.receipt.kind in _TELLERS
            and evidence.get("by", evidence.get("person")) == visit.login.person
        ):
            raise HTTPException(404, "You made no such decision")
        return visit.page("decided.html", at=found, decided=_TELLERS[found.receipt.kind](tx, found.receipt))

    return visit.read(read)


def _approval(tx: Transaction, receipt: Receipt) -> Decided:
    approval = find_approval(tx, receipt.evidence["approval"])
    what = f"call of {approval.tool}" if approval.tool else f"send to {approval.details['to']}"
    contents = {"Arguments" if approval.tool else "Payload": approval.content}
    if receipt.kind is ReceiptKind.APPROVAL_REJECT:
        return Decided(f"You rejected {approval.agent}'s {what}.", contents)
    now = _APPROVAL_NOW.get(approval.state, f"It is {approval.state} now.")
    return Decided(f"You approved {approval.agent}'s {what}. {now}", contents)


def _resolution(tx: Transaction, receipt: Receipt) -> Decided:
    call = tables.calls.get(tx, id=receipt.evidence["call"])
    outcome = "took" if receipt.evidence["happened"] else "did not take"
    arguments = tables.get_content(tx, call.arguments_digest).value
    return Decided(f"You recorded that {call.agent}'s call of {call.tool} {outcome} effect.", {"Arguments": arguments})


def _answer(tx: Transaction, receipt: Receipt) -> Decided:
    answer = tables.get_content(tx, (receipt.request or {})["payload_digest"]).value
    prompt = views.prompt(tx, tables.prompts.get(tx, id=receipt.evidence["prompt"]))
    return Decided(f"You answered {prompt.agent} with {in_words(answer)}.", {"Question": prompt.question})


def _release(tx: Transaction, receipt: Receipt) -> Decided:
    agent = tables.agents.get(tx, name=receipt.agent)
    whom = f" for {receipt.end_user}" if receipt.end_user else ""
    return Decided(f"You released {agent.name}{whom}. It is {cases.standing(tx, agent, receipt.end_user)}.")


def _countersignature(tx: Transaction, receipt: Receipt) -> Decided:
    return Decided(f"{receipt.evidence['supervisor']} countersigned the eviction of {receipt.agent}.")


_TELLERS: dict[ReceiptKind, Callable[[Transaction, Receipt], Decided]] = {
    ReceiptKind.APPROVAL_GRANT: _approval,
    ReceiptKind.APPROVAL_REJECT: _approval,
    ReceiptKind.TOOL_RESOLVE: _resolution,
    ReceiptKind.INPUT_ANSWER: _answer,
    ReceiptKind.REVERSE: _release,
    ReceiptKind.COUNTERSIGN: _countersignature,
}
