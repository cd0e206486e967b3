"""One transaction: its statements, its one reading of the clock, and its locks."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Dialect

from pinfold.model.caching import cached_property
from pinfold.model.times import EPOCH, MICROSECOND
from pinfold.store import tables
from pinfold.store.records import AgentRow
from pinfold.store.statements import Statement

Clock = Callable[[], datetime]
# The lock that the operator's changes share. No agent has this name, and it sorts before every one.
SWARM = ""
# Starts the name of a counter's lock. It is in no agent's name, and sorts after every one.
_COUNTER = "\U0010ffff"


class OutOfOrder(Exception):
    """A lock was wanted too late: after one that sorts later, or after the clock was read.

    The transaction starts again with all of them.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)


class Transaction:
    def __init__(self, connection: Any, dialect: Dialect, clock: Clock | None) -> None:
        self._connection = connection
        self._dialect = dialect
        self._clock = clock
        self._locked: set[str] = set()
        self._last_locked = SWARM

    def execute(self, statement: Statement, parameters: Mapping[str, Any]) -> int:
        compiled = statement.compiled(self._dialect)
        return int(self._connection.execute(compiled.sql, compiled.parameters(parameters)).rowcount)

    def execute_for_each(self, statement: Statement, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            compiled = statement.compiled(self._dialect)
            self._connection.executemany(compiled.sql, list(map(compiled.parameters, rows)))

    def rows(self, statement: Statement, parameters: Mapping[str, Any]) -> list[Any]:
        compiled = statement.compiled(self._dialect)
        found = self._connection.execute(compiled.sql, compiled.parameters(parameters)).fetchall()
        return list(map(compiled.read, found))

    @cached_property
    def now(self) -> datetime:
        """Read once, after every lock is held: so a wait for a lock cannot outlast an expiry or a rate's span."""
        if self._clock:
            return self._clock()
        if self._dialect.name == "sqlite":
            return datetime.now(UTC)
        # As a number, which no DateStyle or time zone changes.
        ((microseconds,),) = self._connection.execute("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint")
        return EPOCH + int(microseconds) * MICROSECOND

    def computing(self) -> AbstractContextManager[None]:
        """Around work that may take seconds without a statement, which PostgreSQL would take for a frozen process."""
        return nullcontext() if self._dialect.name == "sqlite" else self._connection.kept_alive()

    def lock(self, names: Iterable[str]) -> dict[str, AgentRow]:
        """Locks agents until the transaction ends, and returns those that exist as they now stand.

        An agent's lock also guards its capabilities, their counters, its calls and its chains. Locks are taken in the
        order of their names, which is what rules out deadlock. SQLite has one writer, so order is no concern there.
        """
        found = {}
        wanted = sorted(set(names))
        for name in wanted:
            too_late = name < self._last_locked or "now" in vars(self)
            if too_late and name not in self._locked and self._dialect.name != "sqlite":
                raise OutOfOrder([*self._locked, *wanted])
            self._locked.add(name)
            self._last_locked = max(self._last_locked, name)
            if name == SWARM:
                tables.locked_swarm.all(self)
            elif name.startswith(_COUNTER):
                # Not a row's lock, since a counter has no row until it is first charged.
                key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
                self._connection.execute("SELECT pg_advisory_xact_lock(%s::bigint)", (key,))
            elif agent := tables.locked_agent.first(self, name=name):
                found[name] = agent
        return found

    def lock_counters(self, names: Iterable[str]) -> None:
        """Locks budgets' counters until the transaction ends. They follow the agents in the one order of locks."""
        if self._dialect.name != "sqlite":
            self.lock(_COUNTER + name for name in names)
