"""Finding the receipts that have no position yet, and giving them one.

On PostgreSQL a receipt can commit after one with a higher number. The log does not wait for it: it notes the numbers
that it has passed as a hole, and looks there again until everyone who was writing at the time has finished.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from sqlalchemy import Integer, bindparam, func, insert, select, text, union_all

from pinfold.store import log, tables
from pinfold.store.log import HoleRow, LeafRow
from pinfold.store.statements import Executor, Query, Statement
from pinfold.store.transaction import Transaction

_LOCK = "the end of the log"


class Waiting(NamedTuple):
    seq: int
    id: str
    kind: str
    agent: str | None
    document: str


@dataclass(frozen=True)
class Batch:
    start: int
    """The size of the log that it follows."""
    receipts: list[Waiting]
    old_holes: frozenset[HoleRow] = frozenset()
    holes: frozenset[HoleRow] = frozenset()


_receipt, _hole = tables.receipts.c, log.holes.c
_limit = bindparam("limit", type_=Integer)
_highest = Query(lambda seq: seq or 0, select(func.max(log.leaves.c.receipt_seq)))

_rows = select(_receipt.seq, _receipt.id, _receipt.kind, _receipt.agent, log.receipt_text.label("document"))
_beyond = _rows.where(_receipt.seq > bindparam("after")).order_by(_receipt.seq).limit(_limit)
# Lateral, so that the planner looks into each hole, rather than through all the receipts.
_within = (
    _rows.where(_receipt.seq.between(_hole.lowest, _hole.highest))
    .correlate(log.holes.table)
    .order_by(_receipt.seq)
    .limit(_limit)
    .lateral()
)
_in_holes = select(_within).select_from(log.holes.table.join(_within, text("true")))
_either = union_all(_in_holes, _beyond).subquery()
# One statement sees one moment, at which a receipt's causes are committed and have lower numbers than it.
_waiting_anywhere = Query(Waiting, select(_either).order_by(_either.c.seq).limit(_limit))
_waiting_beyond = Query(Waiting, _beyond)

# An insert takes this lock before it draws its number, and keeps it until its commit can be seen.
_writers = Query(
    str,
    text(
        "SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation = 'receipts'::regclass"
        " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    ),
)
_append = Statement(
    insert(log.leaves.table).values({each.name: bindparam(each.name) for each in fields(LeafRow)}).inline()
)


def next_batch(tx: Executor, limit: int, in_order: bool) -> Batch:
    """Takes no lock. `in_order` says that the store commits receipts in the order of their numbers."""
    start = log.size(tx)
    highest = _highest.one(tx)
    if in_order:
        return Batch(start, _waiting_beyond.all(tx, after=highest, limit=limit))

    old = log.holes.all(tx)
    # Before the receipts are read, so that all that a finished writer wrote is among them.
    writing = set(_writers.all(tx)) if old else set()
    receipts = (_waiting_anywhere if old else _waiting_beyond).all(tx, after=highest, limit=limit)
    taken = [receipt.seq for receipt in receipts]
    still_open = [hole for hole in old if len(taken) == limit or writing.intersection(hole.writers)]
    holes = [HoleRow(*span, hole.writers) for hole in still_open for span in _left(hole.lowest, hole.highest, taken)]
    if taken and (passed := list(_left(highest + 1, taken[-1], taken))):
        writers = tuple(_writers.all(tx))
        holes += (HoleRow(*span, writers) for span in passed)
    return Batch(start, receipts, frozenset(old), frozenset(holes))


def append(tx: Transaction, batch: Batch, hashes: Sequence[bytes], in_order: bool) -> bool:
    """False if another has appended since the batch was read. Otherwise nothing that it rests on has changed."""
    if not in_order:
        tx.lock_counters([_LOCK])  # No decision wants this lock.
    if log.size(tx) != batch.start:
        return False
    rows = [
        {
            "position": position,
            "receipt_seq": receipt.seq,
            "id_start": log.id_start(receipt.id),
            "kind": receipt.kind,
            "agent": receipt.agent,
            "kind_and_agent": log.kind_and_agent(receipt.kind, receipt.agent),
            "hashes": completed,
        }
        for position, (receipt, completed) in enumerate(zip(batch.receipts, hashes, strict=True), batch.start)
    ]
    tx.execute_for_each(_append, rows)
    for hole in batch.old_holes - batch.holes:
        log.holes.delete(tx, lowest=hole.lowest)
    for hole in batch.holes - batch.old_holes:
        log.holes.insert(tx, hole)
    return True


def _left(lowest: int, highest: int, taken: list[int]) -> Iterator[tuple[int, int]]:
    """The runs of numbers from `lowest` to `highest` that are not among `taken`, which is sorted."""
    for number in [*taken[bisect_left(taken, lowest) : bisect_right(taken, highest)], highest + 1]:
        if lowest < number:
            yield lowest, number - 1
        lowest = number + 1
