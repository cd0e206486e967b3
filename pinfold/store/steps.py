"""The entries of a run's journal."""

import json
from datetime import datetime

from sqlalchemy import Text, bindparam, select

from pinfold.model.retries import quotes
from pinfold.model.steps import Entry
from pinfold.store import chunks, tables
from pinfold.store.records import StepRow
from pinfold.store.statements import Query
from pinfold.store.transaction import Transaction

_ids = Query(str, select(tables.steps.c.id).where(tables.steps.c.run == bindparam("run", type_=Text)))


def entry_of(tx: Transaction, row: StepRow) -> Entry:
    kept = json.loads(row.entry)
    return Entry(**(json.loads(chunks.joined(tx, kept)) if isinstance(kept, str) else kept))


def forget_errors(tx: Transaction, run: str, ending: str, last_effect: datetime | None) -> None:
    """Of the steps whose error the ending quotes, so that they are taken again.

    But for the last, one that an effect followed stands: the run got past it, and would now go another way.
    """
    entries = ((step, entry_of(tx, tables.steps.get(tx, run=run, id=step))) for step in _ids.all(tx, run=run))
    quoted = sorted(
        (entry.failed_at, step) for step, entry in entries if entry.failed_at and quotes(ending, entry.failure or "")
    )
    for time, step in quoted:
        if last_effect is None or time > last_effect or step == quoted[-1][1]:
            tables.steps.delete(tx, run=run, id=step)
