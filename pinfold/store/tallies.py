"""Running counts of decisions and of rules' hits. They are written with each batch of the log, and by no decision."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import BigInteger, Table, bindparam
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.sql import ClauseElement

from pinfold.model.receipt import ReceiptKind, outcome_of
from pinfold.model.times import EPOCH
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Rows, Statement
from pinfold.store.transaction import Transaction

SPANS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1)}
EVER = "ever"
RULE = "rule"


@dataclass
class Tally:
    series: str
    bucket: int
    """The number of a minute or an hour since 1970, or a constitution's version. 0 for all time."""
    name: str
    """An outcome, or a rule's id."""
    count: int
    last: int
    """The position of the latest receipt that was counted."""


rows = Rows(
    Table(
        "tallies",
        metadata,
        key("series"),
        key("bucket", BigInteger),
        key("name"),
        required("count", BigInteger),
        required("last", BigInteger),
    ),
    Tally,
)
since = rows.query(rows.select(rows.c.series == bindparam("series"), rows.c.bucket >= bindparam("first")))


def _upsert(dialect: str) -> ClauseElement:
    values = {column.name: bindparam(column.name, type_=column.type) for column in rows.c}
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(rows.table).values(values).inline()
    return insert.on_conflict_do_update(  # type: ignore[no-any-return]
        index_elements=["series", "bucket", "name"],
        set_={"count": rows.c["count"] + insert.excluded["count"], "last": insert.excluded["last"]},
    )


_add = Statement(_upsert)


def bucket_of(series: str, time: datetime) -> int:
    return (time - EPOCH) // SPANS[series]


def count(receipts: Iterable[Mapping[str, Any]], start: int) -> list[Tally]:
    """Takes receipts as JSON, of which the first is at the position `start`."""
    counted: dict[tuple[str, int, str], Tally] = {}
    for position, receipt in enumerate(receipts, start):
        for which in _counts_in(receipt):
            tally = counted.get(which) or counted.setdefault(which, Tally(*which, 0, 0))
            tally.count, tally.last = tally.count + 1, position
    return list(counted.values())


def add(tx: Transaction, tallies: Iterable[Tally]) -> None:
    """The caller holds the end of the log."""
    tx.execute_for_each(_add, list(map(vars, tallies)))


def _counts_in(receipt: Mapping[str, Any]) -> Iterator[tuple[str, int, str]]:
    kind, evidence = receipt["kind"], receipt["evidence"]
    if outcome := outcome_of(kind, evidence):
        time = datetime.fromisoformat(receipt["time"])
        yield from ((series, bucket_of(series, time), outcome) for series in SPANS)
        yield EVER, 0, outcome
    if version := evidence.get("constitution_version"):
        # A request that waits is judged again, and its permit counts then.
        permits = () if kind == ReceiptKind.APPROVAL_REQUEST else evidence.get("permitted_by", ())
        for rule in (*evidence.get("rule_ids", ()), *permits):
            yield from ((RULE, bucket, rule) for bucket in (0, version))
