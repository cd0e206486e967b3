"""Connections to SQLite and to PostgreSQL, each set so that a commit is on disk when it returns."""

from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event

from pinfold.model.errors import Invalid
from pinfold.store import stalls


def sqlite_engine(file: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        paramstyle="named",
        connect_args={"isolation_level": None, "timeout": stalls.WAIT_SECONDS, "check_same_thread": False},
        # The connection that read last has the warmest cache.
        pool_use_lifo=True,
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def sync_every_commit(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA fullfsync=ON")  # On macOS, for checkpoints too.
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA secure_delete=ON")  # Or erased content would linger in free pages.
        connection.execute("PRAGMA cache_size=-32768")  # In KiB, at most. The default cannot hold the indexes.
        connection.execute("PRAGMA wal_autocheckpoint=4000")  # In pages. Fewer checkpoints copy a page fewer times.
        connection.execute("PRAGMA temp_store=MEMORY")  # For savepoints.

    return engine


def postgres_engine(address: str) -> tuple[Engine, str]:
    """Also returns a name for the database, without the password."""
    try:
        from pinfold.store import postgres
        from pinfold.store.addresses import Address
    except ImportError:
        raise Invalid("the PostgreSQL driver is not installed", "Install Pinfold with its `postgres` extra.") from None
    parsed = Address.parse(address)
    engine = create_engine(
        "postgresql+psycopg://",
        creator=partial(postgres.connect, parsed.parameters),
        use_native_hstore=False,
        pool_size=10,
        max_overflow=-1,  # `Database` keeps the limit, since it must know who waits.
        pool_use_lifo=True,
    )
    return engine, parsed.name
