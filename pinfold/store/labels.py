"""The labels that runs carry. Their holder is the run, or whatever it shares its reading with."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Table, bindparam, delete, or_, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.sql import ClauseElement

from pinfold.model.calls import CallState
from pinfold.model.documents import fresh_id
from pinfold.model.guests import host_execution
from pinfold.store import tables
from pinfold.store.declaring import key, metadata, optional, required
from pinfold.store.records import RunRow
from pinfold.store.statements import Query, Rows, Statement
from pinfold.store.transaction import Transaction


@dataclass(frozen=True)
class LabelRow:
    holder: str
    label: str
    stamp: str
    """New each time that the label is gained, so that a removal can tell whether anything was read meanwhile."""


@dataclass(frozen=True)
class ReadingRow:
    """A label of a call's content. It outlasts the constitution that gave it."""

    call: str
    label: str
    holder: str | None


@dataclass(frozen=True)
class RemovalRow:
    """What a call will remove if it returns: the label, for as long as it has this stamp."""

    call: str
    label: str
    stamp: str | None
    """None in the one row of a call that can remove nothing."""


@dataclass(frozen=True)
class AskerRow:
    """Who reads the replies to a question that was asked outside a run."""

    envelope_id: str
    holder: str


held = Rows(Table("labels", metadata, key("holder"), key("label"), required("stamp")), LabelRow)
readings = Rows(
    Table("label_readings", metadata, key("call"), key("label"), optional("holder")), ReadingRow, insert_once=True
)
removals = Rows(Table("label_removals", metadata, key("call"), key("label"), optional("stamp")), RemovalRow)
askers = Rows(Table("label_askers", metadata, key("envelope_id"), required("holder")), AskerRow, insert_once=True)


def _upsert(dialect: str) -> ClauseElement:
    values = {column.name: bindparam(column.name, type_=column.type) for column in held.c}
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(held.table).values(values).inline()
    return insert.on_conflict_do_update(  # type: ignore[no-any-return]
        index_elements=["holder", "label"], set_={"stamp": insert.excluded.stamp}
    )


_gain = Statement(_upsert)
_remove = Statement(delete(held.table).where(*(column == bindparam(column.name) for column in held.c)))
_calls = tables.calls.c
_being_read = Query(
    str,
    select(readings.c.label).where(
        readings.c.call == _calls.id,
        readings.c.holder == bindparam("holder"),
        or_(_calls.state == CallState.CLAIMED, _calls.state == CallState.UNKNOWN),
    ),
)


def holder_of(run: RunRow) -> str:
    """A session's turns share a history, wherever that is kept. The runs in a user's workflow share its variables."""
    return run.session_key or host_execution(run.execution) or run.id


def of(tx: Transaction, holder: str) -> set[str]:
    return {row.label for row in held.all(tx, holder=holder)}


def gain(tx: Transaction, holder: str, labels: Iterable[str]) -> None:
    """Locks each label's row. Take counters before it, and a session after it."""
    stamp = fresh_id()
    tx.execute_for_each(_gain, [vars(LabelRow(holder, label, stamp)) for label in sorted(labels)])


def remove(tx: Transaction, holder: str, label: str, stamp: str | None) -> bool:
    """Only if it has not been gained again since it had this stamp."""
    return bool(stamp and tx.execute(_remove, vars(LabelRow(holder, label, stamp))))


def being_read(tx: Transaction, holder: str) -> set[str]:
    """The labels of the holder's tools that are, or may still be, running."""
    return set(_being_read.all(tx, holder=holder))
