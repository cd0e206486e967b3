"""Writing to SQLite, which takes one writer at a time, and whose sync costs as much for many writes as for one."""

import fcntl
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from sqlalchemy import Engine, PoolProxiedConnection

from pinfold.store import stalls
from pinfold.store.stalls import Stalled, in_background

T = TypeVar("T")
_LOCKED = "another writer keeps it locked"


class SoleWriter:
    """The one writing connection, kept open so that its cache stays warm.

    Threads and processes queue here. SQLite's own busy handler polls, and so would starve behind a busy worker.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turn = threading.Lock()
        self._pooled: PoolProxiedConnection | None = None
        self._queue: IO[bytes] | None = None
        self._place_in_queue: Future[Any] | None = None
        self._last_begun = 0.0

    def begin(self) -> Any:
        """Raises `Stalled` once it has waited for `WAIT_SECONDS` in which no thread here got to write."""
        came = time.monotonic()

        def time_left() -> float:
            return max(0, max(came, self._last_begun) + stalls.WAIT_SECONDS - time.monotonic())

        while not self._turn.acquire(timeout=time_left()):
            if not time_left():
                raise Stalled(_LOCKED)
        try:
            self._pooled = self._pooled or self._engine.raw_connection()
            self._wait_for_processes(time_left())
            connection: Any = self._pooled.driver_connection
            _begin_within(connection, time_left())
        except BaseException:
            self.end(is_clean=False)
            raise
        self._last_begun = time.monotonic()
        return connection

    def end(self, is_clean: bool) -> None:
        try:
            if not is_clean:
                self._give_back()
            self._let_processes_in()
        finally:
            self._turn.release()

    def close(self) -> None:
        with self._turn:
            self._give_back()
            if queue := self._queue:
                self._queue = self._place_in_queue = None
                queue.close()

    def _wait_for_processes(self, seconds: float) -> None:
        # Only for fairness: SQLite's own lock follows. Unlike `flock`, no child of a fork can keep this one alive.
        if self._place_in_queue is None:
            try:
                self._queue = self._queue or Path(f"{self._engine.url.database}.queue").open("ab")  # noqa: SIM115
                fcntl.lockf(self._queue, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except OSError:
                if self._queue is None:
                    return
            # The wait for this lock takes no timeout, so another thread does it.
            self._place_in_queue = in_background(partial(fcntl.lockf, self._queue, fcntl.LOCK_EX), self._leave_queue)
        try:
            self._place_in_queue.exception(seconds)
        except TimeoutError:
            raise Stalled(_LOCKED) from None
        self._place_in_queue = None

    def _leave_queue(self, place: Future[Any]) -> None:
        """Gives back a lock that came after its writer had given up, unless a later one has taken it over."""
        with self._turn:
            if self._place_in_queue is place:
                self._place_in_queue = None
                self._let_processes_in()

    def _let_processes_in(self) -> None:
        if self._queue:
            with suppress(OSError):
                fcntl.lockf(self._queue, fcntl.LOCK_UN)

    def _give_back(self) -> None:
        """The pool rolls back whatever was not committed."""
        if pooled := self._pooled:
            self._pooled = None
            pooled.close()


def _begin_within(connection: Any, seconds: float) -> None:
    """The connection's own timeout is the whole wait, of which this caller may have spent much in the queues."""
    if stalls.WAIT_SECONDS - seconds < 0.1:
        connection.execute("BEGIN IMMEDIATE")
        return
    connection.execute(f"PRAGMA busy_timeout={seconds * 1000:.0f}")
    try:
        connection.execute("BEGIN IMMEDIATE")
    finally:
        connection.execute(f"PRAGMA busy_timeout={stalls.WAIT_SECONDS * 1000:.0f}")


class Group:
    """Writes that share a transaction. It takes the writer only with the first of them."""

    def __init__(self, writer: SoleWriter) -> None:
        self.listeners: list[Callable[[bool], object]] = []
        self.has_committed = False
        self._writer = writer
        self._connection: Any = None
        self._failure: BaseException | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error:
            self._fail(error)
        else:
            self.commit()

    def write(self, work: Callable[[Any], T]) -> T:
        if self._failure:
            raise self._failure
        if self._connection is None:
            return self._first(work)
        connection = self._connection
        try:
            connection.execute("SAVEPOINT one")
            try:
                result = work(connection)
            except BaseException:
                connection.execute("ROLLBACK TO one")
                raise
            finally:
                connection.execute("RELEASE one")
        except sqlite3.Error as error:
            # On a full disk SQLite may have undone the whole transaction, and with it the earlier writes.
            self._fail(error)
            raise
        return result

    def commit(self) -> None:
        if self._failure:
            raise self._failure
        if self._connection is not None:
            try:
                self._connection.execute("COMMIT")
            except BaseException as error:
                self._fail(error)
                raise
            self.has_committed = True
            self._end(is_clean=True)

    def tell(self) -> None:
        for listener in self.listeners:
            listener(self._failure is None)

    def _first(self, work: Callable[[Any], T]) -> T:
        try:
            self._connection = self._writer.begin()
        except (sqlite3.Error, Stalled) as error:
            self._failure = error  # Or each of the group would wait as long again.
            raise
        try:
            return work(self._connection)
        except BaseException:
            self._end(is_clean=False)
            raise

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._end(is_clean=False)

    def _end(self, is_clean: bool) -> None:
        if self._connection is not None:
            self._connection = None
            self._writer.end(is_clean)
