"""What the gateway remembers: invitations, the nonces of requests, and the mail that outsiders have yet to take."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Index, Integer, Table, Text, UniqueConstraint, bindparam, delete, func, or_, select, update

from pinfold.model.invitations import Invitation
from pinfold.model.times import EPOCH
from pinfold.model.verdict import Verdict
from pinfold.store import tables
from pinfold.store.columns import Instant, Model, Serial
from pinfold.store.declaring import key, metadata, optional, required
from pinfold.store.records import DeliveryRow
from pinfold.store.statements import Query, Rows, Statement
from pinfold.store.transaction import Transaction


@dataclass(frozen=True)
class InvitationRow:
    """The latest for its agent's name."""

    agent: str
    document: Invitation
    receipt_id: str
    key_id: str | None = None
    """Of the joiner, once it has been used."""
    verdict: Verdict | None = None


@dataclass(frozen=True)
class NonceRow:
    agent: str
    nonce: str
    time: datetime


@dataclass(frozen=True)
class HorizonRow:
    agent: str
    time: datetime
    """Nonces from before this are forgotten. So older requests are refused, whatever a process takes to be fresh."""


@dataclass(frozen=True)
class UnreadRow:
    """A row for each message, and no cursor: on PostgreSQL a lower number can commit after a higher one."""

    agent: str
    envelope_id: str
    expires_at: datetime | None
    seq: int | None = None


invitations = Rows(
    Table(
        "invitations",
        metadata,
        key("agent"),
        required("document", Model(Invitation)),
        required("receipt_id"),
        optional("key_id"),
        optional("verdict", Model(Verdict)),
    ),
    InvitationRow,
)
nonces = Rows(Table("nonces", metadata, key("agent"), key("nonce"), required("time", Instant)), NonceRow)
horizons = Rows(Table("horizons", metadata, key("agent"), required("time", Instant)), HorizonRow, insert_once=True)
unread = Rows(
    Table(
        "unread",
        metadata,
        key("seq", Serial),
        required("agent"),
        required("envelope_id"),
        optional("expires_at", Instant),
        UniqueConstraint("agent", "envelope_id", name="unread_by_envelope"),
        Index("unread_by_agent", "agent", "seq"),
        sqlite_autoincrement=True,
    ),
    UnreadRow,
)

_agent, _now = bindparam("agent", type_=Text), bindparam("now", type_=Instant)
_limit = bindparam("limit", type_=Integer)
_lock_horizon = horizons.query(horizons.select(horizons.c.agent == _agent).with_for_update())
_move_horizon = Statement(
    update(horizons.table).where(horizons.c.agent == bindparam("whose")).values(time=bindparam("to", type_=Instant))
)
_forget_nonces = Statement(delete(nonces.table).where(nonces.c.agent == _agent, nonces.c.time < bindparam("before")))

_deliveries, _capabilities = tables.deliveries, tables.capabilities
_unread_mail = (
    _deliveries.select(
        unread.c.agent == _agent,
        _deliveries.c.agent == unread.c.agent,
        _deliveries.c.envelope_id == unread.c.envelope_id,
        or_(_deliveries.c.expires_at.is_(None), _deliveries.c.expires_at > _now),
    )
    .order_by(unread.c.seq)
    .limit(_limit)
)
unread_mail = _deliveries.query(_unread_mail)
unread_replies = _deliveries.query(_unread_mail.where(_deliveries.c.answers == bindparam("question")))
a_delivery = _deliveries.query(_deliveries.select(_deliveries.c.envelope_id == bindparam("envelope_id")).limit(1))
drop_unread = Statement(delete(unread.table).where(unread.c.agent == _agent, unread.c.envelope_id == bindparam("id")))
drop_expired = Statement(delete(unread.table).where(unread.c.agent == _agent, unread.c.expires_at <= _now))

# Any arrival changes the count or the sum, even if another message left in the meantime.
_marks = select(unread.c.agent, func.count(), func.sum(unread.c.seq)).group_by(unread.c.agent)
marks = Query(lambda agent, count, total: (agent, (count, int(total))), _marks)

held_after = _capabilities.query(
    _capabilities.select(_capabilities.c.subject == _agent, _capabilities.c.seq > bindparam("after"))
    .order_by(_capabilities.c.seq)
    .limit(_limit)
)
seq_of_held = Query(
    int, select(_capabilities.c.seq).where(_capabilities.c.subject == _agent, _capabilities.c.id == bindparam("id"))
)


def note_unread(tx: Transaction, delivery: DeliveryRow) -> None:
    unread.insert(tx, UnreadRow(delivery.agent, delivery.envelope_id, delivery.expires_at))


def spend_nonce(tx: Transaction, row: NonceRow, freshness: timedelta) -> bool:
    """False if it may have been spent before. It takes a lock, which must be the transaction's last on an agent."""
    horizons.insert(tx, HorizonRow(row.agent, EPOCH))
    horizon = _lock_horizon.one(tx, agent=row.agent).time
    if row.time < horizon or nonces.find(tx, agent=row.agent, nonce=row.nonce):
        return False
    nonces.insert(tx, row)
    if horizon < (before := tx.now - 2 * freshness) - freshness:
        tx.execute(_move_horizon, {"whose": row.agent, "to": before})
        tx.execute(_forget_nonces, {"agent": row.agent, "before": before})
    return True
