"""Connections and transactions, on SQLite or PostgreSQL."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Engine, PoolProxiedConnection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from pinfold.model.errors import Invalid, Unavailable
from pinfold.store.transaction import Clock, OutOfOrder, Transaction

T = TypeVar("T")
_BUSY_SECONDS = 30
_READ_ONLY = "25006"


class _Dropped(Unavailable):
    """A pooled connection turned out to be of no use, before anything was committed."""


class _SoleWriter:
    """SQLite's one writing connection, kept open so that its cache stays warm.

    Threads queue here, rather than in SQLite's busy handler, which polls.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turn = threading.Lock()
        self._pooled: PoolProxiedConnection | None = None

    @contextmanager
    def connection(self) -> Iterator[Any]:
        with self._turn:
            self._pooled = self._pooled or self._engine.raw_connection()
            try:
                yield self._pooled.driver_connection
            except BaseException:
                self._give_back()
                raise

    def close(self) -> None:
        with self._turn:
            self._give_back()

    def _give_back(self) -> None:
        """The pool rolls back whatever was not committed."""
        if pooled := self._pooled:
            self._pooled = None
            pooled.close()


class Database:
    def __init__(self, location: Path | str, clock: Clock | None = None) -> None:
        """`location` is a SQLite file or a PostgreSQL URL. A `clock` replaces the real one, for tests."""
        self.clock = clock
        self.is_sqlite = isinstance(location, Path)
        self.engine = _sqlite_engine(location) if isinstance(location, Path) else _postgres_engine(location)
        self.name = str(location) if self.is_sqlite else self.engine.url.set(query={}).render_as_string()
        self._begin = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED"
        self._writer = _SoleWriter(self.engine) if self.is_sqlite else None
        self._driver = self.engine.dialect.loaded_dbapi
        self.after_commit: Callable[[], None] = lambda: None
        """Called with no lock held. It must not raise, since the commit has happened."""
        self.before_close: Callable[[], None] = lambda: None

    def local_time(self) -> datetime:
        """By this machine's clock, or the test's. Decisions read the store's instead."""
        return self.clock() if self.clock else datetime.now(UTC)

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` in one transaction, and returns only once the commit is synced to disk.

        `work` may be run again from the start, so it must change nothing but the store. After `Unavailable` the commit
        may or may not have happened.
        """
        locks: frozenset[str] = frozenset()
        reconnected = False
        while True:
            try:
                with self.reachable(), self._writer.connection() if self._writer else self._pooled() as connection:
                    connection.execute(self._begin)
                    tx = Transaction(connection, self.engine.dialect, self.clock)
                    tx.lock(locks)
                    result = work(tx)
                    # From here on a lost connection leaves the outcome open, so it is the caller's to retry.
                    reconnected = True
                    connection.execute("COMMIT")
                self.after_commit()
                return result
            except OutOfOrder as wider:
                locks |= wider.names
            except _Dropped:
                if reconnected:
                    raise
                reconnected = True

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` without locks. Each statement sees what was committed when it began."""
        try:
            return self._read(work)
        except _Dropped:
            return self._read(work)

    async def awrite(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.to_thread(self.write, work)

    async def aread(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.to_thread(self.read, work)

    def close(self) -> None:
        self.before_close()
        if self._writer:
            self._writer.close()
        self.engine.dispose()

    def _read(self, work: Callable[[Transaction], T]) -> T:
        with self.reachable(), self._pooled() as connection:
            return work(Transaction(connection, self.engine.dialect, self.clock))

    @contextmanager
    def _pooled(self) -> Iterator[Any]:
        # Closing returns it to the pool, which rolls back whatever was not committed.
        pooled = self.engine.raw_connection()
        try:
            yield pooled.driver_connection
        except self._driver.DatabaseError as error:
            # After a failover the old primary is read-only, and a new connection may find the new one.
            demoted = getattr(error, "sqlstate", None) == _READ_ONLY
            if not (demoted or getattr(pooled.driver_connection, "broken", False)):
                raise
            pooled.invalidate()
            self.engine.dispose()
            raise _Dropped(*self._trouble(error)) from error
        finally:
            pooled.close()

    @contextmanager
    def reachable(self) -> Iterator[None]:
        """Turns a failure of the database itself into `Unavailable`."""
        try:
            yield
        except (self._driver.DatabaseError, DBAPIError, PoolTimeout) as error:
            cause = getattr(error, "orig", error)
            # SQLite reports a damaged file as the bare DatabaseError. Its other kinds are faults in our own SQL.
            if (
                isinstance(cause, self._driver.OperationalError | PoolTimeout)
                or type(cause) is self._driver.DatabaseError
            ):
                raise Unavailable(*self._trouble(cause)) from error
            raise

    def _trouble(self, error: BaseException) -> tuple[str, str]:
        reason = str(error).strip().partition("\n")[0]
        return f"the store at {self.name} is unavailable: {reason}", "Nothing is allowed until it is back."


def _sqlite_engine(file: Path) -> Engine:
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

    return engine


def _postgres_engine(address: str) -> Engine:
    try:
        url = make_url(address.strip())
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise Invalid(
            "PINFOLD_DATABASE_URL is not a PostgreSQL URL",
            "Write postgresql://USER:PASSWORD@HOST/DATABASE, or unset it to use SQLite.",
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
