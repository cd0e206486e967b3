"""Connections and transactions, on SQLite or PostgreSQL."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from pinfold.model.errors import Unavailable
from pinfold.store.engines import postgres_engine, sqlite_engine
from pinfold.store.sole_writer import Group, SoleWriter
from pinfold.store.transaction import Clock, OutOfOrder, Transaction

T = TypeVar("T")
_READ_ONLY = "25006"


class _Dropped(Unavailable):
    """A pooled connection turned out to be of no use, before anything was committed."""


class _Thread(threading.local):
    group: Group | None = None


class Database:
    def __init__(self, location: Path | str, clock: Clock | None = None) -> None:
        """`location` is a SQLite file or a PostgreSQL URL. A `clock` replaces the real one, for tests."""
        self.clock = clock
        self.is_sqlite = isinstance(location, Path)
        self.engine = sqlite_engine(location) if isinstance(location, Path) else postgres_engine(location)
        self.name = str(location) if self.is_sqlite else self.engine.url.set(query={}).render_as_string()
        self._writer = SoleWriter(self.engine) if self.is_sqlite else None
        self._thread = _Thread()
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
        may or may not have happened. Inside `grouped`, the commit comes at the end of that instead.
        """
        if self._writer is None:
            return self._write_to_postgres(work)
        if (group := self._thread.group) is None:
            with self.grouped():
                return self.write(work)
        with self.reachable():
            return group.write(lambda connection: work(Transaction(connection, self.engine.dialect, self.clock)))

    @contextmanager
    def grouped(self) -> Iterator[None]:
        """On SQLite, the thread's writes share one commit. So nothing may rest on them until this has ended.

        One that raises is undone alone. If this raises, any or none of them may have happened.
        """
        if self._writer is None:
            yield
            return
        group = self._thread.group = Group(self._writer)
        try:
            with self.reachable(), group:
                yield
        finally:
            self._thread.group = None
            group.tell()
        if group.has_committed:
            self.after_commit()

    def once_settled(self, callback: Callable[[bool], None]) -> None:
        """Calls it when the thread's writes so far are on disk, or with False when they are known to have failed."""
        if group := self._thread.group:
            context = contextvars.copy_context()
            group.listeners.append(lambda is_synced: context.run(callback, is_synced))
        else:
            callback(True)

    def commit_so_far(self) -> None:
        """Inside `grouped`: before slow work, or any that rests on the writes."""
        if group := self._thread.group:
            with self.reachable():
                group.commit()

    def _write_to_postgres(self, work: Callable[[Transaction], T]) -> T:
        locks: frozenset[str] = frozenset()
        reconnected = False
        while True:
            try:
                with self.reachable(), self._pooled() as connection:
                    connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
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
