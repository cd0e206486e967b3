"""Copies a whole store into an empty one, from either kind of database to either, and hands a swarm over to its copy.

A move takes three commits, and at most one store decides after each:

1. `copy` with a ticket. The copy's format is marked as arriving, so that nothing opens it.
2. `retire` the source, which keeps the ticket.
3. `put_in_force` the copy that has that ticket. No other copy ever can be, so an earlier attempt's stays shut.
"""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection, exists, func, inspect, select, text

from pinfold.model.errors import Invalid
from pinfold.store import log, schema
from pinfold.store.database import Database
from pinfold.store.everything import metadata
from pinfold.store.migrate import ARRIVING, MOVED, VERSION_TABLE, changing_alone, migrate, revision_in
from pinfold.store.statements import Statement
from pinfold.store.transaction import Transaction

# A row may hold tens of megabytes.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 8 << 20


class Departure(NamedTuple):
    """What a retired file remembers. One that was retired in format 1 has no ticket and no destination."""

    swarm: str
    ticket: str | None = None
    destination: str = "PostgreSQL"


def refuse_if_taken(target: Database) -> None:
    """Raises `Invalid` if it holds a swarm, of any format, or has held one. Changes nothing."""
    with target.reachable(), target.engine.connect() as connection:
        _refuse_if_taken(connection, target.name)


def copy(
    source: Database, target: Database, progress: Callable[[int, int], None] | None = None, ticket: str | None = None
) -> None:
    """As the source stood at one moment, and all or nothing. It holds up no decision. Durable on return."""
    refuse_if_taken(target)  # Before a migration could stop that swarm's workers.
    migrate(target)
    with changing_alone(target) as writing, source.long_transaction(read_only=True) as reading:
        _refuse_if_taken(writing, target.name)
        if ticket:
            _set_format(writing, f"{schema.REVISION}{ARRIVING}{ticket}")
        tables = metadata.sorted_tables
        done, total = 0, sum(reading.execute(select(func.count()).select_from(each)).scalar_one() for each in tables)
        for table in tables:
            batch, size = [], 0
            for row in reading.execute(select(table).execution_options(yield_per=16 if source.is_sqlite else 200)):
                batch.append(row._asdict())
                size += sum(len(value) for value in row if isinstance(value, str | bytes))
                if len(batch) == _ROWS_AT_ONCE or size > _BYTES_AT_ONCE:
                    writing.execute(table.insert(), batch)
                    done, batch, size = done + len(batch), [], 0
                    if progress:
                        progress(done, total)
            if batch:
                writing.execute(table.insert(), batch)
                done += len(batch)
        _close_holes(writing)
        if not target.is_sqlite:
            _continue_numbers(writing)


def retire(tx: Transaction, ticket: str, destination: str) -> None:
    """A process that still has the file open can then read and write nothing, and waits as it would in an outage."""
    tx.execute(Statement(text(f"UPDATE {VERSION_TABLE} SET version_num = '{MOVED}'")), {})
    for table in metadata.tables:
        tx.execute(Statement(text(f"ALTER TABLE {table} RENAME TO moved_{table}")), {})
    note = Statement(text("CREATE TABLE moved_to AS SELECT :ticket AS ticket, :destination AS destination"))
    tx.execute(note, {"ticket": ticket, "destination": destination})


def departure(source: Database) -> Departure | None:
    """None unless the file has been retired."""
    with source.long_transaction(read_only=True) as connection:
        if revision_in(connection) != MOVED:
            return None
        has_ticket = inspect(connection).has_table("moved_to")
        wanted = "id, ticket, destination FROM moved_swarm, moved_to" if has_ticket else "id FROM moved_swarm"
        return Departure(*connection.execute(text(f"SELECT {wanted}")).one())


def put_in_force(target: Database, left: Departure) -> bool:
    """Whether the swarm now decides there, as it may have already. Durable on return."""
    with changing_alone(target) as connection:
        if (found := revision_in(connection)) is None:
            return False
        revision, is_arriving, ticket = found.partition(ARRIVING)
        if not is_arriving:
            return _swarm_in(connection) == left.swarm
        if ticket == left.ticket:
            _set_format(connection, revision)
        return ticket == left.ticket


def discard_unfinished(source: Database, target: Database) -> None:
    """Empties a copy that is not in force, if `source` is the same swarm and has all its receipts."""
    receipts = schema.receipts.c
    with changing_alone(target) as copied, source.long_transaction(read_only=True) as original:
        revision, is_arriving, _ = (revision_in(copied) or "").partition(ARRIVING)
        if not is_arriving or _swarm_in(copied) != _swarm_in(original):
            return
        last = copied.execute(select(receipts.seq, receipts.id).order_by(receipts.seq.desc()).limit(1)).first()
        if last and original.execute(select(receipts.id).where(receipts.seq == last.seq)).scalar() != last.id:
            return
        # The copy may be of an older format, with fewer tables.
        ours = set(inspect(copied).get_table_names()).intersection(metadata.tables)
        copied.exec_driver_sql(f"TRUNCATE {', '.join(sorted(ours))}")
        _set_format(copied, revision)


def _refuse_if_taken(connection: Connection, store: str) -> None:
    if (found := revision_in(connection)) == MOVED or (found and _swarm_in(connection)):
        raise Invalid(f"there is already a swarm at {store}", "Give an empty folder or database.")


def _swarm_in(connection: Connection) -> str | None:
    return connection.execute(select(schema.swarm.c.id)).scalar()


def _set_format(connection: Connection, revision: str) -> None:
    connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = :revision"), {"revision": revision})


def _close_holes(copied: Connection) -> None:
    """Receipts that the log had passed over go to the end, with all that might have them as causes behind them."""
    seq, leaves = schema.receipts.c.seq, log.leaves.c
    if first := copied.execute(select(func.min(log.holes.c.lowest))).scalar():
        beyond = copied.execute(select(func.max(seq))).scalar_one() - first + 1
        unplaced = ~exists().where(leaves.receipt_seq == seq)
        copied.execute(schema.receipts.update().where(seq >= first, unplaced).values(seq=seq + beyond))
        copied.execute(log.holes.table.delete())


def _continue_numbers(copied: Connection) -> None:
    for table in metadata.sorted_tables:
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            copied.execute(select(func.setval(sequence, func.max(column))))
