"""The transparency log: each receipt's position, the tree's hashes, and the checkpoints that were handed out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text, bindparam, func, select, type_coerce

from pinfold.model.errors import Invalid
from pinfold.store import tables
from pinfold.store.columns import Blob, Instant, Serial, Strings
from pinfold.store.declaring import key, metadata, optional, partial_index, required
from pinfold.store.statements import Executor, Query, Rows

_HASH_BYTES = 32
_ID_DIGITS = 15
_SLOTS = [f"position_{index}" for index in range(64)]


@dataclass(frozen=True)
class LeafRow:
    position: int
    receipt_seq: int
    id_start: int
    """The first digits of the receipt's id as a number, whose index is a fifth the size of the id's."""
    kind: str
    agent: str | None
    kind_and_agent: str | None
    """One column, since of indexes on two and on either, SQLite may pick any."""
    hashes: bytes
    """The leaf's, and then that of each complete subtree that ends with it. So the tree needs no table of its own."""


@dataclass(frozen=True)
class HoleRow:
    """Receipts' numbers that the log has passed. On PostgreSQL they may belong to a transaction that is still open."""

    lowest: int
    highest: int
    writers: tuple[str, ...]
    """The transactions that were then writing receipts. Once they have ended, nothing more can appear here."""


@dataclass(frozen=True)
class CheckpointRow:
    size: int
    note: str
    time: datetime


class Entry(NamedTuple):
    position: int
    id: str
    kind: str
    agent: str | None
    document: str
    """The receipt's JSON text."""


leaves = Rows(
    Table(
        "leaves",
        metadata,
        Column("position", Serial, primary_key=True, autoincrement=False),
        required("receipt_seq", BigInteger),
        required("id_start", BigInteger),
        required("kind"),
        optional("agent"),
        optional("kind_and_agent"),
        required("hashes", Blob),
        # A decision cannot afford these. Here a batch of receipts shares the pages that they cost.
        Index("leaves_by_receipt", "receipt_seq", unique=True),
        Index("leaves_by_id", "id_start"),
        Index("leaves_by_kind", "kind", "position"),
        partial_index("leaves_by_agent", "agent", "position", where="agent IS NOT NULL"),
        partial_index("leaves_by_both", "kind_and_agent", "position", where="kind_and_agent IS NOT NULL"),
    ),
    LeafRow,
)
holes = Rows(
    Table(
        "log_holes", metadata, key("lowest", BigInteger), required("highest", BigInteger), required("writers", Strings)
    ),
    HoleRow,
)
checkpoints = Rows(
    Table("checkpoints", metadata, key("size", BigInteger), required("note"), required("time", Instant)),
    CheckpointRow,
    insert_once=True,
)

_leaf, _receipt = leaves.c, tables.receipts.c
_limit = bindparam("limit", type_=Integer)
_in_slots = _leaf.position.in_([bindparam(slot, type_=BigInteger) for slot in _SLOTS])
receipt_text = type_coerce(_receipt.document, Text)
_entries = select(_leaf.position, _receipt.id, _leaf.kind, _leaf.agent, receipt_text).join_from(
    leaves.table, tables.receipts.table, _receipt.seq == _leaf.receipt_seq
)

_size = Query(lambda last: 0 if last is None else last + 1, select(func.max(_leaf.position)))
_hashes_at = Query(lambda position, stored: (position, stored), select(_leaf.position, _leaf.hashes).where(_in_slots))
_entries_at = Query(Entry, _entries.where(_in_slots).order_by(_leaf.position))
_with_id = Query(
    Entry,
    _entries.where(
        _leaf.id_start.between(bindparam("lowest"), bindparam("highest")),
        func.substr(_receipt.id, 1, bindparam("digits", type_=Integer)) == bindparam("prefix", type_=Text),
    )
    .order_by(_leaf.id_start)
    .limit(2),
)
_recorded = checkpoints.query(
    checkpoints.select(checkpoints.c.size > bindparam("after")).order_by(checkpoints.c.size).limit(_limit)
)
newest_recorded = checkpoints.query(checkpoints.select().order_by(checkpoints.c.size.desc()).limit(1))


def size(tx: Executor) -> int:
    count: int = _size.one(tx)
    return count


def id_start(receipt_id: str, fill: str = "0") -> int:
    return int(receipt_id[:_ID_DIGITS].ljust(_ID_DIGITS, fill), 16)


def kind_and_agent(kind: str, agent: str | None) -> str | None:
    return agent and f"{kind} {agent}"


def hashes(tx: Executor, subtrees: Iterable[tuple[int, int]]) -> list[bytes]:
    """Of complete subtrees, each given as its start and its number of leaves."""
    wanted = [(start + count - 1, (count.bit_length() - 1) * _HASH_BYTES) for start, count in subtrees]
    stored = dict(row for batch in _batches([last for last, _ in wanted]) for row in _hashes_at.all(tx, **batch))
    found = [stored.get(last, b"")[offset : offset + _HASH_BYTES] for last, offset in wanted]
    for (last, _), each in zip(wanted, found, strict=True):
        if len(each) != _HASH_BYTES:
            raise Invalid(f"the log has no hash for position {last:,}", "Run `pinfold verify`.")
    return found


def entries(
    tx: Executor,
    start: int,
    end: int,
    limit: int,
    *,
    agent: str | None = None,
    kind: str | None = None,
    backwards: bool = False,
) -> list[Entry]:
    """The first `limit` from `start` up to, but not including, `end`. `backwards` gives the last, from the last."""
    wanted = {"kind_and_agent": kind_and_agent(kind, agent)} if kind and agent else {"agent": agent, "kind": kind}
    equal = {name: str(value) for name, value in wanted.items() if value is not None}
    return _page(backwards, *equal).all(tx, start=start, end=end, limit=limit, **equal)


def entries_at(tx: Executor, positions: Sequence[int]) -> list[Entry]:
    """Takes the positions in rising order."""
    return [entry for batch in _batches(positions) for entry in _entries_at.all(tx, **batch)]


def with_id(tx: Executor, prefix: str) -> list[Entry]:
    """Up to two whose id starts with `prefix`: enough to tell whether it is unique."""
    if prefix.strip("0123456789abcdef"):
        return []
    return _with_id.all(tx, lowest=id_start(prefix), highest=id_start(prefix, "f"), digits=len(prefix), prefix=prefix)


def recorded(tx: Executor, after: int = -1, limit: int = 1000) -> list[CheckpointRow]:
    """The first `limit` of a size above `after`."""
    return _recorded.all(tx, after=after, limit=limit)


@cache
def _page(backwards: bool, *equal: str) -> Query[Entry]:
    within = _leaf.position >= bindparam("start"), _leaf.position < bindparam("end")
    matching = (_leaf[name] == bindparam(name) for name in equal)
    order = _leaf.position.desc() if backwards else _leaf.position
    return Query(Entry, _entries.where(*within, *matching).order_by(order).limit(_limit))


def _batches(positions: Sequence[int]) -> Iterator[dict[str, int]]:
    for start in range(0, len(positions), len(_SLOTS)):
        yield dict.fromkeys(_SLOTS, -1) | dict(zip(_SLOTS, positions[start : start + len(_SLOTS)], strict=False))
