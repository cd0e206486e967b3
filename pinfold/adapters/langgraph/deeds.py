"""What the nodes of a thread's unfinished step did in earlier turns.

A node that was interrupted, or cut off by a failure, runs again from its top in a later run. That run's journal and
requests are new, so these records answer its calls, and tell the resuming rule which effects the node owes.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pydantic import Field

from pinfold.adapters.langgraph.deploys import Matches
from pinfold.adapters.langgraph.endings import BAD_ANSWER, INTERRUPT, kind_of
from pinfold.adapters.langgraph.tries import too_soon
from pinfold.app.stepping import Stepping
from pinfold.model.base import Frozen
from pinfold.model.calls import CallState, Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.raised import Raised
from pinfold.model.steps import Entry, ShownAs, word_name
from pinfold.model.verdict import DenyReason, deny
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.in_run import InRun
from pinfold.swarm.journal import Journal
from pinfold.swarm.patience import patiently
from pinfold.swarm.resuming import Visit

_ID_LENGTH = 64


class Record(Frozen):
    kind: Literal["call", "send", "error", "pause", "value"]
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
    within: str | None = None
    """The `id` of the call whose tool made it, or "" for the task's own. A record of format 1 does not say."""
    after: tuple[str, ...] = ()
    """The `id` of each failure from which the task went on to it."""
    via: dict[str, str] = Field(default_factory=dict)
    """For each task around its own: the graph or `@task` of that one in which it was made."""
    details: dict[str, Any] = Field(default_factory=dict)

    @property
    def id(self) -> str:
        return fingerprint(self.kind, self.task, self.within, self.what, self.key, self.occurrence)

    @property
    def is_effect(self) -> bool:
        """Whether a task that runs again must come to it."""
        return self.took_effect and bool(self.details.get("is_effect", not self.details.get("repeatable")))

    def stands_for(self, new: "Record") -> bool:
        return (
            (self.kind, self.what, self.key, self.occurrence) == (new.kind, new.what, new.key, new.occurrence)
            and self.within in (None, new.within)
            and self.details.get("given") in (None, new.details.get("given"))
        )

    @property
    def took_effect(self) -> bool:
        return self.is_unknown or (self.outcome is not None and self.outcome.status == "returned")


class Deeds:
    """The records of one turn. Each is filed under its origin: the checkpoint from which the thread's step began."""

    def __init__(self, now: InRun) -> None:
        self.origin: str | None = None
        self.earlier: list[Record] = []
        """Of the origin at which this turn began, oldest first."""
        self.untold: list[Record] = []
        """The effects of a step that new input has dropped, if the graph has no messages in which to hear of them."""
        self._now, self._core = now, now.live.core
        self._run, self._thread = str(now.caller.run), str(now.caller.session)

    async def load(self, origin: str) -> None:
        found: list[Record] = []
        for mark in await self._index(origin).marked((origin,)):
            run, id = mark[:-_ID_LENGTH], mark[-_ID_LENGTH:]
            if run != self._run and (entry := await Journal(self._core, run).find(id)):
                found.append(Record(**entry.value))
        if found:
            found.sort(key=lambda record: record.time)
            settled = await patiently(lambda: self._core.database.read(lambda tx: _settled(tx, found)))
            # The operator may resolve a call in mid-turn.
            first = await self._now.remember("earlier deeds", [record.model_dump(mode="json") for record in settled])
            self.origin, self.earlier = origin, [Record(**record) for record in first]

    async def keep(self, origin: str, record: Record, name: str | None) -> None:
        """Durable on return. Of a run's records of one thing under one name, the first stands."""
        if self._now.live.journal.is_dry:
            return
        id = fingerprint("deed", origin, record.kind, record.task, record.what, record.key, name)
        value = record.model_copy(update={"run": self._run, "time": time.time()}).model_dump(mode="json")
        mark = self._index(origin).mark_of((origin,), self._run + id)
        await asyncio.shield(Journal(self._core, self._run).keep(id, Entry(value=value), mark))

    async def take_untold(self, step: str, is_same: Callable[[Record], bool]) -> Record | None:
        """Each stands for one call or send of this turn: the first to come, also after a restart."""
        for record in filter(is_same, self.untold):
            name = fingerprint("untold", record.call, record.task, record.key, record.occurrence)
            if await self._now.remember(name, step) == step:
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


class EarlierTurns(Visit):
    """The effects that a task made in earlier turns."""


class TaskDeeds:
    """One task's share of the records."""

    def __init__(
        self,
        deeds: Deeds,
        origin: str,
        calls_as: str,
        task: str,
        call_ids: list[str | None] | None,
        via: dict[str, str],
    ) -> None:
        """A tool node has `call_ids`. Each call stands for itself, whichever of the node's tasks makes it."""
        self.task, self.via = task, via
        self.visit = EarlierTurns()
        self._deeds = deeds
        self._origin = origin
        self._calls_as = calls_as
        self._call_ids = call_ids
        earlier = deeds.earlier if origin == deeds.origin else []
        self._earlier = [record for record in earlier if record.task == calls_as and record.kind != "pause"]
        self._inner: defaultdict[str, list[Record]] = defaultdict(list)
        for record in (each for each in earlier if task in each.via and each.is_effect):
            self._inner[record.via[task]].append(record)
        self.pauses = [record for record in earlier if record.task == task and record.kind == "pause"]
        self._earlier_answers = {key: each for pause in self.pauses for key, each in pause.details["answers"].items()}
        self._stand_ins: list[Record] = []
        """Those that answer a changed call or send, on the operator's word."""
        self.begin_try()

    def begin_try(self) -> None:
        self.answers: dict[str, Any] = {}
        """What this try got from its models, and the errors of its `once`."""
        self._met: Counter[tuple[str | None, ...]] = Counter()
        self._reached: set[str] = set()
        self._failed: dict[str, Record] = {}
        self._matches: defaultdict[str, Matches] = defaultdict(Matches)

    def owe(self, now: Stepping) -> None:
        """A graph or `@task` that LangGraph resumes may skip its finished part, so coming to it settles its effects."""
        own = (each for each in self._earlier if each.is_effect and each.within == "" and self._is_own(each))
        for record in sorted([*own, *(each for some in self._inner.values() for each in some)], key=lambda it: it.time):
            if (word := now.noted(word_name(record.id))) == "":
                continue
            self._stand_ins += [record] if word else []
            shown_as: ShownAs = "call_tool" if record.kind == "call" else "send"
            made = record.call or (record.outcome.value["id"] if record.outcome else None)
            self.visit.owe(
                record.id, f"{now.caller.agent} {record.details.get('verb', 'calls')} {record.what}", made, shown_as
            )

    def come_to(self, inner: str) -> None:
        for record in self._inner.get(inner, ()):
            self.visit.reach(record.id)

    def come_to_graph(self, name: str | None) -> str:
        """Returns what it is known as."""
        self.come_to(known_as := f"graph {self._count('graph', name)} {name}")
        return known_as

    def meet(
        self, kind: Literal["call", "send"], what: str, key: str, within: str, details: dict[str, Any]
    ) -> tuple[Record, Outcome | None]:
        """A record for this call or send, and the outcome from an earlier turn that stands for it, if any.

        Raises `Invalid` for a new effect that comes too soon, where the run cannot hold it: inside a tool.
        """
        after = [id for id, failed in self._failed.items() if self._may_follow(failed, key) and failed.within == within]
        place = {
            "task": self._calls_as,
            "within": within,
            "occurrence": self._count(within, what, key),
            "via": self.via,
        }
        new = Record(kind=kind, what=what, key=key, after=after, details={**details, "by": self.task}, **place)
        same = [each for each in self._earlier if each.outcome and each.stands_for(new)]
        stand_ins = (each for each in self._stand_ins if each.kind == kind and each.id not in self._reached)
        is_changed = not (same or within) and details.get("is_effect", True)
        if done := next((each for each in (stand_ins if is_changed else same) if each.took_effect), None):
            self._reached.add(done.id)
            self.visit.reach(done.id)
            return new, done.outcome
        ahead = [each for each in self._earlier if each.is_effect and each.id not in self._reached]
        unplaced = [each for each in ahead if each.within is None and each.what == what and self._may_follow(each, key)]
        # A call that failed is made anew, unless the node went on from that failure, to a question or an effect.
        if same:
            has_asked = any(pause.run == same[-1].run for pause in self.pauses)
            went_on = has_asked or unplaced or any(new.id in each.after for each in ahead)
            return new, same[-1].outcome if went_on else None
        skipped = [*unplaced, *(each for each in ahead if within and each.within == within)]
        if skipped and details.get("is_effect", True):
            raise too_soon(details.get("verb", "calls"), what, skipped[0].what)
        return new, None

    def end(self, record: Record, took_effect: bool) -> None:
        if not took_effect:
            self._failed[record.id] = record
        elif record.details.get("is_effect", True):
            for id in record.after:
                self._failed.pop(id, None)

    async def once(self, intent: str, take: Callable[[], Awaitable[Any]]) -> Any:
        """The value that `pinfold.once` gave here in an earlier turn. Its error stands if the node then asked."""
        key = fingerprint(self.task, intent, self._count("once", intent))
        if found := next((each for each in self._earlier if (each.kind, each.key) == ("value", key)), None):
            return found.details["value"]
        if raised := self._earlier_answers.get(key):
            raise Raised(**raised).error()
        try:
            value = await take()
        except Exception as error:
            self.answers[key] = Raised.of(error).model_dump(mode="json")
            raise
        await self.keep(Record(kind="value", task=self._calls_as, key=key, details={"value": value}))
        return value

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

    def answer_to(self, conversation: str, question: str) -> tuple[str, Any]:
        """The key for this call of a model, and the answer that it got in an earlier turn, if any."""
        own = fingerprint(question, self._count("model", question))
        key = self._matches[conversation].match(own, self._earlier_answers.get(conversation, []))
        return key, self._earlier_answers.get(key)

    def note_answer(self, conversation: str, key: str, answer: Any) -> None:
        self.answers[key] = answer
        self.answers.setdefault(conversation, []).append(key)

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

    def _count(self, *what: str | None) -> int:
        self._met[what] += 1
        return self._met[what]

    def _is_own(self, record: Record) -> bool:
        """A tool node's other tasks may have finished, and then do not run again."""
        if self._call_ids is not None and record.details.get("id") and record.details.get("twin") is None:
            return record.details["id"] in self._call_ids
        return bool(record.details["by"] == self.task)

    def _may_follow(self, record: Record, key: str) -> bool:
        """A tool node's calls run at once, so one follows another only where middleware tries the same call again."""
        return self._call_ids is None or record.key == key
