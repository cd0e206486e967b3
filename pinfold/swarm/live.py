"""A run whose agent is running on this worker. It is only a cache: any worker can start it again from the journal.

The agent starts new steps only while an activity of its workflow attends it. That activity leaves when the agent has
ended, when all it does is wait, or when there is news for Temporal's history.
"""

import asyncio
import contextvars
import logging
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, cast

from pinfold.app.acting import Acting
from pinfold.app.adapter import Finished
from pinfold.app.branches import follow_tasks
from pinfold.app.threads import adopt_default_threads, awaiting_loop
from pinfold.model.base import Frozen
from pinfold.model.errors import RunCancelled
from pinfold.model.receipt import Stub
from pinfold.model.steps import Entry, Event, Taken
from pinfold.store import search
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.journal import Dropped, RunJournal
from pinfold.swarm.own_timers import OwnTimers
from pinfold.swarm.patience import patiently
from pinfold.swarm.resuming import CANCEL, Replay, Step

MOST_SHOWN_AT_ONCE = 200
# A run that resumes in a new workflow shows this many of its earlier steps again.
_MOST_SHOWN_AGAIN = 2000
_MOST_DOING = 30
# News waits for more for this long. It goes sooner if a step takes a while, since that is when people look.
# A round through Temporal costs more than a step, so while a run keeps working its news comes less and less often.
_NEWS_SECONDS, _QUIET_SECONDS = 10.0, 1.0
_LOOK_SECONDS = 0.1
# Code that has just been handed a step is usually this close to its next.
_REST_SECONDS = 0.02
_FLUSH_SECONDS = 0.05
_SHARE_FOR_ERRORS = 0.1
_LEAST_OWN_TIMER = timedelta(seconds=1)

WHILE_A_PERSON_DECIDES: contextvars.ContextVar[Callable[[], AbstractContextManager[None]]] = contextvars.ContextVar(
    "pinfold_person_decides", default=nullcontext
)
"""Entered around each such wait, for a framework whose time limits must leave it out."""


@dataclass(eq=False)
class Wait:
    """Something that the workflow waits for, so that no worker has to."""

    what: str
    look: Callable[[Transaction, bool], Entry | None]
    """Gives how it ended, if it has. It is told whether the deadline has passed."""
    deadline: datetime | None = None


class Waiting(Frozen):
    """The agent does nothing but wait. The workflow is to come back after a wake-up, or after `span`."""

    span: timedelta | None = None
    until: datetime | None = None
    """The end of `span`, by the gate's clock."""


class News(Frozen):
    taken: tuple[Taken, ...] = ()
    doing: tuple[str, ...] = ()
    waiting: Waiting | None = None


class LiveRun:
    def __init__(self, core: Core, journal: RunJournal, on_news: Callable[[], None] = lambda: None) -> None:
        """`on_news` is called when the agent has moved on, and no activity is there to hear of it."""
        self.core, self.journal, self.loop = core, journal, asyncio.get_running_loop()
        self.replay: Replay
        self.outcome: Finished | BaseException | None = None
        self.cancellation: RunCancelled | None = None
        self.own_timers = OwnTimers()
        self.unshown: deque[tuple[Event, dict[str, Stub] | None]] = deque(
            (event, None) for event in sorted(journal.recorded, key=lambda each: each.position) if _is_shown(event)
        )
        """The ends of steps that Temporal's history may not have yet, with their receipts if those are at hand."""
        while len(self.unshown) > _MOST_SHOWN_AGAIN:
            self.unshown.popleft()
        self._on_news = on_news
        self._body: asyncio.Task[None] | None = None
        self._tasks: Counter[asyncio.Task[Any]] = Counter()
        """Those that are in a step."""
        self._running: dict[Step, None] = {}
        self._stalled: Counter[str] = Counter()
        """The steps around each wait, and around each step that may not start yet."""
        self._unstarted: dict[Step, None] = {}
        self._waits: dict[Wait, asyncio.Future[Entry]] = {}
        self._now: datetime | None = None
        self._attendee: object | None = None
        self._attended, self._changed = asyncio.Event(), asyncio.Event()
        self._has_begun = self._is_look_due = self._is_cancel_due = self._is_leaving = False
        self._is_expected = True
        """The workflow is going to send an activity without being asked."""
        self._last_step, self._told = time.monotonic(), tuple[str, ...]()
        self._flush: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._to_flush, self._news_gap = 0, _QUIET_SECONDS

    def start(self, body: Callable[[], Awaitable[Finished]]) -> None:
        """The body calls `begin_replay` before its first step."""

        async def run() -> None:
            try:
                self.end(await body())
            except BaseException as error:
                self.end(
                    self.cancellation if isinstance(error, asyncio.CancelledError) and self.cancellation else error
                )

        adopt_default_threads()
        follow_tasks(self.loop)
        logging.getLogger("asyncio").addFilter(_is_no_drop)
        # A context of its own, since the agent outlives the activity that starts it.
        self._body = asyncio.create_task(run(), context=contextvars.Context())

    def begin_replay(self, root: Acting, position: int) -> None:
        """`root` has the run's context as it began. A run that is cancelled before its first step does not begin."""
        if self.cancellation and not self.journal.recorded:
            raise self.cancellation
        self.replay = Replay(
            self.journal, root, position, self.own_timers, self._is_working, self._cancel_body, self.end
        )
        self._has_begun = True
        self.replay.catch_up()

    def now(self) -> datetime:
        """By the gate's clock, or by the workflow's timers if they are ahead."""
        return max(filter(None, (self._now, self.core.database.local_time())))

    def end(self, outcome: Finished | BaseException) -> None:
        """The first outcome stands. Whatever still runs is unwound. It works from any thread."""
        if self.outcome is None:
            # A cancelled run that cannot be brought back to where it was has nothing to clean up.
            self.outcome = self.cancellation if self._is_cancel_due and isinstance(outcome, Exception) else outcome
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self._unwind)

    def check(self) -> None:
        if self.outcome is not None:
            raise Dropped

    def cancel(self, error: RunCancelled) -> None:
        """The agent's task is cancelled once it is back where it was, so that it can take steps to clean up."""
        if self.cancellation is None:
            self.cancellation = error
            self._is_cancel_due = all(event.kind != "cancel" for event in self.journal.recorded)

    def cancel_now(self, error: RunCancelled) -> None:
        """For a caller who knows that the agent is back where it was."""
        self.cancellation, self._is_cancel_due = self.cancellation or error, False
        self.replay.record(Step(CANCEL, ""), "cancel")
        self._cancel_body()

    def leave(self) -> None:
        """The worker is stopping. No step starts any more, and the activity leaves once none is running."""
        self._is_leaving = True
        self._attended.clear()
        self._changed.set()

    async def attend(self, shown: int, now: datetime | None = None) -> News:
        """Lets the agent run until there is something to tell. `now` is where the workflow's timer has got to."""
        self._attendee = me = object()
        self._now = max(filter(None, (self._now, now)), default=None)
        self._is_look_due, self._is_expected, began = True, True, time.monotonic()
        while self.unshown and self.unshown[0][0].position <= shown:
            self.unshown.popleft()
        self._changed.set()
        self._deliver_cancellation()
        if not self._is_leaving:
            self._attended.set()
        try:
            waiting = await self._until_news(me, began)
        finally:
            if self._attendee is me:
                self._attendee = None
                self._attended.clear()
        self._is_expected = waiting is None
        events = list(islice(self.unshown, MOST_SHOWN_AT_ONCE))
        self._told = self._doing()
        if self.outcome is None:  # What the workflow has been told must not be lost.
            await self.flush()
        return News(taken=await self._taken(events), doing=self._told, waiting=waiting)

    async def rehearse(self) -> str | None:
        """For a dry journal: runs the agent until it would take a step, and ends it unless it has ended by itself.

        Returns why it cannot be told whether the agent comes to its recorded effects, if that is so.
        """
        timeout, silence, seen = self.core.settings.resume_timeout.total_seconds(), 0.0, None
        try:
            while self.outcome is None:
                await asyncio.sleep(_REST_SECONDS)
                owed = self.replay.debt.first() if self._has_begun else None
                # Where nothing is owed, only an error can still stop the run, so slow code is not waited for long.
                if self._has_begun and not owed and (self._unstarted or silence > timeout * _SHARE_FOR_ERRORS):
                    return None
                if silence > 2 * timeout:
                    due = f"it came again to '{owed.what}'" if owed else "it began"
                    if step := next(iter(self._unstarted), None):
                        return f"it would take the new step '{step.what}' before {due}"
                    return f"its code did nothing for {silence:.0f}s before {due}"
                state = owed, self._last_step
                silence, seen = silence + _REST_SECONDS if state == seen else 0, state
            return None
        finally:
            self.end(Dropped())
            if self._body:  # Its `finally` blocks may need the app's resources.
                await asyncio.wait([self._body], timeout=timeout)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Around all that a task does for one step, so that the run's end reaches it."""
        self.check()
        task = asyncio.current_task()
        assert task is not None
        self._tasks[task] += 1
        try:
            yield
        finally:
            self._last_step = time.monotonic()
            _count_down(self._tasks, [task])
            if self._waits or self._is_leaving:
                self._notify()

    async def until_attended(self, step: Step) -> None:
        if not self._attended.is_set() and self._is_on_thread():
            await self._at_home(self.until_attended(step))
            return
        # Other blocking code cannot wait for this, since it may keep the worker's loop from ever bringing an activity.
        while not self._attended.is_set() and (self.is_at_home() or self.journal.is_dry):
            self._call_workflow()
            self._unstarted[step] = None
            try:
                with self.stalling(step.parents):
                    await (self._attended.wait() if self.is_at_home() else asyncio.Future())
            finally:
                del self._unstarted[step]
        self.check()

    @contextmanager
    def running(self, step: Step) -> Iterator[None]:
        self._running[step], self._last_step = None, time.monotonic()
        try:
            yield
        finally:
            del self._running[step]

    def show(self, end: Event | None, step: Step) -> None:
        if end and _is_shown(end):
            self.unshown.append((end, step.receipts))
            if len(self.unshown) == MOST_SHOWN_AT_ONCE:
                self._notify()

    async def wait(self, wait: Wait, inside: tuple[str, ...]) -> Any:
        """Gives the wait's value, or raises its error. `inside` are the steps that do nothing else meanwhile."""
        if self._is_on_thread():
            return await self._at_home(self.wait(wait, inside))
        if not self.is_at_home():
            return (await self._wait_elsewhere(wait)).result()
        self._waits[wait] = ending = self.loop.create_future()
        self._is_look_due = True
        self._call_workflow()
        try:
            with self.stalling(inside):
                return (await ending).result()
        finally:
            self._waits.pop(wait, None)

    def is_at_home(self) -> bool:
        return asyncio.get_running_loop() is self.loop

    async def flush(self) -> None:
        """Ends the live run if another worker has taken it over."""
        try:
            await self.journal.flush()
        except Dropped as dropped:
            self.end(dropped)
            raise

    def flush_soon(self) -> None:
        """Unless an effect follows at once, whose commit then does for both."""

        async def flush() -> None:
            with suppress(Dropped):
                await self.flush()

        def begin() -> None:
            self._flush = None if self.journal.has_written(self._to_flush) else asyncio.create_task(flush())

        self._to_flush = self.journal.added
        if not isinstance(self._flush, asyncio.TimerHandle) and self.is_at_home():
            self._flush = self.loop.call_later(_FLUSH_SECONDS, begin, context=contextvars.Context())

    async def _until_news(self, me: object, began: float) -> Waiting | None:
        rested_since = looked_at = None
        while self.outcome is None and self._attendee is me and len(self.unshown) < MOST_SHOWN_AT_ONCE:
            self._changed.clear()
            self._deliver_cancellation()
            now = time.monotonic()
            if self._waits and (self._is_look_due or (now - (looked_at or now) > _LOOK_SECONDS and self._is_working())):
                await self._look()
                rested_since, looked_at = None, time.monotonic()
                continue
            if self._is_leaving and not self._is_working():
                break
            is_resting = bool(self._waits) and not (self._is_working() or self.replay.has_waiters)
            rested_since = max(rested_since or now, self._last_step) if is_resting else None
            if rested_since and now - rested_since >= _REST_SECONDS:
                self._news_gap = _QUIET_SECONDS
                return self._waiting()
            is_quiet = now - self._last_step > _QUIET_SECONDS
            is_due = now - began > (self._news_gap if is_quiet else _NEWS_SECONDS)
            if is_due and not self._is_leaving and (self.unshown or self._doing() != self._told):
                self._news_gap = min(2 * self._news_gap, _NEWS_SECONDS)
                break
            is_watchful = self._waits or self._is_cancel_due or self._is_leaving
            # Thousands of runs may sit in slow calls, so the longer one has had no news, the less often this looks.
            pause = min(max(now - began, _QUIET_SECONDS), _NEWS_SECONDS) / 2
            with suppress(TimeoutError):
                async with asyncio.timeout(_REST_SECONDS if is_resting else _LOOK_SECONDS if is_watchful else pause):
                    await self._changed.wait()
        return None

    async def _look(self) -> None:
        self._is_look_due, waits = False, list(self._waits)
        for wait, entry in zip(waits, await self._endings(waits), strict=True):
            if entry and wait in self._waits and not self._waits[wait].done():
                self._waits.pop(wait).set_result(entry)
                self._last_step = time.monotonic()
        await asyncio.sleep(0)

    async def _endings(self, waits: list[Wait]) -> list[Entry | None]:
        now = self.now()

        def read(tx: Transaction) -> list[Entry | None]:
            return [wait.look(tx, wait.deadline is not None and wait.deadline <= now) for wait in waits]

        return await patiently(partial(self.core.database.read, read))

    def _is_on_thread(self) -> bool:
        """As in a `def` that calls `asyncio.run`. The worker's loop awaits that, and so is free to wait for it."""
        return not self.is_at_home() and awaiting_loop() is self.loop

    async def _at_home(self, work: Coroutine[Any, Any, Any]) -> Any:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))

    async def _wait_elsewhere(self, wait: Wait) -> Entry:
        """On a loop of its own, the code may be blocking the worker's. So the run is let go until the wait ends."""
        if entry := (await self._endings([wait]))[0]:
            return entry
        self.end(Suspended(self._until([wait.deadline]), wait.what))
        raise Dropped

    def _waiting(self) -> Waiting:
        deadlines = [wait.deadline for wait in self._waits]
        if (seconds := self.own_timers.seconds_to_next()) is not None:
            deadlines.append(self.now() + max(timedelta(seconds=seconds), _LEAST_OWN_TIMER))
        return self._until(deadlines)

    def _until(self, deadlines: list[datetime | None]) -> Waiting:
        if (until := min(filter(None, deadlines), default=None)) is None:
            return Waiting()
        return Waiting(span=max(until - self.now(), timedelta(milliseconds=1)), until=until)

    def _is_working(self) -> bool:
        return any(step.id not in self._stalled for step in list(self._running))

    def _doing(self) -> tuple[str, ...]:
        working = (step.what for step in list(self._running) if step.what and step.id not in self._stalled)
        return tuple(islice(dict.fromkeys([*working, *(wait.what for wait in self._waits)]), _MOST_DOING))

    async def _taken(self, events: list[tuple[Event, dict[str, Stub] | None]]) -> tuple[Taken, ...]:
        def read(tx: Transaction) -> dict[str, Stub]:
            found = ((id, search.by_id(tx, id)) for id in missing)
            return {id: Stub(id=id, **receipt.model_dump(include=_STUB)) for id, receipt in found if receipt}

        missing = [id for event, receipts in events if receipts is None for id in event.receipts]
        stored = await patiently(partial(self.core.database.read, read)) if missing else {}
        return tuple(
            Taken(
                position=event.position,
                shown_as=event.shown_as or "step",
                what=event.what,
                verdict=event.verdict,
                receipts=tuple(filter(None, map((receipts or stored).get, event.receipts))),
            )
            for event, receipts in events
        )

    @contextmanager
    def stalling(self, steps: tuple[str, ...]) -> Iterator[None]:
        """While these steps do nothing but wait for one inside them."""
        self._stalled.update(steps)
        if self._waits or self._is_leaving:
            self._notify()
        try:
            yield
        finally:
            _count_down(self._stalled, steps)

    def _deliver_cancellation(self) -> None:
        if not (self._is_cancel_due and self._has_begun):
            return
        is_stuck = time.monotonic() - self._last_step > self.core.settings.resume_timeout.total_seconds()
        if self.replay.is_over or self._waits or self.replay.is_holding or is_stuck:
            self.cancel_now(cast(RunCancelled, self.cancellation))

    def _cancel_body(self) -> None:
        assert self._body is not None
        self.cancellation = self.cancellation or RunCancelled("the run was cancelled")
        self._body.add_done_callback(lambda _: self.end(self.cancellation or Dropped()))  # It may not have begun.
        self.loop.call_soon_threadsafe(self._body.cancel)

    def _call_workflow(self) -> None:
        if not (self._is_expected or self._is_leaving):
            self._is_expected = True
            self._on_news()

    def _notify(self) -> None:
        if self.is_at_home():
            self._changed.set()

    def _unwind(self) -> None:
        for task in filter(None, (self._body, *self._tasks)):
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        self._changed.set()
        if type(self.outcome) is not Dropped:
            self._call_workflow()


class Suspended(Dropped):
    """The run was let go in order to wait."""

    def __init__(self, waiting: Waiting, what: str) -> None:
        self.news = {"waiting": waiting, "doing": (what,)}


_STUB = {"kind", "agent", "end_user", "time", "evidence"}


def _is_no_drop(record: logging.LogRecord) -> bool:
    """asyncio reports a task whose error nobody awaits, but to be unwound with its run is no error."""
    return not (record.exc_info and isinstance(record.exc_info[1], Dropped))


def _is_shown(event: Event) -> bool:
    return event.kind in ("end", "abandoned") and bool(event.shown_as or event.receipts)


def _count_down(counts: Counter[Any], keys: Any) -> None:
    for key in keys:
        counts[key] -= 1
        if counts[key] <= 0:
            del counts[key]
