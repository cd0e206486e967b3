"""Whether a receipt says what its actor asked for. Alone, it is only the word of whoever holds the key to the log."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pinfold.audit.records import BadRecord, Record
from pinfold.model.documents import agent_signer
from pinfold.model.envelope import Recipient
from pinfold.model.receipt import ReceiptKind as Kind

Json = dict[str, Any]
_KINDS = frozenset(Kind)
_AGENT, _OPERATOR, _PERSON = ("agent",), ("operator",), ("person",)


@dataclass(frozen=True)
class Basis:
    """The request that a kind of receipt rests on."""

    types: tuple[str, ...]
    """Empty for a refusal or a wait, which any request can meet, and more than once."""
    signers: tuple[str, ...] = _AGENT
    about: str | None = None
    """The request's field that names the receipt's agent. Without one, an agent's request is about that agent."""
    names_it: str | None = None
    """The field of the evidence that holds the request's id."""
    needless: Callable[[Json], bool] = lambda evidence: False
    """Whether evidence is of something that the gate did by itself."""


BASES: dict[str, Basis] = {
    Kind.AGENT_INVITE: Basis(("invitation",), _OPERATOR, about="agent"),
    Kind.AGENT_REGISTER: Basis(("admission", "passport"), _OPERATOR + _AGENT, about="agent"),
    Kind.AGENT_UPDATE: Basis(("admission",), _OPERATOR, about="agent"),
    Kind.AGENT_REVOKE: Basis(("revocation",)),
    Kind.AGENT_OPERATOR_REVOKE: Basis(("revocation",), _OPERATOR, about="agent"),
    Kind.APP_APPLY: Basis(("deployment",), _OPERATOR),
    Kind.CAPABILITY_ISSUE: Basis(("capability",), _OPERATOR + _AGENT, names_it="capability"),
    Kind.CAPABILITY_ATTENUATE: Basis(("capability",), names_it="capability"),
    Kind.CAPABILITY_REVOKE: Basis(("capability_revocation",), _OPERATOR + _AGENT),
    Kind.CAPABILITY_PASS: Basis(("capability_check",), needless=lambda evidence: "explicit" not in evidence),
    Kind.CAPABILITY_DENY: Basis(()),
    Kind.CONSTITUTION_ACTIVATE: Basis(("constitution",), _OPERATOR),
    Kind.CONSTITUTION_SHADOW: Basis(("shadow",), _OPERATOR),
    Kind.CONSTITUTION_DENY: Basis(()),
    Kind.ENVELOPE_SEND: Basis(("envelope",), names_it="envelope"),
    Kind.ENVELOPE_FORWARD: Basis(("forward",)),
    Kind.ENVELOPE_RECEIVE: Basis(("arrival",)),
    Kind.TOOL_CALL: Basis(("tool_call",), needless=lambda evidence: "hosted" in evidence),
    Kind.TOOL_RESULT: Basis(
        ("tool_result", "hosted_use"),
        # The gate itself ends a call that was cut off: as failed if it only reads.
        needless=lambda evidence: evidence["status"] == ("failed" if "read_only" in evidence else "outcome_unknown"),
    ),
    Kind.TOOL_OFFER: Basis(("tool_offer",)),
    Kind.TOOL_WITHHOLD: Basis(()),
    Kind.TOOL_RESOLVE: Basis(("resolution",), _OPERATOR),
    Kind.RUN_START: Basis(("run_start",)),
    Kind.RUN_FINISH: Basis(("run_finish",), needless=lambda evidence: True),
    Kind.RUN_RETRY: Basis(("run_retry",), _OPERATOR),
    Kind.HOLD_END: Basis(("hold_end",), _OPERATOR, about="agent"),
    Kind.INPUT_REQUEST: Basis(("input_request",)),
    Kind.INPUT_ANSWER: Basis(("input_answer",), _OPERATOR),
    Kind.ATTESTATION_ISSUE: Basis(("attestation",)),
    Kind.MODEL_USE: Basis(("model_use",)),
    Kind.PERSON_ENROL: Basis(("enrolment",), _OPERATOR),
    Kind.PERSON_REVOKE: Basis(("person_revocation",), _OPERATOR),
    Kind.APPROVAL_REQUEST: Basis(()),
    Kind.APPROVAL_GRANT: Basis(("approval_answer",), _PERSON),
    Kind.APPROVAL_REJECT: Basis(("approval_answer",), _PERSON),
    Kind.KEY_ROTATE: Basis(("key_rotation",), _OPERATOR + _AGENT),
    Kind.CONTENT_ERASE: Basis(("erasure",), _OPERATOR),
    Kind.GUARDRAIL_TRIP: Basis(("guardrail_trip",)),
    Kind.COUNTERSIGN: Basis(("countersignature",), about="agent"),
    Kind.REVERSE: Basis(("release",), _OPERATOR, about="agent", needless=lambda evidence: evidence["why"] != "release"),
}

# Where both the evidence and the request have one of these, it is the same thing.
_ECHOED = frozenset(
    {
        "app",
        "approval",
        "by",
        "call",
        "chain",
        "doubt",
        "envelope",
        "estimated",
        "guardrail",
        "happened",
        "held",
        "host",
        "name",
        "parent",
        "person",
        "prompt",
        "recorded",
        "resumed",
    }
    | {"purpose", "replaces", "retried", "roles", "stage", "status", "subject", "tag", "tier", "tool"}
)
_VERDICTS: dict[str, str] = {Kind.APPROVAL_GRANT: "approve", Kind.APPROVAL_REJECT: "reject"}


def check_needs_no_request(receipt: Record) -> None:
    kind = receipt["kind"]
    if kind not in _KINDS:
        raise BadRecord(f"{kind[:60]!r} is no kind of receipt that this version knows", "Upgrade Pinfold.")
    if (basis := BASES.get(kind)) and not basis.needless(receipt["evidence"]):
        raise BadRecord(f"the {kind} receipt has no signed request")


def check_agrees(receipt: Record, request: Json, request_id: str) -> Basis:
    kind, evidence, signer = receipt["kind"], receipt["evidence"], request["signer"]
    role, _, name = signer.partition(":")
    basis = BASES.get(kind)
    if not basis or role not in basis.signers or request["type"][8:] not in (basis.types or [request["type"][8:]]):
        raise BadRecord(f"the {kind[:60]} receipt cannot rest on a {request['type'][:60]} by {signer[:140]}")

    differing = [field for field in _ECHOED.intersection(evidence, request) if evidence[field] != request[field]]
    if basis.about in request:
        differing += ["agent"] * (receipt.get("agent") != request[basis.about])
    elif role == "agent" and agent_signer(receipt.get("agent", "")) != signer:
        differing.append("agent")
    if role == "agent" and receipt.get("run") != request.get("run"):
        differing.append("run")
    if basis.names_it and evidence[basis.names_it] != request_id:
        differing.append(basis.names_it)
    if "to" in evidence and evidence["to"] != _in_words(request["recipient"]):
        differing.append("to")
    differing += [
        field for field in ("person", "supervisor") if role != "operator" and evidence.get(field, name) != name
    ]
    if kind in _VERDICTS and request["verdict"] != _VERDICTS[kind]:
        differing.append("kind")
    if differing:
        raise BadRecord(f"the {kind} receipt's `{min(differing)}` is not what {signer} signed")
    return basis


def _in_words(recipient: Json) -> str:
    return str(recipient["name"] if recipient["kind"] == "agent" else Recipient(**recipient))
