"""People, approvals, and who has approved which. An agent's lock guards its approvals; the swarm's, people."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Index, Table, bindparam, func, null, or_, select

from pinfold.model.approvals import ApprovalState, Needs
from pinfold.model.verdict import Verdict
from pinfold.store import tables
from pinfold.store.columns import Choice, Flag, Instant, Model, Strings
from pinfold.store.declaring import key, metadata, optional, partial_index, required
from pinfold.store.statements import Query, Rows
from pinfold.store.transaction import Transaction


@dataclass(frozen=True)
class PersonRow:
    name: str
    key_id: str
    roles: tuple[str, ...]
    revoked: bool
    enrolled_at: datetime


@dataclass(frozen=True)
class ApprovalRow:
    id: str
    agent: str
    signer: str
    request_id: str
    run: str | None
    proposal_digest: str
    needs: Needs
    state: ApprovalState
    receipt_id: str
    """The latest that asked, or else the one that rejected."""
    asked_at: datetime
    expires_at: datetime
    reason_digest: str | None = None
    closed_at: datetime | None = None
    """When its request got a verdict, or changed."""


@dataclass(frozen=True)
class ConsentRow:
    approval: str
    key_id: str
    person: str
    receipt_id: str


people = Rows(
    Table(
        "people",
        metadata,
        key("name"),
        required("key_id"),
        required("roles", Strings),
        required("revoked", Flag),
        required("enrolled_at", Instant),
    ),
    PersonRow,
)
approvals = Rows(
    Table(
        "approvals",
        metadata,
        key("id"),
        required("agent"),
        required("signer"),
        required("request_id"),
        optional("run"),
        required("proposal_digest"),
        required("needs", Model(Needs)),
        required("state", Choice(ApprovalState)),
        required("receipt_id"),
        required("asked_at", Instant),
        required("expires_at", Instant),
        optional("reason_digest"),
        optional("closed_at", Instant),
        partial_index("approvals_open", "signer", "request_id", where="closed_at IS NULL", unique=True),
        Index("approvals_by_state", "state", "expires_at"),
    ),
    ApprovalRow,
)
consents = Rows(
    Table("consents", metadata, key("approval"), key("key_id"), required("person"), required("receipt_id")), ConsentRow
)


@dataclass(frozen=True)
class Earlier:
    """What came of a request id so far: a verdict, or an approval that is still open."""

    intent: str | None
    verdict: Verdict | None
    approval: str | None


def _of_request(rows: Table) -> list[ColumnElement[bool]]:
    return [rows.c.signer == bindparam("signer"), rows.c.request_id == bindparam("request_id")]


# One query, so that a request which never waited pays for no second.
earlier = Query(
    Earlier,
    select(tables.answers.c.intent, tables.answers.c.verdict, null().label("approval"))
    .where(*_of_request(tables.answers.table))
    .union_all(
        select(null(), null(), approvals.c.id).where(*_of_request(approvals.table), approvals.c.closed_at.is_(None))
    )
    .subquery()
    .select(),
)

_run_goes_on = tables.runs.select(tables.runs.c.id == approvals.c.run, tables.runs.c.finished_at.is_(None)).exists()
_awaited = approvals.select(
    approvals.c.state == ApprovalState.PENDING,
    approvals.c.expires_at > bindparam("now"),
    or_(approvals.c.run.is_(None), _run_goes_on),
)
awaited = approvals.query(_awaited.order_by(approvals.c.asked_at, approvals.c.id))
count_awaited = Query(int, _awaited.with_only_columns(func.count()).select_from(approvals.table))
_one_awaited = approvals.query(_awaited.where(approvals.c.id == bindparam("id")))

_approvers = people.select(
    consents.c.approval == bindparam("approval"),
    consents.c.person == people.c.name,
    consents.c.key_id == people.c.key_id,
    ~people.c.revoked,
).order_by(people.c.name)
approvers = people.query(_approvers)
"""Those who approved, and are still enrolled with the key that they signed with."""
held_approvers = people.query(_approvers.with_for_update(read=True, of=people.table))
"""The same, and a revocation of any of them waits until the transaction ends."""


def is_awaited(tx: Transaction, approval: str) -> bool:
    """Whether its request would only be told to wait again."""
    return _one_awaited.first(tx, id=approval, now=tx.now) is not None
