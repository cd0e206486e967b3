"""A run's receipts as a sequence diagram: who takes part, and the arrows between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pinfold.model.receipt import ReceiptKind as Kind
from pinfold.model.summaries import listed, summary
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import SENDS, Placed, with_id

Party = tuple[Literal["agent", "tool", "people"], str]
_PEOPLE: Party = "people", "People"
_UNSHOWN = (Kind.CAPABILITY_PASS, Kind.CONSTITUTION_PASS, Kind.ENVELOPE_DELIVER, Kind.MODEL_USE)
_NOTES = {Kind.RUN_START: "starts", Kind.GUARDRAIL_TRIP: "a guardrail trips", Kind.APPROVAL_EXPIRE: "approval expires"}
_RESULT_TONES = {"returned": "", "outcome_unknown": "warn"}


@dataclass(frozen=True)
class Step:
    at: Placed
    source: Party
    target: Party | None
    """None for a note on the source's own line."""
    label: str
    tone: str = ""
    is_answer: bool = False

    @property
    def time(self) -> datetime:
        return self.at.receipt.time

    @property
    def words(self) -> str:
        return summary(self.at.receipt)


@dataclass(frozen=True)
class Diagram:
    parties: list[Party]
    steps: list[Step]


def diagram(tx: Transaction, receipts: Sequence[Placed]) -> Diagram:
    steps = sorted((step for at in receipts for step in _steps(tx, at)), key=lambda step: step.at.position)
    parties = dict.fromkeys(party for step in steps for party in (step.source, step.target) if party)
    return Diagram(list(parties), steps)


def _steps(tx: Transaction, at: Placed) -> Iterator[Step]:
    kind, evidence = at.receipt.kind, at.receipt.evidence
    agent: Party = "agent", at.receipt.agent or ""
    other: Party | None = ("tool", evidence["tool"]) if "tool" in evidence else None
    other = ("agent", evidence["to"]) if "to" in evidence else other
    if kind in _UNSHOWN:
        return
    if at.outcome == "deny":
        grounds = evidence.get("rule_ids") or [evidence.get("budget") or evidence["deny_reason"]]
        yield Step(at, agent, other, f"denied: {listed(grounds)}", "bad")
    elif kind in SENDS:
        yield Step(at, agent, other, f"{evidence['purpose']}: allowed", "good")
        if evidence["purpose"] == "question":
            yield from _from_another_run(tx, agent, "answer", answers=evidence.get("envelope"))
    elif kind in (Kind.TOOL_CALL, Kind.TOOL_OFFER):
        yield Step(at, agent, other, f"{'call' if kind is Kind.TOOL_CALL else 'offer'}: allowed", "good")
    elif kind is Kind.TOOL_RESULT and other:
        status = evidence["status"]
        yield Step(at, other, agent, status.replace("_", " "), _RESULT_TONES.get(status, "bad"), is_answer=True)
    elif kind in (Kind.APPROVAL_REQUEST, Kind.INPUT_REQUEST):
        yield Step(
            at,
            agent,
            _PEOPLE,
            f"asks to {'call' if 'tool' in evidence else 'send to'} {other[1]}" if other else "asks",
            "warn",
        )
    elif kind in (Kind.APPROVAL_GRANT, Kind.APPROVAL_REJECT):
        verb, tone = ("approves", "good") if kind is Kind.APPROVAL_GRANT else ("rejects", "bad")
        yield Step(at, _PEOPLE, agent, f"{evidence['person']} {verb}", tone, is_answer=True)
    elif kind in (Kind.INPUT_ANSWER, Kind.TOOL_RESOLVE):
        yield Step(at, _PEOPLE, agent, "answers" if kind is Kind.INPUT_ANSWER else "resolves the call", is_answer=True)
    elif kind is Kind.RUN_FINISH:
        yield Step(at, agent, None, evidence["status"], "good" if evidence["status"] == "completed" else "bad")
    else:
        if kind is Kind.RUN_START and "envelope" in evidence:
            yield from _from_another_run(tx, agent, "message", envelope_id=evidence["envelope"])
        yield Step(at, agent, None, _NOTES.get(kind, kind))


def _from_another_run(tx: Transaction, to: Party, label: str, **which: str | None) -> Iterator[Step]:
    delivery = tables.deliveries.find(tx, **which, agent=to[1])
    if delivery and (at := with_id(tx, delivery.receipt_id)):
        yield Step(at, ("agent", delivery.heading.sender or "the swarm"), to, label, is_answer=label == "answer")
