"""Envelopes on their way to a host, and a host's questions that are still to be answered."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from sqlalchemy import Table, and_, bindparam, or_

from pinfold.model.envelope import Draft
from pinfold.store import tables
from pinfold.store.columns import Choice, Flag, Instant, Model, Strings
from pinfold.store.declaring import key, metadata, optional, partial_index, required
from pinfold.store.statements import Rows


class ForwardState(StrEnum):
    OPEN = "open"
    """The host may or may not have it."""
    SENT = "sent"
    REFUSED = "refused"


@dataclass(frozen=True)
class ForwardRow:
    """An envelope that the gate at home has allowed. Every attempt puts exactly this to the host."""

    id: str
    agent: str
    heading: Draft
    """The draft for the host, without its payload."""
    payload_digest: str
    cannot_wait: bool
    labels: tuple[str, ...]
    holder: str | None
    """Who gains the labels of a reply."""
    run: str | None
    answers: str | None
    """The host's question that it replies to."""
    made_at: datetime
    state: ForwardState = ForwardState.OPEN
    approval: str | None = None
    """The host's, while it is pending there."""
    envelope_id: str | None = None
    """The host's, once it is sent."""


@dataclass(frozen=True)
class DebtRow:
    """A host's question, until the run that it starts has ended."""

    agent: str
    envelope_id: str


forwards = Rows(
    Table(
        "forwards",
        metadata,
        key("id"),
        required("agent"),
        required("heading", Model(Draft)),
        required("payload_digest"),
        required("cannot_wait", Flag),
        required("labels", Strings),
        optional("holder"),
        optional("run"),
        optional("answers"),
        required("made_at", Instant),
        required("state", Choice(ForwardState)),
        optional("approval"),
        optional("envelope_id"),
        partial_index("forwards_by_envelope", "envelope_id", where="envelope_id IS NOT NULL"),
        partial_index("forwards_by_question", "answers", where="answers IS NOT NULL"),
        partial_index("forwards_by_approval", "approval", where="approval IS NOT NULL"),
        partial_index("forwards_unsent", "agent", "state", where="envelope_id IS NULL"),
    ),
    ForwardRow,
)
debts = Rows(Table("forward_debts", metadata, key("agent"), key("envelope_id")), DebtRow)

_runs, _deliveries = tables.runs, tables.deliveries
_run_goes_on = _runs.select(_runs.c.id == forwards.c.run, _runs.c.finished_at.is_(None)).exists()
_open = forwards.select(
    forwards.c.agent == bindparam("agent"), forwards.c.envelope_id.is_(None), forwards.c.state == ForwardState.OPEN
)
under_way = forwards.query(
    _open.where(or_(_run_goes_on, and_(forwards.c.run.is_(None), forwards.c.made_at > bindparam("since")))).limit(1)
)
waiting_for_approval = forwards.query(_open.where(forwards.c.approval.is_not(None), _run_goes_on))
debts_due = _deliveries.query(
    _deliveries.select(
        debts.c.agent == bindparam("agent"),
        _deliveries.c.agent == debts.c.agent,
        _deliveries.c.envelope_id == debts.c.envelope_id,
        _runs.c.id == _deliveries.c.run,
        _runs.c.finished_at.is_not(None),
    )
)
