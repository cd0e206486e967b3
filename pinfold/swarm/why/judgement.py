"""What was asked, and what each of the gate's steps made of it."""

from collections.abc import Iterator

from pinfold.model.documents import agent_signer
from pinfold.model.receipt import ReceiptKind
from pinfold.model.showing import exactly, short
from pinfold.model.story import Check, Detail
from pinfold.model.summaries import REASONS, deed, listed
from pinfold.model.verdict import STANDING_REASONS, DenyReason
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import Decision, Placed

_LONGEST_VALUE = 2000
_OF_APPROVAL = (DenyReason.APPROVAL_REJECTED, DenyReason.APPROVAL_EXPIRED, DenyReason.APPROVAL_CANNOT_WAIT)
_OF_THE_REQUEST = (
    DenyReason.NO_RECIPIENT,
    DenyReason.UNKNOWN_TOOL,
    DenyReason.INVALID_ARGUMENTS,
    DenyReason.OUTCOME_UNKNOWN,
    DenyReason.ENVELOPE_EXPIRED,
    DenyReason.ENVELOPE_CHAIN_TOO_DEEP,
)
_HEADING = {"performative": "performative", "tags": "tags claimed", "payload_schema_id": "schema", "scope": "scope"}


def clipped(text: str) -> str:
    more = len(text) - _LONGEST_VALUE
    return f"{text[:_LONGEST_VALUE]} [and {more:,} more characters]" if more > 0 else text


def request(tx: Transaction, decision: Decision) -> Iterator[Detail]:
    asked, evidence = decision.request, decision.evidence
    if "action" in evidence or "tool" in evidence or "tag" in evidence:
        yield Detail(name="asked to", value=deed(evidence))
    yield from (Detail(name=words, value=exactly(asked[name])) for name, words in _HEADING.items() if asked.get(name))
    if digest := decision.content_digest:
        content = tables.find_content(tx, digest)
        name = "arguments" if "tool" in asked else "payload"
        yield Detail(name=name, value=clipped(exactly(content.value)) if content else "erased")
    if (run := tables.runs.find(tx, id=decision.at.receipt.run)) and run.end_user:
        yield Detail(name="on behalf of", value=run.on_behalf_of or run.end_user)


def checks(tx: Transaction, decision: Decision, steps: list[Placed]) -> list[Check]:
    """`steps` are the receipts of the same request that came before its last."""
    evidence, agent = decision.evidence, decision.at.receipt.agent or ""
    presented = next((s.receipt.evidence for s in steps if s.receipt.kind is ReceiptKind.CAPABILITY_PASS), evidence)
    capability = presented.get("capability") if "action" in presented or "tool" in presented else None
    passed = [
        Check(
            name="signature",
            outcome="passed",
            words=f"{agent} signed it with the key {decision.request['key_id'][:12]}",
        ),
        Check(name="standing", outcome="passed", words=f"{agent} was free to act"),
        _capability(capability, evidence.get("capability_refused")),
        _constitution(decision),
    ]
    if charged := evidence.get("charged"):
        passed.append(Check(name="budgets", outcome="passed", words=f"it was charged to {listed(charged)}"))
    if approvers := evidence.get("approved_by"):
        passed.append(Check(name="approval", outcome="passed", words=f"{listed(approvers)} approved it"))
    if decision.outcome == "pending":
        needs = listed(
            f"{n} of the role {role}" for role, n in zip(evidence["roles"], evidence["quorums"], strict=True)
        )
        passed.append(Check(name="approval", outcome="waiting", words=f"it needs {needs}"))
    return _up_to_refusal(tx, decision, passed) if decision.outcome == "deny" else passed


def _capability(presented: str | None, refused: str | None) -> Check:
    if refused:
        return Check(name="capability", outcome="refused", words=f"{refused}: {REASONS[DenyReason(refused)]}")
    if presented:
        return Check(name="capability", outcome="passed", words=f"{short(presented)} covered it")
    return Check(name="capability", outcome="skipped", words="none was needed")


def _constitution(decision: Decision) -> Check:
    evidence = decision.evidence
    if "constitution_version" not in evidence:
        return Check(name="constitution", outcome="skipped", words="it was not asked")
    permits = f", by {listed(evidence['permitted_by'])}" if "permitted_by" in evidence else ""
    return Check(
        name="constitution", outcome="passed", words=f"version {evidence['constitution_version']} allows it{permits}"
    )


def _up_to_refusal(tx: Transaction, decision: Decision, passed: list[Check]) -> list[Check]:
    reason, asked = DenyReason(decision.evidence["deny_reason"]), decision.request
    answer = tables.answers.find(tx, signer=asked["signer"], request_id=asked["request_id"])
    told = answer and answer.verdict.denial
    words = f"{reason}: {told.message if told and told.deny_reason is reason else REASONS[reason]}"
    if reason is DenyReason.BUDGET_EXCEEDED or "budget" in decision.evidence:
        return [*passed[:4], Check(name="budgets", outcome="refused", words=words)]
    if reason in _OF_THE_REQUEST:
        return [*passed[:3], Check(name="request", outcome="refused", words=words)]
    if reason in _OF_APPROVAL:
        reached = passed[:4] if reason is DenyReason.APPROVAL_CANNOT_WAIT else passed[:2]
        return [*reached, Check(name="approval", outcome="refused", words=words)]
    if decision.at.receipt.kind is ReceiptKind.CAPABILITY_DENY or reason in STANDING_REASONS:
        is_own = reason in STANDING_REASONS and "who delegated" not in words
        step = 1 if is_own and asked["signer"] == agent_signer(decision.at.receipt.agent or "") else 2
    else:
        step = 3
    return [*passed[:step], Check(name=passed[step].name, outcome="refused", words=words)]
