"""Connections to SQLite and to PostgreSQL, each set so that a commit is on disk when it returns."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from pinfold.model.errors import Invalid

_BUSY_SECONDS = 30


def sqlite_engine(file: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        paramstyle="named",
        connect_args={"isolation_level": None, "timeout": _BUSY_SECONDS, "check_same_thread": False},
        # The connection that read last has the warmest cache.
        pool_use_lifo=True,
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def sync_every_commit(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA fullfsync=ON")
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA secure_delete=ON")  # Or erased content would linger in free pages.
        connection.execute("PRAGMA cache_size=-32768")  # In KiB, at most. The default cannot hold the indexes.
        connection.execute("PRAGMA wal_autocheckpoint=4000")  # In pages. Fewer checkpoints copy a page fewer times.
        connection.execute("PRAGMA temp_store=MEMORY")  # For savepoints.

    return engine


def postgres_engine(address: str) -> Engine:
    try:
        url = make_url(address.strip())
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise Invalid(
            "the database's address is not a PostgreSQL URL",
            "Write postgresql://USER:PASSWORD@HOST/DATABASE. Without PINFOLD_DATABASE_URL, a swarm is on SQLite.",
        )
    try:
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query}),
            connect_args={"autocommit": True},
            pool_size=10,
            max_overflow=10,
            pool_use_lifo=True,
        )
    except ImportError:
        raise Invalid("the PostgreSQL driver is not installed", "Install Pinfold with its `postgres` extra.") from None

    @event.listens_for(engine, "connect")
    def sync_every_commit(connection: Any, _: Any) -> None:
        # Any stronger setting, such as waiting for a standby, is left alone.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )

    return engine
