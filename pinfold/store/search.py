"""Reading receipts."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, bindparam, func, select

from pinfold.store.database import Database
from pinfold.store.records import ReceiptRow
from pinfold.store.statements import Executor, Query
from pinfold.store.tables import receipts

_PAGE = 500
_POLL_SECONDS = 0.2
_LONGEST_COMMIT_SECONDS = 10
_MOST_IN_FLIGHT = 10_000
last_seq = Query(lambda seq: int(seq or 0), select(func.max(receipts.c.seq)))


@dataclass(frozen=True)
class ReceiptFilter:
    kind: str | None = None
    agent: str | None = None
    run: str | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        return [receipts.c[column] == value for column, value in vars(self).items() if value is not None]


def scan(database: Database, only: ReceiptFilter, after: int = 0) -> Iterator[ReceiptRow]:
    clause = receipts.select(receipts.c.seq > bindparam("after"), *only.conditions())
    page = receipts.query(clause.order_by(receipts.c.seq).limit(_PAGE))
    while rows := database.read(partial(page.all, after=after)):
        yield from rows
        after = rows[-1].seq or 0


def follow(database: Database, only: ReceiptFilter) -> Iterator[ReceiptRow]:
    """Every matching receipt once, as it arrives.

    On PostgreSQL a receipt can commit after one with a higher number. So the last few seconds are read again.
    """
    settled = 0
    seen: set[int] = set()
    marks: deque[tuple[float, int]] = deque()
    while True:
        last = database.read(last_seq.one)
        marks.append((time.monotonic(), last))
        for row in scan(database, only, settled):
            assert row.seq is not None
            if row.seq not in seen:
                if row.seq > last - _MOST_IN_FLIGHT:
                    seen.add(row.seq)
                yield row
        settled = max(settled, last - _MOST_IN_FLIGHT)
        while marks and marks[0][0] < time.monotonic() - _LONGEST_COMMIT_SECONDS:
            settled = max(settled, marks.popleft()[1])
        seen = {seq for seq in seen if seq > settled}
        time.sleep(_POLL_SECONDS)


def counts(tx: Executor, only: ReceiptFilter) -> dict[str, int]:
    clause = select(receipts.c.kind, func.count()).where(*only.conditions()).group_by(receipts.c.kind)
    return dict(sorted(Query(lambda kind, count: (kind, count), clause).all(tx)))
