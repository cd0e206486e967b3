"""Receipts: the swarm's signed record of every decision."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from pinfold.model.documents import Document
from pinfold.model.times import Time


class ReceiptKind(StrEnum):
    AGENT_INVITE = "agent.invite"
    AGENT_REGISTER = "agent.register"
    AGENT_UPDATE = "agent.update"
    AGENT_REVOKE = "agent.revoke"
    AGENT_OPERATOR_REVOKE = "agent.operator_revoke"
    APP_APPLY = "app.apply"
    CAPABILITY_ISSUE = "capability.issue"
    CAPABILITY_ATTENUATE = "capability.attenuate"
    CAPABILITY_REVOKE = "capability.revoke"
    CAPABILITY_PASS = "capability.check.pass"
    CAPABILITY_DENY = "capability.check.deny"
    CONSTITUTION_ACTIVATE = "constitution.activate"
    CONSTITUTION_SHADOW = "constitution.shadow"
    CONSTITUTION_PASS = "constitution.evaluate.pass"
    CONSTITUTION_DENY = "constitution.evaluate.deny"
    ENVELOPE_SEND = "envelope.send"
    ENVELOPE_DELIVER = "envelope.deliver"
    ENVELOPE_FORWARD = "envelope.forward"
    ENVELOPE_RECEIVE = "envelope.receive"
    TOOL_CALL = "tool.call"
    TOOL_RESULT = "tool.result"
    TOOL_OFFER = "tool.offer"
    TOOL_WITHHOLD = "tool.withhold"
    TOOL_RESOLVE = "tool.resolve"
    RUN_START = "run.start"
    RUN_FINISH = "run.finish"
    RUN_RETRY = "run.retry"
    HOLD_END = "hold.end"
    INPUT_REQUEST = "input.request"
    INPUT_ANSWER = "input.answer"
    ATTESTATION_ISSUE = "attestation.issue"
    LABEL_REMOVE = "label.remove"
    MODEL_USE = "model.use"
    PERSON_ENROL = "person.enrol"
    PERSON_REVOKE = "person.revoke"
    APPROVAL_REQUEST = "approval.request"
    APPROVAL_GRANT = "approval.grant"
    APPROVAL_REJECT = "approval.reject"
    APPROVAL_EXPIRE = "approval.expire"
    KEY_ROTATE = "key.rotate"
    CONTENT_ERASE = "content.erase"
    GUARDRAIL_TRIP = "guardrail.trip"
    DETECT = "enforcement.detect"
    COACH = "enforcement.coach"
    QUARANTINE = "enforcement.quarantine"
    COUNTERSIGN = "enforcement.countersign"
    EVICT = "enforcement.evict"
    EVICT_TIMEOUT = "enforcement.evict_timeout"
    REVERSE = "enforcement.reverse"


class Receipt(Document):
    """Signed with the swarm's log key. Its place in the log is kept beside it, outside the signed bytes."""

    type: Literal["pinfold.receipt"] = "pinfold.receipt"
    kind: ReceiptKind
    agent: str | None = None
    run: str | None = None
    end_user: str | None = None
    """The pseudonym of the end user of its run or chain."""
    causes: tuple[str, ...] = ()
    """The ids of earlier receipts."""
    evidence: dict[str, Any]
    request: dict[str, Any] | None = None
    """The actor's own signed request, in the receipt that settles it."""


Outcome = Literal["allow", "deny", "pending"]
_OUTCOMES: dict[str, Outcome] = {
    ReceiptKind.ENVELOPE_SEND: "allow",
    ReceiptKind.ENVELOPE_FORWARD: "allow",
    ReceiptKind.CAPABILITY_DENY: "deny",
    ReceiptKind.CONSTITUTION_DENY: "deny",
    ReceiptKind.TOOL_WITHHOLD: "deny",
    ReceiptKind.APPROVAL_REQUEST: "pending",
}


def outcome_of(kind: str, evidence: Mapping[str, Any]) -> Outcome | None:
    """Of the one receipt that settles a request which was judged. None for every other."""
    was_judged = "constitution_version" in evidence or "explicit" in evidence
    return _OUTCOMES.get(kind) or ("allow" if was_judged and kind != ReceiptKind.CONSTITUTION_PASS else None)


@dataclass(frozen=True, kw_only=True)
class Stub:
    """The part of a receipt that the caller is handed: enough to read it, and to look up the rest."""

    id: str
    kind: ReceiptKind
    agent: str | None = None
    end_user: str | None = None
    time: Time
    evidence: dict[str, Any]
