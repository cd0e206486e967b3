"""Removes content, and keeps whatever a later decision rests on. A run, or a receipt's share, goes whole or not at all.

Content is found in two ways: by its `owner`, and as a field `*_digest` of a receipt's evidence or request.
"""

from collections.abc import Iterable, Sequence

from sqlalchemy import Index, bindparam, select, text

from pinfold.model.approvals import ApprovalState
from pinfold.model.calls import CallState
from pinfold.model.erasure import ERASED
from pinfold.model.guests import host_execution
from pinfold.model.receipt import Receipt
from pinfold.model.runs import RunOrigin
from pinfold.model.times import EPOCH
from pinfold.model.verdict import DenyReason, Verdict, deny
from pinfold.store import inputs, sessions, streams, tables
from pinfold.store.approvals import ApprovalRow, approvals, consents
from pinfold.store.records import AnswerRow, DeliveryRow, RunRow
from pinfold.store.statements import Query
from pinfold.store.transaction import Transaction

_GONE = "The request was refused, and the words of the refusal have been erased."

# Partial, so that a request outside a run writes nothing to it.
_owned = text("owner IS NOT NULL")
Index("contents_by_owner", tables.contents.c.owner, sqlite_where=_owned, postgresql_where=_owned)

_of_run = tables.receipts.c.run == bindparam("run")
_agents_of_run = Query(str, select(tables.receipts.c.agent).where(_of_run).distinct())
_any_of_owner = Query(
    str, select(tables.contents.c.digest).where(tables.contents.c.owner == bindparam("owner")).limit(1)
)


class InUse(Exception):
    """Why content cannot go yet."""


def digests_in(receipt: Receipt) -> set[str]:
    fields = [*receipt.evidence.items(), *(receipt.request or {}).items()]
    return {value for name, value in fields if name.endswith("_digest") and isinstance(value, str)}


def with_content(tx: Transaction, receipts: Sequence[Receipt]) -> list[Receipt]:
    stored = tables.stored_contents(tx, (digest for receipt in receipts for digest in digests_in(receipt)))
    return [receipt for receipt in receipts if stored & digests_in(receipt)]


def has_content(tx: Transaction, run: RunRow) -> bool:
    """Temporal may store a payload for a workflow whose run was erased before."""
    return run.intent != ERASED or any(_any_of_owner.first(tx, owner=owner) for owner in _owners(run))


def check_run(tx: Transaction, run: RunRow) -> list[Receipt]:
    """Gives the run's receipts. Raises `InUse`."""
    if run.finished_at is None:
        raise InUse("it is under way")
    if (key := run.session_key) and tables.first_in_line.first(tx, session_key=key):
        raise InUse("another turn of its session is under way")
    if any(other.finished_at is None for other in tables.runs.all(tx, workflow_id=run.workflow_id)):
        raise InUse("another run of its workflow is under way")
    receipts = [row.document for row in tables.receipts.all(tx, run=run.id)]
    for receipt in receipts:
        check_receipt(tx, receipt)
    return receipts


def check_receipt(tx: Transaction, receipt: Receipt) -> None:
    """Raises `InUse`."""
    if (call := receipt.evidence.get("call")) and tables.calls.find(tx, id=call, state=CallState.UNKNOWN):
        raise InUse(f"the call {call[:12]} waits for `pinfold resolve`")
    approval = _approval(tx, receipt)
    if approval and approval.run is None and _can_still_pass(tx, approval):
        raise InUse(f"the approval {approval.id[:12]} is open")
    for delivery in deliveries_of(tx, receipt):
        if delivery.waiting_for_app and (delivery.expires_at is None or delivery.expires_at > tx.now):
            raise InUse(f"its envelope waits to start a run of {delivery.agent}")
        asked = tables.deliveries.find(tx, envelope_id=delivery.answers)
        for reader in filter(None, (delivery.run, asked.sender_run if asked else None)):
            if tables.runs.get(tx, id=reader).finished_at is None:
                raise InUse(f"the run {reader[:12]} is under way, and reads its envelope")


def erase_run(tx: Transaction, run_id: str) -> None:
    """Raises `InUse`. Labels, counters, chains, calls and the ids of requests stay, so nothing is reset or repeated."""
    tx.lock(filter(None, _agents_of_run.all(tx, run=run_id)))
    run = tables.runs.get(tx, id=run_id)
    if key := run.session_key:
        tables.locked_session.all(tx, key=key)  # No turn can begin, and build on chunks that are going.
    for receipt in check_run(tx, run):
        _erase(tx, receipt)
    for owner in _owners(run):
        tables.contents.delete(tx, owner=owner)
    tables.steps.delete(tx, run=run.id)
    tables.turns.delete(tx, run=run.id)
    streams.forget(tx, [run.id])
    tables.runs.update(tx, {"id": run.id}, session=None, on_behalf_of=None, intent=ERASED, result_digest=None)


def erase_history(tx: Transaction, run_id: str) -> None:
    """What a turn has kept of the turns before it. One that is under way keeps those from being erased anyway."""
    tx.lock([tables.runs.get(tx, id=run_id).agent])
    if tables.runs.get(tx, id=run_id).finished_at is not None:
        sessions.erase_copies(tx, run_id)


def erase_receipts(tx: Transaction, receipts: Sequence[Receipt]) -> dict[str, str]:
    """For those of no run that started. Returns why each was left that is in use, by its id."""
    recipients = (delivery.agent for receipt in receipts for delivery in deliveries_of(tx, receipt))
    tx.lock({*filter(None, (receipt.agent for receipt in receipts)), *recipients})
    left = in_use(tx, receipts)
    for receipt in receipts:
        if receipt.id not in left:
            if workflow_id := refused_workflow(tx, receipt):
                tables.contents.delete(tx, owner=workflow_id)
                inputs.erase(tx, inputs.Owner(receipt.end_user, workflow_id))
            _erase(tx, receipt)
    return left


def is_unclaimed(tx: Transaction, owner: inputs.Owner) -> bool:
    """Whether a stored request has no run that it would be erased with."""
    runs = tables.runs.all(tx, workflow_id=owner.workflow_id)
    return not any(run.end_user == owner.end_user and run.intent != ERASED for run in runs)


def history_has_content(tx: Transaction, run: RunRow) -> bool:
    """Whether Temporal may hold the run's content: a plain Temporal client started it, or an earlier Pinfold did."""
    return shows_content(tables.receipts.get(tx, run=run.id, id=run.receipt_id).document)


def shows_content(start: Receipt) -> bool:
    """The same, by the receipt of a run's start or of its refusal."""
    return not (start.request or {}).get("content_in_store")


def in_use(tx: Transaction, receipts: Iterable[Receipt]) -> dict[str, str]:
    reasons = {}
    for receipt in receipts:
        try:
            check_receipt(tx, receipt)
        except InUse as why:
            reasons[receipt.id] = str(why)
    return reasons


def refused_workflow(tx: Transaction, receipt: Receipt) -> str | None:
    """A run that was refused at its start has no row, but Temporal has its input. A user's own workflow may go on."""
    digest = (receipt.request or {}).get("origin_digest", "")
    if content := digest and tables.get_contents(tx, [digest]).get(digest):
        origin = RunOrigin(**content.value)
        if not (host_execution(origin.execution) or tables.runs.find(tx, workflow_id=origin.workflow_id)):
            return origin.workflow_id
    return None


def deliveries_of(tx: Transaction, receipt: Receipt) -> list[DeliveryRow]:
    """Those of the receipt's own content. Advice has its receipt's id."""
    if not (digests := digests_in(receipt)):
        return []
    found = tables.deliveries.all(tx, envelope_id=receipt.evidence.get("envelope") or receipt.id)
    return [delivery for delivery in found if delivery.payload_digest in digests]


def _erase(tx: Transaction, receipt: Receipt) -> None:
    for delivery in deliveries_of(tx, receipt):
        # No inbox shows mail that has expired. The row stays, since a reply takes its labels from it.
        tables.deliveries.update(tx, {"seq": delivery.seq}, expires_at=EPOCH, waiting_for_app=None)
    if prompt := receipt.evidence.get("prompt"):
        tables.prompts.delete(tx, id=prompt)
    if approval := _approval(tx, receipt):
        _erase_approval(tx, approval)
    if (digests := digests_in(receipt)) and receipt.request:
        _erase_answer(tx, receipt.request["signer"], receipt.request["request_id"])
    for digest in sorted(digests):
        tables.contents.delete(tx, digest=digest)


def _erase_answer(tx: Transaction, signer: str, request_id: str) -> None:
    """The row stays, so that the request is never taken for a new one. A denial's words can quote its content."""
    which = {"signer": signer, "request_id": request_id}
    if answer := tables.answers.find(tx, **which):
        denial = answer.verdict.denial and answer.verdict.denial.model_copy(update={"message": _GONE})
        tables.answers.update(tx, which, intent=ERASED, verdict=answer.verdict.model_copy(update={"denial": denial}))


def _erase_approval(tx: Transaction, approval: ApprovalRow) -> None:
    if approval.closed_at is None:
        # Its request has no answer yet. Without one, asking again would get round a rejection.
        rejected = approval.state is ApprovalState.REJECTED
        denial = deny(DenyReason.APPROVAL_REJECTED if rejected else DenyReason.APPROVAL_EXPIRED, _GONE)
        verdict = Verdict(outcome="deny", denial=denial)
        tables.answers.insert(tx, AnswerRow(approval.signer, approval.request_id, ERASED, verdict))
    consents.delete(tx, approval=approval.id)
    approvals.delete(tx, id=approval.id)


def _approval(tx: Transaction, receipt: Receipt) -> ApprovalRow | None:
    return approvals.find(tx, id=id) if (id := receipt.evidence.get("approval")) else None


def _can_still_pass(tx: Transaction, approval: ApprovalRow) -> bool:
    return approval.closed_at is None and approval.state is not ApprovalState.REJECTED and approval.expires_at > tx.now


def _owners(run: RunRow) -> list[str]:
    """A session's turns share the chunks of their payloads, each of which repeats all that was said before."""
    request = inputs.Owner(run.end_user, run.workflow_id)
    return [*filter(None, (run.id, run.session_key, run.workflow_id, request.name))]
