"""A session's history: one turn per run."""

import json
from typing import Any

from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.runs import RunStatus
from pinfold.store import chunks, tables
from pinfold.store.records import StepRow, TurnRow
from pinfold.store.transaction import Transaction

HISTORY = "the session's history"
PROGRESS = "the session store"
"""The names under which a turn on a user's own store has notes in its journal. Both are about earlier turns."""
GIVEN_HISTORY = "is given the session's history"
"""The note by which an erasure tells a turn that reads the earlier ones as history from a turn of a graph's thread."""


def note_id(name: str) -> str:
    return fingerprint("remember", name)


def put_note(tx: Transaction, run_id: str, name: str, value: Any) -> None:
    """In place of any earlier one."""
    entry = json.dumps({"value": value}).encode()
    if not tables.steps.update(tx, {"run": run_id, "id": note_id(name)}, entry=entry):
        tables.steps.insert(tx, StepRow(run_id, note_id(name), entry))


def keep_history(tx: Transaction, run_id: str, items: list[Any]) -> Any:
    """Returns the first that was kept. It is one row and not in chunks, so that `drop_history` can remove it whole."""
    tables.steps.insert(tx, StepRow(run_id, note_id(HISTORY), json.dumps({"value": items}).encode()))
    return json.loads(tables.steps.get(tx, run=run_id, id=note_id(HISTORY)).entry)["value"]


def drop_history(tx: Transaction, run_id: str) -> None:
    """A completed turn is never replayed. If each kept its copy, a session would grow as the square of its length."""
    row = tables.steps.find(tx, run=run_id, id=note_id(HISTORY))
    if row and not row.entry.startswith(b'"'):  # An erasure finds chunks only by their row.
        tables.steps.delete(tx, run=run_id, id=row.id)


def has_note(tx: Transaction, run_id: str, name: str) -> bool:
    return tables.steps.find(tx, run=run_id, id=note_id(name)) is not None


def erase_copies(tx: Transaction, run_id: str) -> None:
    """Removes what an ended turn's journal may hold of earlier turns. Its notes become None, which ends retrying."""
    notes = [name for name in (HISTORY, PROGRESS) if has_note(tx, run_id, name)]
    if has_note(tx, run_id, GIVEN_HISTORY):
        # Any step may quote the history, such as a guardrail's verdict.
        rows, notes = tables.steps.all(tx, run=run_id), [HISTORY]
    else:
        rows = [tables.steps.get(tx, run=run_id, id=note_id(name)) for name in notes]
    for row in rows:
        if row.entry.startswith(b'"'):  # It is in chunks.
            chunks.delete(tx, json.loads(row.entry))
        tables.steps.delete(tx, run=run_id, id=row.id)
    for name in notes:
        put_note(tx, run_id, name, None)


def is_history_erased(tx: Transaction, run_id: str) -> bool:
    row = tables.steps.find(tx, run=run_id, id=note_id(HISTORY))
    return row is not None and json.loads(row.entry) == {"value": None}


def earlier_turns(tx: Transaction, run_id: str) -> list[Content]:
    """Of the run's session, in the order in which they ended. A turn whose content was erased is left out."""
    turns = tables.turns.all(tx, session_key=tables.runs.get(tx, id=run_id).session_key)
    digests = [turn.items_digest for turn in turns if turn.run != run_id]
    found = tables.get_contents(tx, digests)
    return [found[digest] for digest in digests if digest in found]


def keep_turn(tx: Transaction, run_id: str, items: Content) -> None:
    """A retry or a reset replaces the run's turn, until the run has completed."""
    tx.lock([tables.runs.get(tx, id=run_id).agent])
    run, earlier = tables.runs.get(tx, id=run_id), tables.turns.find(tx, run=run_id)
    if run.intent == ERASED:
        raise Erased.of(f"the run {run.id}")
    if earlier is None:
        tables.turns.insert(tx, TurnRow(run.session_key, run.id, tables.put_content(tx, items, run.id, tx.now)))
    elif run.status is not RunStatus.COMPLETED:
        tables.contents.delete(tx, digest=earlier.items_digest)
        tables.turns.update(tx, {"run": run.id}, items_digest=tables.put_content(tx, items, run.id, tx.now))
