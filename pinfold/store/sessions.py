"""A session's history: one turn per run."""

from pinfold.model.content import Content
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.runs import RunStatus
from pinfold.store import tables
from pinfold.store.records import TurnRow
from pinfold.store.transaction import Transaction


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
