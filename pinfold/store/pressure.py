"""How much work is waiting. Each count reads only what waits."""

from typing import Any

from sqlalchemy import ColumnElement, Table, bindparam, func, or_, select

from pinfold.store import announcements, gateway, log, steps, tables
from pinfold.store.statements import Query


def _count(table: Table, *conditions: ColumnElement[Any]) -> Query[int]:
    return Query(int, select(func.count()).select_from(table).where(*conditions))


def _unexpired(table: Table) -> ColumnElement[bool]:
    return or_(table.c.expires_at.is_(None), table.c.expires_at > bindparam("now"))


_last_in_log = select(func.coalesce(func.max(log.leaves.c.receipt_seq), 0)).scalar_subquery()
_deliveries, _runs = tables.deliveries.table, tables.runs.table

receipts_not_in_log = _count(tables.receipts.table, tables.receipts.c.seq > _last_in_log)
mail_for_runs = _count(_deliveries, _deliveries.c.waiting_for_app.is_not(None), _unexpired(_deliveries))
mail_for_outsiders = _count(gateway.unread.table, _unexpired(gateway.unread.table))
wakeups = _count(tables.wakeups.table)
webhooks = _count(announcements.rows.table)
open_runs = _count(_runs, _runs.c.finished_at.is_(None))
mail_runs_at_work = _count(
    _runs,
    _runs.c.finished_at.is_(None),
    _runs.c.agent == bindparam("agent"),
    _runs.c.envelope_id.is_not(None),
    _runs.c.held.is_(None) | ~_runs.c.held,
    ~tables.steps.select(tables.steps.c.run == _runs.c.id, tables.steps.c.id == steps.WAITING).exists(),
)
