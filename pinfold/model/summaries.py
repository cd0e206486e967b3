"""Any receipt as one line of plain words. It needs only the receipt, so it works on a bundle's too."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pinfold.model.capability import CALL, SEND
from pinfold.model.receipt import Receipt, ReceiptKind, Stub
from pinfold.model.showing import counted, short
from pinfold.model.verdict import DenyReason

Evidence = Mapping[str, Any]
_MOST_LISTED = 5

REASONS = {
    DenyReason.SUBJECT_QUARANTINED: "it, or an agent that delegated to it, was quarantined",
    DenyReason.SUBJECT_EVICTED: "it, or an agent that delegated to it, had been evicted",
    DenyReason.SUBJECT_REVOKED: "its passport, or that of an agent that delegated to it, had been revoked",
    DenyReason.PASSPORT_EXPIRED: "its passport, or that of an agent that delegated to it, had expired",
    DenyReason.CAPABILITY_REQUIRED: "it needed a capability, and presented none",
    DenyReason.CAPABILITY_UNKNOWN: "it held no capability by the name that it gave",
    DenyReason.CAPABILITY_REVOKED: "its capability had been revoked",
    DenyReason.CAPABILITY_EXPIRED: "its capability had expired",
    DenyReason.CAPABILITY_NOT_YET_VALID: "its capability was not yet valid",
    DenyReason.CAPABILITY_SPENT: "too little was left of its capability",
    DenyReason.SUBJECT_MISMATCH: "the capability or passport was another agent's",
    DenyReason.OUT_OF_SCOPE: "its capability did not cover that",
    DenyReason.CAVEAT_UNMET: "a condition of its capability was not met",
    DenyReason.NOT_DELEGABLE: "the capability could not be passed on",
    DenyReason.DELEGATION_TOO_DEEP: "the capability had been passed on too many times",
    DenyReason.ADMISSION_CLOSED: "only the operator may do that",
    DenyReason.NOT_SUPERVISOR: "only another agent, of the supervisor tier, may do that",
    DenyReason.FORBID_RULE_MATCHED: "the constitution forbids it",
    DenyReason.NO_PERMIT: "no rule permits it",
    DenyReason.EVALUATION_ERROR: "a rule could not be evaluated",
    DenyReason.FACT_UNAVAILABLE: "the app could not supply a fact that a rule needs",
    DenyReason.NO_CONSTITUTION: "no constitution was active",
    DenyReason.UNKNOWN_TOOL: "the swarm had no record of the tool with that signature",
    DenyReason.INVALID_ARGUMENTS: "the arguments did not fit",
    DenyReason.OUTCOME_UNKNOWN: "an earlier call of the tool had an unknown outcome",
    DenyReason.NO_RECIPIENT: "no agent could receive it",
    DenyReason.ENVELOPE_EXPIRED: "the message expired before it reached the gate",
    DenyReason.ENVELOPE_CHAIN_TOO_DEEP: "too many messages had led one to the next",
    DenyReason.TAG_NOT_ATTESTED: "it claimed a tag that lacked its attestations",
    DenyReason.TAG_RESERVED: "it claimed a tag that was not its to give",
    DenyReason.BUDGET_EXCEEDED: "it would have exceeded a budget",
    DenyReason.APPROVAL_REJECTED: "a person rejected it",
    DenyReason.APPROVAL_EXPIRED: "its approval expired",
    DenyReason.APPROVAL_CANNOT_WAIT: "it needed an approval, and could not wait for one",
}
_ENVELOPES = {"handoff": "hand the run to", "question": "put a question to", "answer": "answer"}
_SENT = {"handoff": "handed the run to", "question": "put a question to", "answer": "answered"}
_DEEDS = {
    "capability.issue": "issue a capability",
    "capability.attenuate": "narrow a capability",
    "capability.revoke": "revoke a capability",
    "run.start": "start a run",
    "attestation.issue": "attest a tag",
    "countersignature": "countersign an eviction",
    "revocation": "revoke a passport",
    "input_request": "ask a person",
    "key_rotation": "replace its key",
    SEND: "send a message",
    CALL: "call a tool",
}
_RESULTS = {"returned": "returned", "outcome_unknown": "was cut off, and may or may not have taken effect"}
_ERASED = {"receipt": "the content of one receipt", "end_user": "an end user's content", "age": "old content"}
_ENDINGS = {"compliance": "after keeping to the rule", "expiry": "as its time ran out"}


def summary(receipt: Receipt | Stub) -> str:
    """A sentence without its full stop. Names in it are the agents' own text."""
    words = WORDS[receipt.kind]
    try:
        return words(receipt.agent or "an agent", receipt.evidence)
    except (LookupError, TypeError):  # Another swarm's receipt can hold any evidence.
        return f"{receipt.kind}, with evidence of an unknown form"


def listed(names: Iterable[object]) -> str:
    every = list(map(str, names))
    others = len(every) - _MOST_LISTED
    return ", ".join(every[:_MOST_LISTED]) + (f" and {others} more" if others > 0 else "")


def deed(evidence: Evidence) -> str:
    """What was asked for, to follow `to`."""
    if "to" in evidence:
        return f"{_ENVELOPES.get(evidence.get('purpose', ''), 'send a message to')} {evidence['to']}"
    if "tool" in evidence:
        return f"call {evidence['tool']}"
    if "tag" in evidence:
        return f"attest the tag {evidence['tag']}"
    return _DEEDS.get(evidence["action"]) or f"do {evidence['action']}"


def grounds(evidence: Evidence) -> str:
    """Why it was refused."""
    named = evidence.get("rule_ids") or ([evidence["budget"]] if "budget" in evidence else [])
    return REASONS[evidence["deny_reason"]] + _if(named, " ({})")


def _if(value: Any, template: str) -> str:
    return template.format(listed(value) if isinstance(value, list) else value) if value else ""


def _refused(who: str, evidence: Evidence) -> str:
    if evidence.get("explicit"):
        return f"{who} was told that it may not {deed(evidence)}: {grounds(evidence)}"
    return f"{who} was not allowed to {deed(evidence)}: {grounds(evidence)}"


def _sent(who: str, evidence: Evidence) -> str:
    what = f"{who} {_SENT.get(evidence.get('purpose', ''), 'sent a message to')} {evidence['to']}"
    return what + (", at the host" if "host" in evidence else "") + _if(evidence.get("derived_tags"), ", tagged {}")


def _called(who: str, evidence: Evidence) -> str:
    how = " at its model's provider" if evidence.get("hosted") else _if(evidence.get("approved_by"), ", approved by {}")
    return f"{who} called {evidence['tool']}{how}{_if(evidence.get('adds_labels'), ', which gives the label {}')}"


def _result(who: str, evidence: Evidence) -> str:
    status = _RESULTS.get(evidence["status"]) or f"ended as {evidence['status']}"
    if evidence.get("doubt") == "result_lost":
        status = "ran, and its result could not be kept"
    elif evidence.get("read_only"):
        status = "was cut off, and only reads"
    return f"{who}'s call of {evidence['tool']} {status}{', late' if evidence.get('correction') else ''}"


def _terms(evidence: Evidence) -> str:
    return f"tier {evidence['tier']}{_if(evidence['roles'], ', roles {}')}"


def _capability(evidence: Evidence) -> str:
    return f"the capability {evidence.get('name') or short(evidence['capability'])}"


def _ended_work(evidence: Evidence) -> str:
    runs = evidence.get("runs_cancelled")
    return f", which cancelled {counted(runs, 'run')}" if runs else ""


def _under(evidence: Evidence) -> str:
    return f"{' for one end user' if 'group_by' in evidence else ''} under {evidence['rule']}"


def _asked_people(who: str, evidence: Evidence) -> str:
    people = listed(f"{quorum} {role}" for role, quorum in zip(evidence["roles"], evidence["quorums"], strict=False))
    return f"{who} had to wait for approval ({people}) to {deed(evidence)}"


def _shadowed(_: str, evidence: Evidence) -> str:
    return f"the operator made {evidence['file']} the shadow" if "file" in evidence else "the operator ended the shadow"


def _orderer(evidence: Evidence) -> str:
    return str(evidence.get("by", "the operator"))


def _released(who: str, evidence: Evidence) -> str:
    why = f"by {_orderer(evidence)}" if evidence["why"] == "release" else _ENDINGS[evidence["why"]]
    return f"{who} was released{_under(evidence).replace('under', 'from', 1)}, {why}"


K = ReceiptKind
WORDS: dict[ReceiptKind, Callable[[str, Evidence], str]] = {
    K.AGENT_INVITE: lambda who, e: f"the operator invited {who}",
    K.AGENT_REGISTER: lambda who, e: f"{who} was {'readmitted' if 'replaces' in e else 'admitted'}: {_terms(e)}",
    K.AGENT_UPDATE: lambda who, e: f"the operator changed {who}'s terms: {_terms(e)}",
    K.AGENT_REVOKE: lambda who, e: f"{who} gave up its passport{_ended_work(e)}",
    K.AGENT_OPERATOR_REVOKE: lambda who, e: f"the operator revoked {who}'s passport{_ended_work(e)}",
    K.APP_APPLY: lambda _, e: (
        f"the operator applied the app {e['app']}: {counted(e['agents'], 'agent')}, {counted(e['tools'], 'tool')}"
    ),
    K.CAPABILITY_ISSUE: lambda _, e: f"{_capability(e)} was issued to {e['subject']}",
    K.CAPABILITY_ATTENUATE: lambda who, e: f"{who} derived {_capability(e)} for {e['subject']} from one of its own",
    K.CAPABILITY_REVOKE: lambda _, e: f"{_capability(e)} of {e['subject']} was {e['why']}",
    K.CAPABILITY_PASS: lambda who, e: f"{_capability(e)} let {who} {deed(e)}",
    K.CAPABILITY_DENY: _refused,
    K.CONSTITUTION_ACTIVATE: lambda _, e: f"the operator activated version {e['version']} of the constitution",
    K.CONSTITUTION_SHADOW: _shadowed,
    K.CONSTITUTION_PASS: lambda who, e: f"the constitution allowed {who}'s message",
    K.CONSTITUTION_DENY: _refused,
    K.ENVELOPE_SEND: _sent,
    K.ENVELOPE_DELIVER: lambda who, e: f"{who} received a message from {e['from']}",
    K.ENVELOPE_FORWARD: _sent,
    K.ENVELOPE_RECEIVE: lambda who, e: f"{who} received a message from {e['from']}, through the host",
    K.TOOL_CALL: _called,
    K.TOOL_RESULT: _result,
    K.TOOL_OFFER: lambda who, e: f"{who}'s model was offered the hosted tool {e['tool']}",
    K.TOOL_WITHHOLD: lambda who, e: f"the hosted tool {e['tool']} was kept from {who}'s model: {grounds(e)}",
    K.TOOL_RESOLVE: lambda who, e: (
        f"{_orderer(e)} said that {who}'s call of {e['tool']} {'took' if e['happened'] else 'did not take'} effect"
        + (", by force" if e.get("forced") else "")
    ),
    K.RUN_START: lambda who, e: f"{who} started a run of {e['app']}{', for a message' if 'envelope' in e else ''}",
    K.RUN_RETRY: lambda who, e: (
        f"the operator had {who}'s run go on, after it had ended as {e['was']}"
        + _if(e.get("recorded"), ", and said to {} the recorded step")
    ),
    K.HOLD_END: lambda who, e: (
        f"after a restore, the operator {'resumed' if e['resumed'] else 'cancelled'} "
        + (f"a message to {who}" if "envelope" in e else f"{who}'s run")
    ),
    K.RUN_FINISH: lambda who, e: f"{who}'s run ended as {e['status']}",
    K.INPUT_REQUEST: lambda who, e: f"{who} put a question to a person",
    K.INPUT_ANSWER: lambda who, e: f"{_orderer(e)} answered {who}'s question",
    K.ATTESTATION_ISSUE: lambda who, e: f"{who}, as {e['role']}, attested the tag {e['tag']}",
    K.LABEL_REMOVE: lambda who, e: (
        f"{who}'s call of {e['tool']} removed {_if(e['removed'], 'the label {}') or 'no label'}"
        + _if(e.get("kept"), ", and left {}")
    ),
    K.MODEL_USE: lambda who, e: (
        f"{who}'s model used {counted(max(e['charged'].values(), default=0), 'token')}"
        + (" by estimate" if e.get("estimated") else "")
        + _if(e.get("used_up"), ", the last of the budget {}")
    ),
    K.PERSON_ENROL: lambda _, e: f"the operator enrolled {e['person']} as {listed(e['roles'])}",
    K.PERSON_REVOKE: lambda _, e: f"the operator revoked {e['person']}'s key",
    K.APPROVAL_REQUEST: _asked_people,
    K.APPROVAL_GRANT: lambda who, e: f"{e['person']} approved {who}'s request{_if(e['missing'], ', and {} more must')}",
    K.APPROVAL_REJECT: lambda who, e: f"{e['person']} rejected {who}'s request",
    K.APPROVAL_EXPIRE: lambda who, e: f"the approval of {who}'s request expired",
    K.KEY_ROTATE: lambda _, e: f"the key of {e['whose']} was replaced",
    K.CONTENT_ERASE: lambda _, e: f"the operator ordered the erasure of {_ERASED[e['chosen_by']]}",
    K.GUARDRAIL_TRIP: lambda who, e: f"the {e['stage']} guardrail {e['guardrail']} stopped {who}",
    K.DETECT: lambda who, e: f"{who} reached {counted(e['offences'], 'offence')}{_under(e)}",
    K.COACH: lambda who, e: f"{who} was coached{_under(e)}",
    K.QUARANTINE: lambda who, e: f"{who} was quarantined{_under(e)}",
    K.COUNTERSIGN: lambda who, e: (
        f"{e['supervisor']} countersigned the eviction of {who}{_under(e)}" + _if(e.get("by"), ", on the order of {}")
    ),
    K.EVICT: lambda who, e: f"{who} was evicted{_under(e)}{_ended_work(e)}",
    K.EVICT_TIMEOUT: lambda who, e: f"{who} was not evicted{_under(e)}, since nobody countersigned in time",
    K.REVERSE: _released,
}
