"""Creates the tables, and brings an older store up to date."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sqlalchemy import URL, Column, Connection, MetaData, String, Table, inspect, text
from sqlalchemy.schema import CreateIndex, CreateTable

from pinfold.model import files
from pinfold.model.errors import Invalid
from pinfold.store.database import Database
from pinfold.store.everything import metadata
from pinfold.store.schema import REVISION, swarm

SCRIPTS = Path(__file__).with_name("migrations")
VERSION_TABLE = "pinfold_version"
MOVED = "moved"
"""In place of the format, in a SQLite file that a move has retired."""
ARRIVING = " arriving "
"""Follows the format, and is followed by a ticket, in a copy that a move has not yet put in force."""
_version = Table(VERSION_TABLE, MetaData(), Column("version_num", String(32), primary_key=True))
_MIGRATION_LOCK = int.from_bytes(b"pinfold")
# Alembic keeps its connection in a global, so two threads would migrate each other's stores.
_ALEMBIC = threading.Lock()


def revision(database: Database) -> str | None:
    """None for a database without Pinfold's tables."""
    with database.reachable(), database.engine.connect() as connection:
        return revision_in(connection)


def migrate(database: Database) -> None:
    """All or nothing, and safe when several processes try at once. Durable on return."""
    if database.is_sqlite:
        # SQLite fails a race to turn WAL on at once, without waiting.
        with files.locked(Path(f"{database.name}.lock")), database.reachable(), database.engine.connect() as connection:
            connection.execute(text("PRAGMA journal_mode=WAL"))
    with changing_alone(database) as connection:
        if found := revision_in(connection):
            upgrade(connection, database.name, found)
            connection.execute(swarm.update().values(upgraded_to=revision_in(connection)))
        else:
            _create(connection, database.name)


@contextmanager
def changing_alone(database: Database) -> Iterator[Connection]:
    """A long transaction that waits for any other that makes, migrates or fills the store."""
    with database.long_transaction() as connection:
        if not database.is_sqlite:
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
        yield connection


def upgrade(connection: Connection, store: str, found: str | None) -> None:
    if found == MOVED:
        advice = "Set PINFOLD_DATABASE_URL. If `pinfold move` was cut short, first run it again."
        raise Invalid(f"the swarm at {store} has been moved to PostgreSQL", advice)
    if found and ARRIVING in found:
        advice = "Run `pinfold move` again in the home that it comes from, without PINFOLD_DATABASE_URL."
        raise Invalid(f"the move of a swarm to {store} has not finished", advice)
    # Alembic is slow to import, and only an older store needs it.
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    if found and found not in {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}:
        raise Invalid(
            f"the store at {store} has format {found}, and this Pinfold knows formats up to {REVISION}",
            "Upgrade Pinfold.",
        )
    with _ALEMBIC:
        command.upgrade(config, "head")


def _create(connection: Connection, store: str) -> None:
    """A new store gets today's tables at once. A test holds them equal to what the migrations make."""
    if taken := set(inspect(connection).get_table_names()).intersection(metadata.tables):
        raise Invalid(
            f"the store at {store} cannot hold a swarm: a table named {min(taken)} already exists",
            "Give Pinfold a database of its own.",
        )
    for statement in _definitions(connection.dialect.name):
        connection.exec_driver_sql(statement)
    connection.execute(_version.insert().values(version_num=REVISION))


@cache
def _definitions(backend: str) -> list[str]:
    tables, dialect = [*metadata.sorted_tables, _version], URL.create(backend).get_dialect()()
    return [
        *(str(CreateTable(table).compile(dialect=dialect)) for table in tables),
        # Sorted, since SQLite's choice between equally good indexes depends on their order.
        *sorted(str(CreateIndex(index).compile(dialect=dialect)) for table in tables for index in table.indexes),
    ]


def revision_in(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()
