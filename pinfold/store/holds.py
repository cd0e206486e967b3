"""The runs and mail that are held since a restore, because the original swarm may have gone on with them."""

from sqlalchemy import bindparam, func, or_, select, update

from pinfold.model.calls import CallState
from pinfold.model.guests import host_execution
from pinfold.store import tables
from pinfold.store.approvals import approvals
from pinfold.store.statements import Query, Statement
from pinfold.store.transaction import Transaction

_runs, _mail = tables.runs.c, tables.deliveries.c
_is_held_run = _runs.finished_at.is_(None), _runs.held.is_not(None)
_is_held_mail = (
    _mail.waiting_for_app.is_not(None),
    _mail.held.is_not(None),
    or_(_mail.expires_at.is_(None), _mail.expires_at > bindparam("now")),
)
runs = tables.runs.query(tables.runs.select(*_is_held_run).order_by(_runs.started_at, _runs.id))
mail = tables.deliveries.query(tables.deliveries.select(*_is_held_mail).order_by(_mail.seq))
unused_approvals = approvals.query(
    approvals.select(approvals.c.closed_at.is_(None), approvals.c.run == _runs.id, *_is_held_run)
)
_count_runs = Query(int, select(func.count()).where(*_is_held_run))
_count_mail = Query(int, select(func.count()).where(*_is_held_mail))
_hold_mail = Statement(update(tables.deliveries.table).where(_mail.waiting_for_app.is_not(None)).values(held=True))


def hold_everything(tx: Transaction) -> None:
    """Holds every open run and all mail that waits for one. It writes no receipt, since a backup may have no keys."""
    for run in tables.open_runs.all(tx):
        if not host_execution(run.execution):  # A user's own workflow is not ours to start again.
            tables.runs.update(tx, {"id": run.id}, held=True, resume=run.resume or "restored")
    tx.execute(_hold_mail, {})
    # No attempt will report to this store, so the operator can resolve these before their runs go on.
    tables.calls.update(tx, {"state": CallState.CLAIMED, "on_retry": "refuse"}, state=CallState.UNKNOWN)


def count(tx: Transaction) -> tuple[int, int]:
    """How many runs and how many envelopes are held."""
    return _count_runs.one(tx), _count_mail.one(tx, now=tx.now)
