"""How each step of a run ended. The first entry under an id stands, whoever else tries the same step."""

import json
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from pinfold.app.acting import Acting
from pinfold.model.canonical import fingerprint
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid, LimitExceeded, RunCancelled
from pinfold.model.runs import RunStatus
from pinfold.model.steps import Entry
from pinfold.store import chunks, tables
from pinfold.store.records import StepRow
from pinfold.store.steps import entry_of
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.patience import patiently

A = TypeVar("A", bound=Acting)
# A node often returns all that it was given. In chunks, what such entries have in common is stored once.
_IN_CHUNKS_BYTES = 4096


class Journal:
    """Its methods wait for as long as the store is down, and what they write is durable on return."""

    def __init__(self, core: Core, run: str) -> None:
        self._database = core.database
        self._limit = core.settings.max_step_bytes
        self._run = run

    async def find(self, step: str) -> Entry | None:
        return (await self.find_all([step])).get(step)

    async def find_all(self, steps: Iterable[str]) -> dict[str, Entry]:
        wanted = set(steps)

        def read(tx: Transaction) -> dict[str, Entry]:
            rows = (tables.steps.find(tx, run=self._run, id=step) for step in wanted)
            found = {row.id: entry_of(tx, row) for row in rows if row}
            if len(found) < len(wanted):
                self._check_not_erased(tx)
            return found

        return await patiently(partial(self._database.read, read))

    async def keep(self, step: str, entry: Entry) -> Entry:
        """Returns the entry that stands, as it will be read later. Raises `Invalid` for one that cannot be kept."""
        if entry.failure:
            now = await patiently(partial(self._database.read, lambda tx: tx.now))
            entry = entry.model_copy(update={"failed_at": now})
        try:
            others = entry.model_dump(mode="json", exclude={"value"}, exclude_none=True)
            data = json.dumps({"value": entry.value, **others}).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise Invalid(f"the result of a step cannot be written as JSON: {error}") from None
        if len(data) > self._limit:
            raise LimitExceeded.of(f"the result of a step has {len(data):,} bytes", "max_step_bytes", self._limit)

        tree = chunks.Tree.of(data, self._run) if len(data) >= _IN_CHUNKS_BYTES else None
        row = StepRow(self._run, step, json.dumps(tree.root).encode() if tree else data)

        def write(tx: Transaction) -> Entry:
            self._check_not_erased(tx)
            if tree:
                tree.put(tx, self._run)
            tables.steps.insert(tx, row)
            first = tables.steps.get(tx, run=self._run, id=step)
            return Entry(**json.loads(data)) if first == row else entry_of(tx, first)

        return await patiently(partial(self._database.write, write))

    async def once(self, step: str, acting: A, work: Callable[[A], Awaitable[Any]]) -> Any:
        """For a step inside another. An error is not kept, so that the one around it can try it again."""
        if (entry := await self.find(step)) is None:
            before = (inside := acting.with_own_context()).snapshot()
            try:
                value = await work(inside)
            except Exception:
                acting.adopt(inside.changes_since(before))
                raise
            entry = await self.keep(step, Entry(value=value, changes=inside.changes_since(before) or None))
        acting.adopt(entry.changes or ())
        return entry.value

    async def remember(self, name: str, value: Any) -> Any:
        return (await self.recall(name) or await self.keep(fingerprint("remember", name), Entry(value=value))).value

    async def recall(self, name: str) -> Entry | None:
        return await self.find(fingerprint("remember", name))

    async def mark(self, group: tuple[str, ...], step: str) -> None:
        row = StepRow(self._run, fingerprint(*group) + step, b"{}")
        await patiently(partial(self._database.write, lambda tx: tables.steps.insert(tx, row)))

    async def marked(self, group: tuple[str, ...]) -> set[str]:
        prefix = fingerprint(*group)
        read = partial(tables.steps_between.all, run=self._run, first=prefix, last=prefix + "f" * 64)
        return {row.id.removeprefix(prefix) for row in await patiently(partial(self._database.read, read))}

    async def cancellation(self) -> RunCancelled | None:
        run = await patiently(partial(self._database.read, partial(tables.runs.get, id=self._run)))
        return RunCancelled("the run was cancelled") if run.status is RunStatus.CANCELLED else None

    def _check_not_erased(self, tx: Transaction) -> None:
        """A step whose entry was erased must not pass for one that was never taken."""
        if tables.runs.find(tx, id=self._run, intent=ERASED):
            advice = "Its steps cannot be taken again. If a graph's thread stopped in it, delete that thread."
            raise Erased(f"the run {self._run} has been erased", advice)
