"""Connections and transactions, on SQLite or PostgreSQL."""

import contextvars
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from pinfold.model.errors import Unavailable
from pinfold.store import stalls
from pinfold.store.engines import postgres_engine, sqlite_engine
from pinfold.store.sole_writer import Group, SoleWriter
from pinfold.store.stalls import Stalled, Stalls, on_thread
from pinfold.store.transaction import Clock, OutOfOrder, Transaction

T = TypeVar("T")
_MOST_POSTGRES_CONNECTIONS = 20
_WRONG_ADDRESS = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|no such (database|user)|does not support SSL"
    '|certificate|(database|role) ".*" does not exist'
)
# PostgreSQL's codes for errors.
_READ_ONLY, _IDLE_TOO_LONG, _NO_PRIVILEGE, _LOCK_TIMEOUT = "25006", "25P03", "42501", "55P03"


class _Dropped(Stalled):
    """A pooled connection turned out to be of no use."""


class _Thread(threading.local):
    group: Group | None = None


class Database:
    """Its methods raise `Unavailable` if the store is down, or stalls for longer than `stalls.WAIT_SECONDS`."""

    def __init__(self, location: Path | str, clock: Clock | None = None) -> None:
        """`location` is a SQLite file or a PostgreSQL URL. A `clock` replaces the real one, for tests."""
        self.clock = clock
        self.is_sqlite = isinstance(location, Path)
        if isinstance(location, Path):
            self.engine, self.name = sqlite_engine(location), str(location)
        else:
            self.engine, self.name = postgres_engine(location)
        self._stalls = Stalls()
        self._connections = threading.Semaphore(_MOST_POSTGRES_CONNECTIONS)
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
            result = self._on_postgres(partial(self._write_to_postgres, work))
            self.after_commit()
            return result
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

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` without locks. Each statement sees what was committed when it began."""
        if not self.is_sqlite:
            return self._on_postgres(partial(self._read, work))
        with self.reachable():
            return self._read(work)

    async def awrite(self, work: Callable[[Transaction], T]) -> T:
        return await on_thread(partial(self.write, work))

    async def aread(self, work: Callable[[Transaction], T]) -> T:
        return await on_thread(partial(self.read, work))

    @contextmanager
    def long_transaction(self, read_only: bool = False) -> Iterator[Connection]:
        """For a copy or a migration, which may take any time. Durable when the block ends.

        One that is `read_only` sees the store as it stood at one moment.
        """
        with self.reachable(), self.engine.connect() as connection:
            driver: Any = connection.connection.driver_connection
            connection.begin()
            if self.is_sqlite:
                driver.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
            else:
                driver.begin_long(read_only)
            with nullcontext() if self.is_sqlite else driver.kept_alive():
                yield connection
            connection.commit()

    def check_can_hold_swarm(self) -> None:
        """Raises `Invalid` for a PostgreSQL database in which a new swarm would not work. Changes nothing."""
        if not self.is_sqlite:
            with self.reachable(), self._pooled() as connection:
                connection.check_can_hold_swarm(self.name)

    def close(self) -> None:
        self.before_close()
        if self._writer:
            self._writer.close()
        self.engine.dispose()

    @contextmanager
    def reachable(self, queued_since: float = math.inf) -> Iterator[None]:
        """Turns a failure of the database itself into `Unavailable`.

        Raises that at once for a caller that has been queued behind another which waited in vain.
        """
        began = time.monotonic()
        try:
            self._stalls.check(queued_since)
            yield
        except (self._driver.DatabaseError, DBAPIError, Stalled) as error:
            cause = getattr(error, "orig", error)
            # SQLite reports a damaged file as the bare DatabaseError. Its other kinds are faults in our own SQL.
            if not (
                isinstance(cause, self._driver.OperationalError | Stalled)
                or type(cause) is self._driver.DatabaseError
                or _code(cause) in (_READ_ONLY, _IDLE_TOO_LONG, _NO_PRIVILEGE)
            ):
                raise
            reason = str(cause).strip().partition("\n")[0]
            self._stalls.note_failure(began, reason)
            raise self._unavailable(reason) from error

    def _unavailable(self, reason: str) -> Unavailable:
        advice = "Nothing is allowed until it is back."
        # By the words, since an error in connecting has no code.
        if "permission denied" in reason or "must be owner" in reason:
            advice = "Connect as the role that owns Pinfold's tables, and GRANT CONNECT ON DATABASE to that role."
        elif _WRONG_ADDRESS.search(reason):
            advice = "Check PINFOLD_DATABASE_URL. The role and the database must exist, and the server must admit them."
        elif "read-only" in reason:
            advice += " If it is a standby, give the primary's address."
        return Unavailable(f"the store at {self.name} is unavailable: {reason}", advice)

    def _on_postgres(self, attempt: Callable[[], T]) -> T:
        """Waits for one of the connections, and tries once more if that turns out to have died while it was idle."""
        queued_since = time.monotonic()
        if not self._connections.acquire(timeout=stalls.WAIT_SECONDS):
            reason = f"all {_MOST_POSTGRES_CONNECTIONS} of this process's connections stay busy"
            self._stalls.note_failure(queued_since, reason)
            raise self._unavailable(reason)
        try:
            with self.reachable(queued_since):
                began = time.monotonic()
                try:
                    return attempt()
                except _Dropped:
                    # After longer it was not idle. This process may have been frozen, and its caller long gone.
                    if time.monotonic() - began > stalls.BRIEF_SECONDS:
                        raise
                    return attempt()
        finally:
            self._connections.release()

    def _write_to_postgres(self, work: Callable[[Transaction], T]) -> T:
        locks: frozenset[str] = frozenset()
        deadline, is_committing = math.inf, False
        try:
            with self._pooled() as connection:
                while True:
                    try:
                        connection.begin()
                        tx = Transaction(connection, self.engine.dialect, self.clock)
                        tx.lock(locks)
                        result = work(tx)
                        break
                    except OutOfOrder as wider:
                        locks |= wider.names
                        connection.execute("ROLLBACK")
                    except self._driver.OperationalError as error:
                        if _code(error) != _LOCK_TIMEOUT:
                            raise
                        connection.execute("ROLLBACK")
                        deadline = min(deadline, time.monotonic() + stalls.WAIT_SECONDS - connection.lock_seconds)
                        if time.monotonic() > deadline:
                            raise Stalled("another transaction keeps a lock that this one needs") from error
                        connection.end_frozen()
                is_committing = True
                connection.commit_promptly()
                return result
        except _Dropped as error:
            if is_committing:  # The outcome is open, so it is the caller's to retry.
                raise Stalled(str(error)) from error
            raise

    def _read(self, work: Callable[[Transaction], T]) -> T:
        with self._pooled() as connection:
            return work(Transaction(connection, self.engine.dialect, self.clock))

    @contextmanager
    def _pooled(self) -> Iterator[Any]:
        pooled = self.engine.raw_connection()
        connection: Any = pooled.driver_connection
        try:
            yield connection
        except BaseException as error:
            if self.is_sqlite:
                raise
            with suppress(self._driver.Error):  # The pool would do it, and log a traceback for a lost connection.
                connection.rollback()
            # After a failover the old primary is read-only, and a new connection may find the new one.
            if connection.broken or _code(error) == _READ_ONLY:
                pooled.invalidate()
                self.engine.dispose()
                if isinstance(error, self._driver.DatabaseError):
                    raise _Dropped(str(error)) from error
            raise
        finally:
            pooled.close()


def _code(error: BaseException) -> str | None:
    return getattr(error, "sqlstate", None)
