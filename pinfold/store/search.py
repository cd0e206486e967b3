"""Reading receipts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, bindparam, func, select

from pinfold.model.receipt import Receipt
from pinfold.store import log
from pinfold.store.database import Database
from pinfold.store.records import DeliveryRow, ReceiptRow
from pinfold.store.statements import Executor, Query
from pinfold.store.tables import deliveries, receipts

_PAGE = 500
last_seq = Query(lambda seq: int(seq or 0), select(func.max(receipts.c.seq)))
_newest_with_id = receipts.query(
    receipts.select(receipts.c.id == bindparam("id")).order_by(receipts.c.seq.desc()).limit(1)
)


@dataclass(frozen=True)
class ReceiptFilter:
    kind: str | None = None
    agent: str | None = None
    run: str | None = None
    end_user: str | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        return [receipts.c[column] == value for column, value in vars(self).items() if value is not None]


def scan(database: Database, only: ReceiptFilter, after: int = 0) -> Iterator[ReceiptRow]:
    seq = receipts.c.seq
    # The numbers come first, from an index alone, so that only the documents that match are read.
    matching = select(seq).where(seq > bindparam("after"), *only.conditions()).order_by(seq).limit(_PAGE)
    page = receipts.query(receipts.select(seq.in_(matching.correlate(None))).order_by(seq))
    while rows := database.read(partial(page.all, after=after)):
        yield from rows
        after = rows[-1].seq or 0


def in_log(database: Database, only: ReceiptFilter, start: int, end: int) -> Iterator[log.Entry]:
    """The matching receipts from the position `start` up to `end`, in that order."""
    if only.run is None and only.end_user is None:
        page = partial(log.entries, end=end, limit=_PAGE, agent=only.agent, kind=only.kind)
        while start < end and (entries := database.read(partial(page, start=start))):
            yield from entries
            start = entries[-1].position + 1
    elif start < end:
        # These two are indexed by the receipts' numbers, so all their positions are read and sorted once.
        leaf = log.leaves.c
        within = leaf.receipt_seq == receipts.c.seq, leaf.position >= start, leaf.position < end
        positions = sorted(database.read(Query(int, select(leaf.position).where(*within, *only.conditions())).all))
        for first in range(0, len(positions), _PAGE):
            yield from database.read(partial(log.entries_at, positions=positions[first : first + _PAGE]))


def latest(tx: Executor, only: ReceiptFilter, end: int, limit: int) -> list[log.Entry]:
    """The last matching receipts before the position `end`, the newest first. It reads no others."""
    if only.run is None and only.end_user is None:
        return log.entries(tx, 0, end, limit, agent=only.agent, kind=only.kind, backwards=True)
    leaf, seq = log.leaves.c, receipts.c.seq
    found = select(leaf.position).where(leaf.receipt_seq == seq, leaf.position < end, *only.conditions())
    return log.entries_at(tx, sorted(Query(int, found.order_by(seq.desc()).limit(limit)).all(tx)))[::-1]


def of_run_backwards(tx: Executor, run: str, kind: str | None = None) -> list[Receipt]:
    found = receipts.query(receipts.select(*ReceiptFilter(kind, run=run).conditions()).order_by(receipts.c.seq.desc()))
    return [row.document for row in found.all(tx)]


def by_id(tx: Executor, receipt_id: str) -> Receipt | None:
    """Through the log's index, since the receipts have none by id. Those that it lacks so far are among the newest."""
    if entries := log.with_id(tx, receipt_id):
        return Receipt.model_validate_json(entries[0].document)
    row = _newest_with_id.first(tx, id=receipt_id)
    return row.document if row else None


def counts(tx: Executor, only: ReceiptFilter) -> dict[str, int]:
    clause = select(receipts.c.kind, func.count()).where(*only.conditions()).group_by(receipts.c.kind)
    return dict(sorted(Query(lambda kind, count: (kind, count), clause).all(tx)))


def runs_starting_with(tx: Executor, prefix: str) -> list[str]:
    """Up to two ids of runs that have receipts."""
    run = receipts.c.run
    return Query(str, select(run).where(run >= prefix, run <= prefix.ljust(64, "f")).distinct().limit(2)).all(tx)


def deliveries_starting_with(tx: Executor, prefix: str) -> list[DeliveryRow]:
    """Up to two, by their envelopes' ids."""
    envelope = deliveries.c.envelope_id
    return deliveries.query(deliveries.select(envelope >= prefix, envelope <= prefix.ljust(64, "f")).limit(2)).all(tx)
