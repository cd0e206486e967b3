"""Copies a whole store into an empty one, from either kind of database to either."""

from collections.abc import Callable

from sqlalchemy import Connection, exists, func, select, text

from pinfold.model.errors import Invalid
from pinfold.store import log, schema
from pinfold.store.database import Database
from pinfold.store.everything import metadata
from pinfold.store.migrate import MOVED, VERSION_TABLE, changing_alone, migrate
from pinfold.store.statements import Statement
from pinfold.store.transaction import Transaction

# A row may hold tens of megabytes.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 8 << 20


def copy(source: Database, target: Database, progress: Callable[[int, int], None] | None = None) -> None:
    """As the source stood at one moment, and all or nothing. It holds up no decision. Durable on return."""
    migrate(target)
    with source.long_transaction(read_only=True) as reading, changing_alone(target) as writing:
        if writing.execute(select(schema.swarm)).first():
            raise Invalid(f"there is already a swarm at {target.name}", "Give an empty folder or database.")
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


def retire(tx: Transaction) -> None:
    """A process that still has the file open can then read and write nothing, and waits as it would in an outage."""
    tx.execute(Statement(text(f"UPDATE {VERSION_TABLE} SET version_num = '{MOVED}'")), {})
    for table in metadata.tables:
        tx.execute(Statement(text(f"ALTER TABLE {table} RENAME TO moved_{table}")), {})


def discard(copied: Database) -> None:
    with copied.reachable(), copied.engine.connect() as connection:
        connection.exec_driver_sql(f"TRUNCATE {', '.join(metadata.tables)}")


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
