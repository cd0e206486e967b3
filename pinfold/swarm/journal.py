"""How each step of a run ended. The first entry under an id stands, whoever else tries the same step.

`Journal` reads and writes the store directly. `RunJournal` is for the one worker that has the run live.
"""

import asyncio
import json
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from pinfold.app.acting import Acting, Caller
from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint
from pinfold.model.documents import fresh_id
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.steps import Entry, Event, note_id
from pinfold.model.verdict import Verdict
from pinfold.store import chunks, steps, tables
from pinfold.store.records import RunRow, StepRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.patience import patiently

# A node often returns all that it was given. In chunks, what such entries have in common is stored once.
_IN_CHUNKS_BYTES = 4096
# Every effect that starts meanwhile would write the same rows, so more than a few get a commit of their own.
_MOST_CARRIED = 8


class Dropped(BaseException):
    """Unwinds a live agent that is no longer wanted, past the framework's `except Exception`."""


class Opening(Frozen):
    """A run's first entry: all that a worker needs in order to start its agent."""

    caller: Caller
    """With the context as JSON, and an envelope without its payload."""
    input: Any = None
    root: str
    """From which the names of its steps derive."""
    continues_with_last_agent: bool = False
    is_in_history: bool = False
    """A plain Temporal client started the run, and gets its output and its error from the history."""
    position: int = 0
    """Of the last event before the agent started over. It is 0 if the agent never has."""


@dataclass(frozen=True)
class Encoded:
    """An entry, ready for the store."""

    row: StepRow
    data: bytes
    tree: chunks.Tree | None

    @classmethod
    def of(cls, run: str, step: str, entry: Entry, limit: int) -> Self:
        """Raises `Invalid` for one that cannot be kept."""
        try:
            has_more = entry.raised or entry.changes
            others = entry.model_dump(mode="json", exclude={"value"}, exclude_none=True) if has_more else {}
            data = json.dumps({"value": entry.value, **others}).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise Invalid(f"the result of a step cannot be written as JSON: {error}") from None
        if len(data) > limit:
            raise LimitExceeded.of(f"the result of a step has {len(data):,} bytes", "max_step_bytes", limit)
        tree = chunks.Tree.of(data, run) if len(data) >= _IN_CHUNKS_BYTES else None
        return cls(StepRow(run, step, json.dumps(tree.root).encode() if tree else data), data, tree)

    def entry(self) -> Entry:
        """As it will be read later."""
        return Entry(**json.loads(self.data))

    def put(self, tx: Transaction) -> None:
        if self.tree:
            self.tree.put(tx, self.row.run)
        tables.steps.insert(tx, self.row)


class Journal:
    """Its methods wait for as long as the store is down, and what they write is durable on return."""

    def __init__(self, core: Core, run: str) -> None:
        self._database = core.database
        self._limit = core.settings.max_step_bytes
        self._run = run

    async def find(self, step: str) -> Entry | None:
        def read(tx: Transaction) -> Entry | None:
            if row := tables.steps.find(tx, run=self._run, id=step):
                return steps.entry_of(tx, row)
            _check_not_erased(tx, self._run)
            return None

        return await patiently(partial(self._database.read, read))

    async def keep(self, step: str, entry: Entry, mark: StepRow | None = None) -> Entry:
        """Returns the entry that stands, as it will be read later. Raises `Invalid` for one that cannot be kept.

        A `mark`, of any journal, is written in the same transaction.
        """
        encoded = Encoded.of(self._run, step, entry, self._limit)

        def write(tx: Transaction) -> Entry:
            _check_not_erased(tx, self._run)
            encoded.put(tx)
            if mark:
                tables.steps.insert(tx, mark)
            first = tables.steps.get(tx, run=self._run, id=step)
            return encoded.entry() if first == encoded.row else steps.entry_of(tx, first)

        return await patiently(partial(self._database.write, write))

    async def once(self, step: str, acting: Acting, work: Callable[[], Awaitable[Any]]) -> Any:
        """For a step inside a tool. An error is not kept, so that the tool's next attempt can try it again."""
        if entry := await self.find(step):
            acting.adopt(entry.changes or ())
            return entry.value
        before = acting.snapshot()
        value = await work()
        return (await self.keep(step, Entry(value=value, changes=acting.changes_since(before) or None))).value

    async def remember(self, name: str, value: Any) -> Any:
        return (await self.recall(name) or await self.keep(note_id(name), Entry(value=value))).value

    async def recall(self, name: str) -> Entry | None:
        return await self.find(note_id(name))

    async def mark(self, group: tuple[str, ...], step: str) -> None:
        await patiently(partial(self._database.write, lambda tx: tables.steps.insert(tx, self.mark_of(group, step))))

    def mark_of(self, group: tuple[str, ...], step: str) -> StepRow:
        return StepRow(self._run, fingerprint(*group) + step, b"{}")

    async def marked(self, group: tuple[str, ...]) -> set[str]:
        prefix = fingerprint(*group)
        read = partial(tables.steps_between.all, run=self._run, first=prefix, last=prefix + "f" * 64)
        return {row.id.removeprefix(prefix) for row in await patiently(partial(self._database.read, read))}


class RunJournal:
    """A run's whole journal in memory. What is added is written behind: by `flush`, or with the run's next effect.

    Each write checks the lease, and raises `Dropped` if another worker has loaded the journal since. One that is `dry`
    takes no lease and writes nothing. It works from any thread.
    """

    def __init__(
        self, core: Core, run: RunRow, entries: dict[str, bytes], events: list[Event], lease: str | None
    ) -> None:
        self.run = run
        self.recorded = events
        """The events that it was loaded with."""
        self.is_dry = lease is None
        self._core = core
        self._entries = entries
        self._lease = lease or ""
        self._lock = threading.Lock()
        self._unwritten: deque[tuple[int, Encoded | Event]] = deque()
        self._large: dict[str, Encoded] = {}
        """The entries whose chunks are not in the store yet."""
        self._added = self._written = self._last_change = 0
        self._is_waiting = steps.WAITING in entries
        self._loop, self._flushing = asyncio.get_running_loop(), asyncio.Lock()

    @classmethod
    async def load(
        cls, core: Core, run: str, dry: bool = False, first: Callable[[Transaction], None] = lambda _: None
    ) -> Self:
        """Raises `Erased`. `first` runs in the transaction that takes the lease, and may refuse it by raising."""
        lease = None if dry else fresh_id()

        def read(tx: Transaction) -> tuple[RunRow, dict[str, bytes], list[Event]]:
            _check_not_erased(tx, run)
            return tables.runs.get(tx, id=run), *steps.read(tx, run)

        def take(tx: Transaction) -> None:
            _check_not_erased(tx, run)
            first(tx)
            steps.take_lease(tx, run, lease or "")

        def load() -> tuple[RunRow, dict[str, bytes], list[Event]]:
            if lease:
                core.database.write(take)
            return core.database.read(read)

        return cls(core, *await patiently(load), lease)

    def has(self, step: str) -> bool:
        return step in self._entries

    async def find(self, step: str) -> Entry | None:
        is_in_chunks = self._entries.get(step, b"").startswith(b'"')
        return await patiently(partial(self.peek, step)) if is_in_chunks else self.peek(step)

    def peek(self, step: str) -> Entry | None:
        """Like `find`. It blocks only to read a large entry that is in the store."""
        if (stored := self._entries.get(step)) is None:
            return None
        if large := self._large.get(step):
            return large.entry()
        if not stored.startswith(b'"'):
            return Entry(**json.loads(stored))
        return self._core.database.read(partial(steps.entry_of, row=StepRow(self.run.id, step, stored)))

    def put(self, step: str, entry: Entry) -> Entry:
        """Returns the entry as it will be read later. Raises `Invalid` for one that cannot be kept."""
        encoded = Encoded.of(self.run.id, step, entry, self._core.settings.max_step_bytes)
        if step not in self._entries:
            if encoded.tree:
                self._large[step] = encoded
            self._entries[step] = encoded.row.entry
            self.add(encoded)
        return encoded.entry()

    def add(self, item: Encoded | Event) -> None:
        with self._lock:
            self._added += 1
            self._unwritten.append((self._added, item))
            if isinstance(item, Event) and item.changes:
                self._last_change = self._added

    @property
    def has_unwritten_changes(self) -> bool:
        """To the run's context."""
        return self._last_change > self._written

    @property
    def added(self) -> int:
        """How many entries and events have been added."""
        return self._added

    def has_written(self, added: int) -> bool:
        return added <= self._written

    async def flush(self) -> None:
        """Makes all that was added so far durable. Those who ask at once share a commit."""
        if (wanted := self._added) <= self._written or self.is_dry:
            return
        async with self._flushing if asyncio.get_running_loop() is self._loop else nullcontext():
            if wanted > self._written:
                write = partial(self._core.database.write, partial(self.write, upto=(upto := self._added)))
                await patiently(write, run=self._core.lane(self.run.agent))
                self.count_as_written(upto)

    async def cargo(self, effect: Event | None = None, on_effect: Callable[[Event], None] = lambda _: None) -> "Cargo":
        """What the gate's transaction for a request is to write as well."""
        if len(self._unwritten) > _MOST_CARRIED:
            await self.flush()
        return Cargo(self, self._added, effect, on_effect)

    async def mark_waiting(self, is_waiting: bool) -> None:
        """Tells the store whether a run that mail started only waits, and so leaves room for its agent's next mail."""

        def write(tx: Transaction) -> None:
            self.write(tx, 0)
            if is_waiting:
                tables.steps.insert(tx, StepRow(self.run.id, steps.WAITING, b"{}"))
            else:
                tables.steps.delete(tx, run=self.run.id, id=steps.WAITING)

        if self.run.envelope_id and is_waiting != self._is_waiting:
            self._is_waiting = is_waiting
            await patiently(partial(self._core.database.write, write), run=self._core.lane(self.run.agent))

    async def start_over(self, opening: Opening) -> None:
        """Replaces the whole journal. This object is of no more use then."""
        entry = Entry(value=opening.model_dump(mode="json"))
        encoded = Encoded.of(self.run.id, steps.OPENING, entry, self._core.settings.max_step_bytes)

        def write(tx: Transaction) -> None:
            self.write(tx, 0)
            steps.forget(tx, self.run.id, fresh_id())
            encoded.put(tx)

        await patiently(partial(self._core.database.write, write))

    def write(self, tx: Transaction, upto: int, effect: Event | None = None) -> None:
        if not steps.holds_lease(tx, self.run.id, self._lease):
            raise Dropped
        items = []
        with self._lock:
            for number, item in self._unwritten:
                if number > upto:
                    break
                items.append(item)
        for item in items:
            if isinstance(item, Encoded):
                item.put(tx)
        steps.append(tx, self.run.id, [each for each in (*items, effect) if isinstance(each, Event)])

    def count_as_written(self, upto: int) -> None:
        with self._lock:
            self._written = max(self._written, upto)
            while self._unwritten and self._unwritten[0][0] <= upto:
                if isinstance(item := self._unwritten.popleft()[1], Encoded):
                    self._large.pop(item.row.id, None)


class Cargo:
    """Goes with a request, so that an effect and the record of all that led to it are one commit."""

    def __init__(
        self, journal: RunJournal, upto: int, effect: Event | None, on_effect: Callable[[Event], None]
    ) -> None:
        """The `effect` is written if the gate allows it, and `on_effect` hears of that."""
        self._journal, self._upto, self._effect, self._on_effect = journal, upto, effect, on_effect
        self._is_loaded = False
        self._made: Event | None = None

    def __call__(self, tx: Transaction, verdict: Verdict) -> None:
        """Last in the gate's transaction. Raises `Dropped`, which undoes that."""
        made = self._effect.model_copy(update={"made": verdict.id}) if self._effect and verdict.allowed else None
        self._journal.write(tx, self._upto, made)
        self._made, self._is_loaded = made, True

    def begin_try(self) -> None:
        self._is_loaded = False

    def delivered(self) -> None:
        """Once the verdict has come back, and so is durable."""
        if self._is_loaded:
            self._journal.count_as_written(self._upto)
            if self._made:
                self._on_effect(self._made)


def _check_not_erased(tx: Transaction, run: str) -> None:
    """A step whose entry was erased must not pass for one that was never taken."""
    if tables.runs.find(tx, id=run, intent=ERASED):
        advice = "Its steps cannot be taken again. If a graph's thread stopped in it, delete that thread."
        raise Erased(f"the run {run} has been erased", advice)
