"""Answers a carried-over run's steps from its old record, as its agent comes to them again.

The engine takes each such step as a new one, whose work is to give the old answer. So it journals them under today's
ids, and the old record is needed only until the agent is back where it was.
"""

import asyncio
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from functools import partial
from itertools import count, takewhile
from typing import Any, cast

from pinfold.app.acting import Steps, ToolUse
from pinfold.app.tools import Tool
from pinfold.migrations.format_1 import history
from pinfold.migrations.format_1.journal import INDEX, Index, nested_id, requests_of, turn_id
from pinfold.model.calls import CallState
from pinfold.model.canonical import fingerprint
from pinfold.model.documents import request_id_of
from pinfold.model.envelope import Message
from pinfold.model.errors import Invalid, NoReply, RunCancelled
from pinfold.model.raised import Raised
from pinfold.model.steps import Entry, deadline_name, note_id
from pinfold.model.times import format_duration
from pinfold.store import tables
from pinfold.swarm.attempts import run_to_end
from pinfold.swarm.in_run import InRun
from pinfold.swarm.live import LiveRun
from pinfold.swarm.patience import patiently
from pinfold.swarm.replies import Awaited
from pinfold.swarm.resuming import Step

_SHARE_OF_TIMEOUT_FOR_ORDER = 0.1
_TICK_SECONDS = 0.02

_Work = Callable[[InRun], Awaitable[Any]]
_Lookup = Callable[[Step], Awaitable[Entry | None]]


def with_old_record(now: InRun) -> InRun:
    """Gives a run that never had format 1 back as it is."""
    if (index := now.live.journal.peek(INDEX)) is None:
        return now
    return _CarriedOver(
        **{each.name: getattr(now, each.name) for each in fields(now)}, old=_OldRecord(now.live, Index(**index.value))
    )


class _Order:
    """Has the steps from a history handed back in their first order, and any other step start after them."""

    def __init__(self, live: LiveRun, due: Iterable[int], bring_about: Callable[[int, bool], bool]) -> None:
        """`bring_about` is for what happens to the agent: a timer of its own fires, or its run is cancelled.

        It is given the number whose turn it is, and whether the agent waits. It says whether that has now happened.
        """
        self.patience = live.core.settings.resume_timeout.total_seconds() * _SHARE_OF_TIMEOUT_FOR_ORDER
        self._live, self._bring_about = live, bring_about
        self._due = deque(due)
        self._passed: set[int] = set()
        self._waiting: dict[int | None, asyncio.Event] = {}
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._go_through())

    async def turn(self, number: int | None) -> None:
        """None waits for the last."""
        if self._due and self._live.is_at_home() and (number is None or number >= self._due[0]):
            self._changed.set()
            await self._waiting.setdefault(number, asyncio.Event()).wait()

    def passed(self, number: int) -> None:
        self._passed.add(number)
        self._live.loop.call_soon_threadsafe(self._changed.set)

    async def _go_through(self) -> None:
        silence, has_let_in = 0.0, False
        while self._due and self._live.outcome is None:
            number = self._due[0]
            has_arrived = bool(self._waiting) or self._live.own_timers.seconds_to_next() is not None
            self._changed.clear()
            if number in self._passed or self._bring_about(number, has_arrived):
                self._due.popleft()
                silence, has_let_in = 0, False
                await asyncio.sleep(0 if number in self._passed else _TICK_SECONDS)
            elif turn := self._waiting.pop(number, None):
                turn.set()
                silence = 0
            elif silence > self.patience and not has_let_in and (others := self._waiting.pop(None, None)):
                others.set()  # One of them may lead to it.
                silence, has_let_in = 0, True
            elif silence > self.patience:  # The code has changed, or is slow. The answer stays there for it.
                self._due.popleft()
            else:
                try:
                    await asyncio.wait_for(self._changed.wait(), _TICK_SECONDS)
                except TimeoutError:
                    silence += _TICK_SECONDS if self._waiting else 0
        for turn in self._waiting.values():
            turn.set()


class _OldRecord:
    def __init__(self, live: LiveRun, index: Index) -> None:
        self._live, self._journal, self._index = live, live.journal, index
        self._lock = threading.Lock()
        self._by_key: defaultdict[str, list[int]] = defaultdict(list)
        self._unused: defaultdict[str, deque[int]] = defaultdict(deque)
        self._handing: dict[str, int] = {}
        """By today's id, the old steps whose answers are on their way to the agent."""
        due, is_after_a_retried_step = [], False
        for number, old in enumerate(index.steps):
            self._by_key[old.key].append(number)
            has_answer = self._journal.has(old.answer)
            # A step that was abandoned because of a failure is wanted again once a retry has set that aside.
            is_collateral = old.is_abandoned and is_after_a_retried_step
            is_after_a_retried_step |= bool(old.ended and not (has_answer or old.is_abandoned))
            if not (is_collateral or self._journal.has(note_id(_used(number)))):
                self._unused[old.key].append(number)
                due += [number] if has_answer else []
        self._order = _Order(live, due, self._bring_about)

    def has(self, step: str) -> bool:
        return self._journal.has(self._turns(step)[-1]) or self._journal.has(nested_id(step))

    def reach(self, step: Step) -> None:
        """Moves the step's old effect to today's id. So it is no longer owed, and is not held as a new one."""
        if step.shown_as:
            for request in requests_of(step.id, self._index.retries):
                self._move(request, step, is_its_own=True)

    def handed(self, step: Step) -> None:
        if (number := self._handing.pop(step.id, None)) is not None:
            self._order.passed(number)

    async def answer(self, step: Step, key: str | None = None) -> Entry | None:
        """None if the step is to be taken."""
        if unused := self._unused.get(key or history.activity_key(step.id)):
            number = unused.popleft()
            old = self._index.steps[number]
            if entry := await self._journal.find(old.answer):
                return await self._in_turn(number, step, entry)
            if old.is_abandoned:  # Its caller is about to give up on it again.
                await self._order.turn(None)
                await asyncio.sleep(self._order.patience)
            self._note(_used(number), True)
        elif entry := await self._from_journal(step):
            return entry
        if not step.encloses and step.shown_as != "trip_guardrail":
            await self._order.turn(None)
        if step.id in self._live.replay.effects and self._live.replay.effects[step.id].parents == (INDEX,):
            raise Invalid(
                f"the recorded step in place of '{step.what}' had not ended before the upgrade, and has no answer",
                "Roll back the code, and retry the run.",
            )
        return await self._outcome_in_store(step)

    async def sleep(self, span: timedelta, step: Step) -> Entry | None:
        key = history.sleep_key(format_duration(span))
        if unused := self._unused.get(key):
            self._note(deadline_name(step.id), (self._index.steps[unused[0]].began + span).isoformat())
        return await self.answer(step, key)

    async def reply(self, steps: Steps, question: str, timeout: timedelta, step: Step) -> Entry | None:
        """The workflow looked for a reply at first, after each wake-up, and at the deadline."""
        keys = (history.activity_key(steps.name("look", question)) for _ in count())
        if looks := [self._by_key[key][-1] for key in takewhile(self._by_key.__contains__, keys)]:
            first, last = self._index.steps[looks[0]], self._index.steps[looks[-1]]
            deadline = first.began + timeout
            self._note(deadline_name(step.id), deadline.isoformat())
            seen = await self._journal.find(last.answer) if self._unused.pop(last.key, None) else None
            entry = seen and _reply_in(seen, timeout if last.ended and last.ended >= deadline else None)
            for number in looks[:-1] if entry else looks:
                self._note(_used(number), True)
                self._order.passed(number)
            if entry:
                return await self._in_turn(looks[-1], step, entry)
        return await self.answer(step)

    async def _in_turn(self, number: int, step: Step, entry: Entry) -> Entry:
        self._handing[step.id] = number
        await self._order.turn(number)
        self._note(_used(number), True)
        if _has_failed(step, entry):
            self._note(_used(step.id), True)
        return entry

    async def _from_journal(self, step: Step) -> Entry | None:
        """For a step of a graph or a crew. To be given its answer is to come to the effects inside it."""
        turns = self._turns(step.id)
        entry = await self._journal.find(turns[-1]) or await self._journal.find(nested_id(step.id))
        if entry is None or self._is_retried(step, entry):
            return None
        for scope in (*turns, step.id, *(fingerprint(step.id, deed) for deed in self._index.deeds)):
            for request in self._index.inside.get(scope, ()):
                self._move(request, step, is_its_own=False)
        return entry

    async def _outcome_in_store(self, step: Step) -> Entry | None:
        """For an effect inside a step that had not ended, or one that ended as its worker died."""
        for request in requests_of(step.id, self._index.retries) if step.shown_as else ():
            if (entry := await self._journal.find(request)) and not self._is_retried(step, entry):
                return entry
        return None

    def _is_retried(self, step: Step, entry: Entry) -> bool:
        """An old failure is given once. If its step runs again after that, a retry has set it aside."""
        if not _has_failed(step, entry):
            return False
        was_given = self._journal.has(note_id(_used(step.id)))
        self._note(_used(step.id), True)
        return was_given

    def _turns(self, step: str) -> list[str]:
        turns = [turn_id(step, 0)]
        while turns[-1] in self._index.interrupted:
            turns.append(turn_id(step, len(turns)))
        return turns

    def _move(self, request: str, step: Step, is_its_own: bool) -> None:
        """Records the old effect anew, as this step's own or as one inside it. An effect's last event counts."""
        replay = self._live.replay
        with self._lock:
            if (old := replay.effects.get(request)) is None:
                return
            replay.debt.reach(request)
            if old.parents != (INDEX,) or (old.is_excused and not is_its_own):
                return
            about = {"what": old.what, "shown_as": old.shown_as, "made": old.made}
            events = []
            if is_its_own and step.is_effect and step.id not in replay.effects:
                events.append(replay.event(step, "effect", **about))
            if not old.is_excused:
                place = Step(request, "", (INDEX,) if is_its_own else (*step.parents, step.id))
                events.append(replay.event(place, "effect", is_excused=is_its_own, **about))
                del replay.effects[request]
            for event in events:
                self._journal.add(event)
                replay.note_effect(event)

    def _bring_about(self, number: int, has_arrived: bool) -> bool:
        old = self._index.steps[number]
        if not self._live.replay.is_over:  # An earlier worker had got part of the way.
            return False
        if old.key == history.OWN_TIMER:
            seconds = cast(Entry, self._journal.peek(old.answer)).value
            has_happened = self._live.own_timers.hurry({seconds: sys.maxsize})
        # With no step on record, as for a graph or a crew, there is no place to come back to.
        elif has_happened := old.key == history.CANCELLATION and (has_arrived or len(self._index.steps) == 1):
            self._live.cancel_now(RunCancelled(cast(Entry, self._journal.peek(old.answer)).value))
        if has_happened:
            self._note(_used(number), True)
        return has_happened

    def _note(self, name: str, value: Any) -> None:
        self._journal.put(note_id(name), Entry(value=value))


@dataclass(frozen=True, kw_only=True)
class _CarriedOver(InRun):
    is_carried_over = True
    old: _OldRecord
    lookup: _Lookup | None = None
    """For the step that is about to be taken, if its id is not enough to find it by."""

    def has_step(self, step: str) -> bool:
        return super().has_step(step) or self.old.has(step)

    async def step(
        self,
        what: str,
        intent: tuple[Any, ...],
        work: Callable[[], Awaitable[Any]],
        *,
        is_model: bool = False,
        is_durable: bool = True,
    ) -> Any:
        key = None
        match intent:
            case ("model", str(speaker), str(conversation), *_):
                key = history.model_key(speaker, conversation)
            case ("guardrail", _, str(step), *_):
                key = history.guardrail_key(step)
        found = replace(self, lookup=partial(self.old.answer, key=key))
        return await InRun.step(found, what, intent, work, is_model=is_model, is_durable=is_durable)

    async def sleep(self, span: timedelta) -> None:
        await InRun.sleep(replace(self, lookup=partial(self.old.sleep, span)), span)

    async def reply_to(self, question: str, timeout: timedelta) -> Message:
        found = replace(self, lookup=partial(self.old.reply, self.steps, question, timeout))
        return await InRun.reply_to(found, question, timeout)

    async def _call_in_place(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]]) -> Any:
        """A history does not say which steps were a sub-agent's. So one that had ended is gone through again."""
        old = self.live.replay.effects.get(request_id_of(use.step))
        find = partial(tables.calls.find, id=old and old.made, state=CallState.DONE, on_retry="resume")
        has_ended = partial(self.live.core.database.read, lambda tx: find(tx) is not None)
        if old is not None and await patiently(has_ended):
            with replace(self.with_caller(stream=False), steps=Steps(use.step), chosen=use.capability).entered():
                await run_to_end(tool.name, body, self.settings)
        return await super()._call_in_place(tool, use, body)

    async def _take(self, step: Step, work: _Work, is_durable: bool = False) -> Any:
        async def answered(inside: InRun) -> Any:
            if (entry := await (self.lookup or self.old.answer)(step)) is None:
                return await work(replace(inside, lookup=None))  # type: ignore[call-arg]
            inside.adopt(entry.changes or ())
            return entry.result()

        self.old.reach(step)
        try:
            return await super()._take(step, answered, is_durable)
        finally:
            self.old.handed(step)


def _used(old: int | str) -> str:
    """The name of the note that an old step's answer has been given."""
    return f"{INDEX} {old}"


def _has_failed(step: Step, entry: Entry) -> bool:
    if entry.raised or not step.shown_as:
        return entry.raised is not None
    return bool(entry.value["status"] != "returned" if step.shown_as == "call_tool" else entry.value.get("denial"))


def _reply_in(look: Entry, waited_in_vain: timedelta | None) -> Entry | None:
    try:
        reply = Awaited(**look.value).settled(waited_in_vain)
    except NoReply as error:
        return Entry(raised=Raised.of(error))
    return Entry(value=reply.model_dump(mode="json")) if reply else None
