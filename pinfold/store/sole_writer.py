"""Writing to SQLite, which takes one writer at a time, and whose sync costs as much for many writes as for one."""

import fcntl
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from sqlalchemy import Engine, PoolProxiedConnection

T = TypeVar("T")


class SoleWriter:
    """The one writing connection, kept open so that its cache stays warm.

    Threads and processes queue here. SQLite's own busy handler polls, and so would starve behind a busy worker.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turn = threading.Lock()
        self._pooled: PoolProxiedConnection | None = None
        self._queue: IO[bytes] | None = None

    def begin(self) -> Any:
        self._turn.acquire()
        try:
            self._pooled = self._pooled or self._engine.raw_connection()
            self._wait_for_processes(fcntl.LOCK_EX)
            connection: Any = self._pooled.driver_connection
            connection.execute("BEGIN IMMEDIATE")
        except BaseException:
            self.end(is_clean=False)
            raise
        return connection

    def end(self, is_clean: bool) -> None:
        try:
            if not is_clean:
                self._give_back()
            self._wait_for_processes(fcntl.LOCK_UN)
        finally:
            self._turn.release()

    def close(self) -> None:
        with self._turn:
            self._give_back()
            if queue := self._queue:
                self._queue = None
                queue.close()

    def _wait_for_processes(self, operation: int) -> None:
        # Only for fairness: SQLite's own lock follows. Unlike `flock`, no child of a fork can keep this one alive.
        with suppress(OSError):
            self._queue = self._queue or Path(f"{self._engine.url.database}.queue").open("ab")  # noqa: SIM115
            fcntl.lockf(self._queue, operation)

    def _give_back(self) -> None:
        """The pool rolls back whatever was not committed."""
        if pooled := self._pooled:
            self._pooled = None
            pooled.close()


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
        except sqlite3.Error as error:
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
