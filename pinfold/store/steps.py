"""The entries of a run's journal."""

import json

from sqlalchemy import Text, bindparam, select

from pinfold.model.steps import Entry
from pinfold.store import chunks, tables
from pinfold.store.records import StepRow
from pinfold.store.statements import Query
from pinfold.store.transaction import Transaction

_ids = Query(str, select(tables.steps.c.id).where(tables.steps.c.run == bindparam("run", type_=Text)))
_TELLING_CHARACTERS = 200


def entry_of(tx: Transaction, row: StepRow) -> Entry:
    kept = json.loads(row.entry)
    return Entry(**(json.loads(chunks.joined(tx, kept)) if isinstance(kept, str) else kept))


def forget_errors(tx: Transaction, run: str, ending: str) -> None:
    """Of the steps whose error ended the run, so that they are taken again. One that the run got past stands."""
    for step in _ids.all(tx, run=run):
        raised = entry_of(tx, tables.steps.get(tx, run=run, id=step)).raised
        if raised and (raised.text[:_TELLING_CHARACTERS] or raised.kinds[0][1]) in ending:
            tables.steps.delete(tx, run=run, id=step)
