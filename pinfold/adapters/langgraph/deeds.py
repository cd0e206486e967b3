"""What the nodes of a thread's unfinished step did in earlier turns.

A node that was interrupted, or cut off by a failure, runs again from its top in a later run. That run's journal and
requests are new, so only these records keep it from paying twice.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from pinfold.adapters.langgraph.endings import BAD_ANSWER, INTERRUPT, kind_of
from pinfold.app.stepping import Stepping
from pinfold.model.base import Frozen
from pinfold.model.calls import CallState, Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Invalid
from pinfold.model.steps import Entry
from pinfold.model.verdict import DenyReason, deny
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.journal import Journal
from pinfold.swarm.patience import patiently

_ID_LENGTH = 64


class Record(Frozen):
    kind: Literal["call", "send", "error", "pause"]
    task: str
    """The same in every turn, also after `update_state`, which gives the task a new id."""
    run: str = ""
    time: float = 0
    what: str = ""
    """The tool, or the recipient."""
    key: str = ""
    """Tells apart the task's calls of one tool."""
    occurrence: int = 0
    call: str | None = None
    """The gate's id for a call that it allowed."""
    outcome: Outcome | None = None
    is_unknown: bool = False
    details: dict[str, Any] = Field(default_factory=dict)

    @property
    def took_effect(self) -> bool:
        return self.is_unknown or (self.outcome is not None and self.outcome.status == "returned")


class Deeds:
    """The records of one turn. Each is filed under its origin: the checkpoint from which the thread's step began."""

    def __init__(self, core: Core, run: str, thread: str) -> None:
        self.origin: str | None = None
        self.earlier: list[Record] = []
        """Of the origin at which this turn began, oldest first."""
        self.untold: list[Record] = []
        """The effects of a step that new input has dropped, if the graph has no messages in which to hear of them."""
        self._core = core
        self._run = run
        self._thread = thread

    async def load(self, now: Stepping, origin: str) -> None:
        found: list[Record] = []
        for mark in await self._index(origin).marked((origin,)):
            run, id = mark[:-_ID_LENGTH], mark[-_ID_LENGTH:]
            if run != self._run and (entry := await Journal(self._core, run).find(id)):
                found.append(Record(**entry.value))
        if found:
            found.sort(key=lambda record: record.time)
            settled = await patiently(lambda: self._core.database.read(lambda tx: _settled(tx, found)))
            # The operator may resolve a call in mid-turn.
            first = await now.remember("earlier deeds", [record.model_dump(mode="json") for record in settled])
            self.origin, self.earlier = origin, [Record(**record) for record in first]

    async def keep(self, origin: str, record: Record, name: str | None) -> None:
        """Durable on return. Of a run's records of one thing under one name, the first stands."""
        id = fingerprint("deed", origin, record.kind, record.task, record.what, record.key, name)
        value = record.model_copy(update={"run": self._run, "time": time.time()}).model_dump(mode="json")
        own, index = Journal(self._core, self._run), self._index(origin)
        await asyncio.shield(asyncio.gather(own.keep(id, Entry(value=value)), index.mark((origin,), self._run + id)))

    async def take_untold(self, step: str, is_same: Callable[[Record], bool]) -> Record | None:
        """Each stands for one call or send of this turn: the first to come, also after a restart."""
        for record in filter(is_same, self.untold):
            name = fingerprint("untold", record.call, record.task, record.key, record.occurrence)
            if await Journal(self._core, self._run).remember(name, step) == step:
                return record
        return None

    def _index(self, origin: str) -> Journal:
        """It holds only ids: the records are in their runs' journals. A copy of a thread has the same checkpoints."""
        return Journal(self._core, fingerprint("checkpoint", self._thread, origin))


def _settled(tx: Transaction, records: list[Record]) -> list[Record]:
    """With each call's outcome as the gate has it now. A tool that ended by asking has yet to act."""
    settled = []
    for record in records:
        if record.call:
            call = tables.calls.get(tx, id=record.call)
            found = {"details": record.details | {"arguments": tables.get_content(tx, call.arguments_digest).value}}
            if call.state is CallState.DONE and call.result_status and call.result_digest:
                outcome = Outcome.reported(call.result_status, tables.get_content(tx, call.result_digest).value)
                if record.details["kind"] != "plain" and kind_of(outcome.value) in (INTERRUPT, BAD_ANSWER):
                    continue
                record = record.model_copy(update={**found, "outcome": outcome})
            elif call.on_retry == "refuse":
                words = f"A call of {call.tool} was cut off, and may or may not have taken effect. Do not try it again."
                outcome = Outcome.of_error(deny(DenyReason.OUTCOME_UNKNOWN, words).error())
                record = record.model_copy(update={**found, "outcome": outcome, "is_unknown": True})
        settled.append(record)
    return settled


class TaskDeeds:
    """One task's share of them."""

    def __init__(self, deeds: Deeds, origin: str, task: str, pauses_as: str, has_call_ids: bool) -> None:
        """A tool node's calls have ids. Each stands for itself, whichever of the node's tasks makes it."""
        self.task = pauses_as
        self._deeds = deeds
        self._origin = origin
        self._calls_as = task
        self._has_call_ids = has_call_ids
        earlier = deeds.earlier if origin == deeds.origin else []
        self._earlier = [record for record in earlier if record.task == task and record.kind != "pause"]
        self.pauses = [record for record in earlier if record.task == pauses_as and record.kind == "pause"]
        self._met: Counter[tuple[str, str]] = Counter()
        self._occurrences: dict[str, int] = {}
        """By step, since a call that waited for an approval comes by again."""
        self._earlier_answers = {key: each for pause in self.pauses for key, each in pause.details["answers"].items()}
        self.answers: dict[str, Any] = {}
        """Those of its models in this try."""

    def begin_try(self) -> None:
        self._met.clear()
        self._occurrences.clear()
        self.answers = {}

    def meet(self, kind: Literal["call", "send"], what: str, key: str, step: str, repeatable: bool) -> Record:
        """The earlier record that stands for this call, or else a new one, which has no outcome."""
        self._met[what, key] += step not in self._occurrences
        occurrence = self._occurrences.setdefault(step, self._met[what, key])
        new = Record(kind=kind, task=self._calls_as, what=what, key=key, occurrence=occurrence)
        alike = [each for each in self._earlier if (each.kind, each.what) == (kind, what) and each.outcome]
        same = [each for each in alike if (each.key, each.occurrence) == (key, new.occurrence)]
        if done := next((each for each in same if each.took_effect), None):
            return done
        awaited = not repeatable and any(
            each.took_effect and each.occurrence > self._met[what, each.key]
            for each in alike
            if each.key == key or not self._has_call_ids
        )
        # A call that failed is made anew, unless the node went on from that failure, to a question or another call.
        if same and (awaited or any(pause.run == same[-1].run for pause in self.pauses)):
            return same[-1]
        if awaited:
            raise Invalid(
                f"a node that was resumed {'calls' if kind == 'call' else 'sends to'} {what}, "
                "and not with what it gave in an earlier turn",
                "Make such values (an id, the time) in an earlier node, or declare the tool idempotent.",
            )
        return new

    def has_untold(self, what: str) -> bool:
        return any(each.what == what for each in self._deeds.untold)

    async def meet_untold(self, new: Record, step: str, arguments: Any = None) -> Outcome | None:
        """The outcome that the same call or send had in a dropped step. It is recorded again, as this task's."""

        def is_same(record: Record) -> bool:
            same = record.details.get("arguments") == arguments if new.kind == "call" else record.key == new.key
            return same and (record.kind, record.what) == (new.kind, new.what)

        if (found := await self._deeds.take_untold(step, is_same)) is None:
            return None
        await self.keep(new, step, call=found.call, outcome=found.outcome)
        return found.outcome

    def answer_to(self, question: str) -> tuple[str, Any]:
        """The key for this call of a model, and the answer that it got in an earlier turn, if any."""
        self._met["", question] += 1
        key = fingerprint(question, self._met["", question])
        return key, self._earlier_answers.get(key)

    def error_of(self, tool: str, key: str) -> Any:
        same = (each for each in reversed(self._earlier) if (each.kind, each.what, each.key) == ("error", tool, key))
        return next((each.details["raised"] for each in same), None)

    async def keep_error(self, tool: str, key: str, raised: Any) -> None:
        record = Record(kind="error", task=self._calls_as, what=tool, key=key, details={"raised": raised})
        await self.keep(record, fingerprint(raised))

    async def keep_pause(self, details: dict[str, Any]) -> None:
        await self.keep(Record(kind="pause", task=self.task, details=details))

    async def keep(self, record: Record, name: str | None = None, **changes: Any) -> None:
        await self._deeds.keep(self._origin, record.model_copy(update=changes), name)
