"""Connections to PostgreSQL that neither wait for ever nor let a frozen process make others wait.

Every setting is made for one transaction, in the message that begins it. So it costs no round trip, and holds behind a
pooler, which gives each transaction another session.

A frozen process loses its locks in three ways:

1. The server ends a transaction that is idle for `FROZEN_SECONDS`.
2. A wait for a lock ends after `lock_seconds`, and only a live process tries again. Otherwise the frozen one's threads
   would get the lock in turn, and each keep it until it was ended.
3. No timeout of the server's ends a transaction that stopped in the middle of a message. Whoever waits ends that.
"""

import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg import sql

from pinfold.model.errors import Invalid
from pinfold.store import stalls
from pinfold.store.stalls import in_background

T = TypeVar("T")

FROZEN_SECONDS = 5.0
# A shared advisory lock that marks Pinfold's short transactions, so that no other is ever ended.
_MARK = int.from_bytes(b"pinf")

_END_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND pg_has_role(usesysid, 'USAGE') AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - make_interval(secs => %s)
    AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = {_MARK} AND objsubid = 2)
"""
# Behind a pooler the session is unknown, so there any statement counts that began since ours was sent, and has lasted.
_IS_WORKING = """
    SELECT count(*) > 0 FROM pg_stat_activity
    WHERE datname = current_database() AND state = 'active' AND coalesce(wait_event_type, '') NOT IN ('Client', 'Lock')
    AND pid <> pg_backend_pid() AND coalesce(pid = %(pid)s, usename = session_user AND
        extract(epoch FROM clock_timestamp() - query_start) BETWEEN %(least)s AND %(most)s)
"""
_FITNESS = """
    SELECT current_user, current_database(), current_setting('server_encoding'),
    current_setting('transaction_read_only') = 'on', current_schema(), has_schema_privilege(current_schema(), 'CREATE')
"""


def _no_answer() -> psycopg.OperationalError:
    return psycopg.OperationalError(f"it has not answered for {stalls.WAIT_SECONDS:g} seconds")


class Connection(psycopg.Connection[Any]):
    """Raises `OperationalError` when the server neither answers a statement nor shows that it is working on it."""

    lock_seconds = 1.0
    _parameters: dict[str, Any]
    _own_pid: int | None = None
    _may_take_long = False

    def begin(self) -> None:
        """Begins a short transaction, such as a decision."""
        mark = f"pg_advisory_xact_lock_shared({_MARK}, 0)"
        self._begin("READ COMMITTED", self.lock_seconds, mark)

    def executemany(self, query: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """In one message. psycopg's own uses a pipeline, after which the server no longer times an idle transaction."""
        if len(rows) == 1:
            self.execute(query, rows[0])
        else:
            quoting = psycopg.ClientCursor(self)
            self.execute(";".join(quoting.mogrify(query, row) for row in rows), prepare=False)

    def commit_promptly(self) -> None:
        """A commit that waits for a dead disk or standby looks like work, and must not be waited for as work is."""
        self._may_take_long = False
        try:
            # After an error that was caught, PostgreSQL undoes the transaction and says so only here.
            if self.execute("COMMIT").statusmessage != "COMMIT":
                raise psycopg.OperationalError("it undid the transaction")
        finally:
            self._may_take_long = True

    def begin_long(self, read_only: bool) -> None:
        """Begins a copy or a migration, which must be `kept_alive`. One that only reads sees one moment."""
        level = "REPEATABLE READ READ ONLY" if read_only else "READ COMMITTED"
        self._begin(level, stalls.WAIT_SECONDS - 1, "set_config('statement_timeout', '0', true)")

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Shows the server that the process is not frozen, while its transaction has nothing to say."""
        done = threading.Event()

        def speak() -> None:
            while not done.wait(FROZEN_SECONDS / 5):
                self.execute("SELECT 1", prepare=False)

        speaking = in_background(speak)
        try:
            yield
        finally:
            done.set()
            speaking.exception()  # Waits for it. If the connection was lost, the next statement says so.

    def end_frozen(self) -> None:
        """Ends the short transactions that have left the server waiting for their process, as far as this role may."""
        with suppress(psycopg.errors.InsufficientPrivilege):
            self.execute(_END_FROZEN, (FROZEN_SECONDS,))

    def check_can_hold_swarm(self, name: str) -> None:
        """Raises `Invalid`, with the remedy."""
        ((role, database, encoding, read_only, schema, may_create),) = self.execute(_FITNESS)
        role, database = (sql.Identifier(each).as_string(self) for each in (role, database))
        if encoding != "UTF8":
            problem = f"its encoding is {encoding}"
            advice = f"Make one with: CREATE DATABASE NAME OWNER {role} ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0"
        elif read_only:
            problem = "it is read-only"
            advice = "If it is a standby, give the primary's address. Otherwise turn default_transaction_read_only off."
        elif schema is None:
            problem = f"the role {role} may use no schema on its search_path"
            advice = f"Have the owner of {database} run there: CREATE SCHEMA AUTHORIZATION {role}"
        elif not may_create:
            schema = sql.Identifier(schema).as_string(self)
            problem = f"the role {role} lacks the privilege to create tables"
            advice = f"Have the owner of {database} run there: GRANT CREATE ON SCHEMA {schema} TO {role}"
        else:
            return
        raise Invalid(f"the database at {name} cannot hold a swarm: {problem}", advice)

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        """psycopg waits here for every answer, and wakes `gen` ten times a second meanwhile."""
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        silence = None
        try:
            wanted = next(exchange)
            while True:
                if ready := (yield wanted):
                    silence = None
                else:
                    silence = silence or _Silence(self)
                    silence.bear()
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _begin(self, level: str, lock_seconds: float, more: str) -> None:
        # An error undoes the settings too, unless a savepoint follows them. A frozen process would then keep one of a
        # pooler's few sessions for ever.
        savepoint = "" if self._own_pid else "; SAVEPOINT settled"
        # A stronger synchronous_commit, such as waiting for a standby, is left alone.
        self.execute(
            f"BEGIN ISOLATION LEVEL {level}; SELECT {more},"
            f" set_config('idle_in_transaction_session_timeout', '{FROZEN_SECONDS * 1000:.0f}', true),"
            f" set_config('lock_timeout', '{lock_seconds * 1000:.0f}', true),"
            " CASE current_setting('synchronous_commit') WHEN 'off'"
            f" THEN set_config('synchronous_commit', 'on', true) END{savepoint}",
            prepare=False,
        )


class _Silence:
    """A statement that has no answer yet. A second connection tells slow work from a server that is gone."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._began = self._last_sign = self._last_asked = time.monotonic()
        self._asking: Future[bool] | None = None
        self._server_answers = False

    def bear(self) -> None:
        """Raises `OperationalError`, and closes the connection, once it has lasted too long."""
        now, patience = time.monotonic(), stalls.WAIT_SECONDS
        if self._asking and self._asking.done():
            self._server_answers = self._asking.exception() is None
            if self._server_answers and self._asking.result():
                self._last_sign = now
            self._asking = None
        if now - self._last_sign > patience:
            if self._server_answers:  # Or the statement would stay there, queued for its lock.
                with suppress(psycopg.Error):
                    self._connection.cancel_safe(timeout=1)
            self._connection.pgconn.finish()
            raise _no_answer()
        if self._connection._may_take_long and not self._asking and now - self._last_asked > patience / 4:
            info = self._connection.info
            same_server = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
            self._asking, self._last_asked = in_background(partial(self._is_working, same_server)), now

    def _is_working(self, server: dict[str, Any]) -> bool:
        parameters = self._connection._parameters | server
        with closing(Connection.connect(**parameters, autocommit=True, prepare_threshold=None)) as other:
            other.end_frozen()
            lasted = {"least": stalls.WAIT_SECONDS / 9, "most": time.monotonic() - self._began + 1}
            ((is_working,),) = other.execute(_IS_WORKING, {"pid": self._connection._own_pid, **lasted})
            return bool(is_working)


def connect(parameters: dict[str, Any]) -> Connection:
    """Gives up after `WAIT_SECONDS`, however many addresses there are, and however slow their lookup is."""
    connecting = in_background(partial(_connect, parameters))
    try:
        return connecting.result(stalls.WAIT_SECONDS)
    except TimeoutError:
        connecting.add_done_callback(lambda late: None if late.exception() else late.result().close())
        raise _no_answer() from None


def _connect(parameters: dict[str, Any]) -> Connection:
    connection = Connection.connect(**parameters, autocommit=True, prepare_threshold=None)
    try:
        ((pid,),) = connection.execute("SELECT pg_backend_pid()")
    except BaseException:
        connection.close()
        raise
    # A pooler greets its client with a made-up process id. Only a session of one's own keeps prepared statements.
    if pid == connection.info.backend_pid:
        connection._own_pid, connection.prepare_threshold = pid, 5
    connection._parameters, connection._may_take_long = parameters, True
    return connection
