"""The resuming rule, and the order of a run's steps. Every way to start a run again comes through here.

1. No new effect is taken until the run has come again to every effect on its record. It is held meanwhile, and after
   `resume_timeout` of silence the run has diverged.
2. Finished steps are handed back one at a time, in the order in which they first were. Any other step starts once the
   last of them has been. A step that no longer comes is waited for briefly, and then passed over.
3. Each event holds what had changed in the context since the one before. Passing it sets those values again.
   A task may come to its own change later than it first did, after another task's event has set it. So its next step,
   or its end, sets again all that changed while it was on its way there.
"""

import asyncio
import concurrent.futures
import contextvars
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from pinfold.app.acting import Acting
from pinfold.model.changes import Change, Changes, as_they_stand, changes_between, with_changes
from pinfold.model.errors import Invalid
from pinfold.model.receipt import Stub
from pinfold.model.steps import Event, ShownAs
from pinfold.swarm.journal import RunJournal
from pinfold.swarm.own_timers import OwnTimers

CANCEL = "cancel"
"""In place of a step's id, in the event of the run's cancellation."""

_TICK_SECONDS = 0.05
# Turns of the event loop after a step is handed back, in which its result reaches the code that waits for it.
_SETTLING_TURNS = 10
_LONGEST_SETTLING_SECONDS = 0.02
_HURRYING_SECONDS = 0.002
_SHARE_OF_TIMEOUT_FOR_ORDER = 0.1
# How much slower than the first time the agent's own code may be, on top of the patience for it.
_SLOWDOWN = 1.5


class Debt:
    """The effects that code must come to again, oldest first."""

    def __init__(self) -> None:
        self.owed: dict[str, Event] = {}
        self._within: defaultdict[str, list[Event]] = defaultdict(list)

    def owe(self, effects: Iterable[Event]) -> None:
        for effect in effects:
            if not effect.is_excused:
                self.owed[effect.step] = effect
                for parent in effect.parents:
                    self._within[parent].append(effect)

    def reach(self, step: str, is_finished: bool = False) -> None:
        """A finished step is not run again, so to reach it is to reach the effects inside it."""
        self.owed.pop(step, None)
        for effect in self._within.pop(step, ()) if is_finished else ():
            self.owed.pop(effect.step, None)

    def first(self) -> Event | None:
        return next(iter(self.owed.values()), None)


class Visit:
    """Code that may run again from its top while its run is live, such as a node. Each try owes the earlier ones'."""

    def __init__(self) -> None:
        self.made: dict[str, Event] = {}
        self.under_way: dict[str, tuple[Step, concurrent.futures.Future[None]]] = {}
        """Its steps that have not ended. When one branch of a `gather` fails, the others outlive their try."""
        self.debt = Debt()

    def owe(self, step: str, what: str, made: str | None = None, shown_as: ShownAs | None = None) -> None:
        """An effect that is known from elsewhere. `made` is the gate's id for its call or envelope."""
        self.made[step] = Event(position=0, kind="effect", step=step, what=what, made=made, shown_as=shown_as)
        self.debt.owe([self.made[step]])

    def reach(self, step: str) -> None:
        self.debt.reach(step)

    def begin_try(self, effects: dict[str, Event]) -> None:
        """`effects` are the run's. One that is under way is owed even before the gate has allowed it."""
        self.debt = Debt()
        self.debt.owe(self.made.values())
        for step in (step for step, _ in list(self.under_way.values()) if step.is_effect):
            about = {"step": step.id, "parents": step.parents, "what": step.what, "shown_as": step.shown_as}
            self.debt.owe([effects.get(step.id) or Event(position=0, kind="effect", **about)])


@dataclass(eq=False)
class Step:
    id: str
    what: str
    parents: tuple[str, ...] = ()
    visits: tuple[Visit, ...] = ()
    shown_as: ShownAs | None = None
    is_effect: bool = False
    encloses: bool = False
    """It runs the agent's own code, which may take steps."""
    given: Callable[[], Any] = lambda: None
    """An effect's arguments or payload, to tell what differs. It may block."""
    receipts: dict[str, Stub] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)
    is_early: bool = False
    """It was let in while recorded steps were still to come."""


class Diverged(Exception):
    """A held effect has waited in vain."""

    def __init__(self, recorded: Event) -> None:
        self.recorded = recorded


@dataclass(eq=False)
class _Waiter:
    step: Step
    on_turn: Callable[[], object] = lambda: None
    future: "asyncio.Future[None]" = field(default_factory=lambda: asyncio.get_running_loop().create_future())

    def wake(self, error: BaseException | None = None) -> None:
        def settle() -> None:
            if not self.future.done():
                self.future.set_exception(error) if error else self.future.set_result(None)

        if (loop := self.future.get_loop()) is _running_loop():
            settle()
        else:
            with suppress(RuntimeError):  # It has closed.
                loop.call_soon_threadsafe(settle)


class Replay:
    """Its methods work from any event loop, since blocking code takes its steps on loops of its own."""

    def __init__(
        self,
        journal: RunJournal,
        root: Acting,
        position: int,
        timers: OwnTimers,
        is_working: Callable[[], bool],
        on_cancel: Callable[[], None],
        on_fault: Callable[[Exception], None],
    ) -> None:
        """`root` has the run's context as it began. `on_fault` hears of a context that cannot be kept."""
        self.debt = Debt()
        self.effects = {event.step: event for event in journal.recorded if event.kind == "effect"}
        self.position = max([position, *(event.position for event in journal.recorded)])
        self._journal, self._root, self._home = journal, root, asyncio.get_running_loop()
        self._is_working, self._on_cancel, self._on_fault = is_working, on_cancel, on_fault
        self._timers, self._is_hurrying = timers, False
        timers.on_timer = self._hurry
        self._lock = threading.RLock()

        last_ends = {event.step: event for event in journal.recorded if event.kind in ("end", "abandoned")}
        self._ends = {step: end for step, end in last_ends.items() if end.kind == "abandoned" or journal.has(step)}
        """Of the steps that are still to be handed back."""
        self._begins = {event.step: event for event in journal.recorded if event.kind == "begin"}
        """Those that are still to be passed."""
        self._begun = {*self._begins, *(step for event in journal.recorded for step in event.parents)}
        self._closed = set(filter(self._is_finished, self._begun))
        """The steps that will not run again, so that nothing comes to the events inside them."""
        self._handed: dict[str, int] = {}
        """The steps that were handed back, each with the number of effects that the code had come to by then."""
        self._effects_met = 0
        self._marks = {event.step: event for event in journal.recorded if event.kind == "context"}
        self._queue = deque(journal.recorded)
        self._inside: defaultdict[str, list[Event]] = defaultdict(list)
        for effect in self.effects.values():
            self._index(effect)
        self.debt.owe(self.effects.values())

        self._arrived: set[str] = set()
        self._cancelled: set[str] = set()
        self._at_place: defaultdict[int, list[_Waiter]] = defaultdict(list)
        """By the position of the event that each waits for."""
        self._starting: list[_Waiter] = []
        self._ending: deque[_Waiter] = deque()
        self._held: list[_Waiter] = []
        self._is_settling = self._has_let_in = False
        self._watched: set[asyncio.AbstractEventLoop] = set()
        self._timeout = root.settings.resume_timeout.total_seconds()
        self._patience, self._silence = self._timeout * _SHARE_OF_TIMEOUT_FOR_ORDER, 0.0
        self._last_event = time.monotonic()

        self._state = root.snapshot()
        """The context, as the events so far have it."""
        self._to_restore: list[Change] = []
        self._changed_at: dict[tuple[str, ...], tuple[int, Change]] = {}
        """For each path, its latest change among the events that were passed."""
        self._missed: defaultdict[str, list[Change]] = defaultdict(list)
        """Of the steps that were passed over: what is to be set again if the code comes to them after all."""
        self._last_change = 0
        self._seen: dict[asyncio.Task[Any] | None, int] = {}
        """The tasks that run the agent's own code, each with the position at which it began or last left a step."""

    @property
    def is_over(self) -> bool:
        return not self._queue

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def has_waiters(self) -> bool:
        return bool(self._at_place or self._starting or self._ending or self._held)

    def effects_of(self, step: str) -> list[Event]:
        """Its own, and those of the steps inside it."""
        return [*filter(None, [self.effects.get(step)]), *self._inside.get(step, ())]

    def led_to_no_effect(self, step: str) -> bool:
        """Whether the code has come to no effect since it was handed this step."""
        return self._handed.get(step) == self._effects_met

    @contextmanager
    def following(self) -> Iterator[None]:
        """Around the agent's own code in the running task."""
        is_outermost = (task := asyncio.current_task()) not in self._seen
        self._seen.setdefault(task, self.position)
        try:
            yield
        finally:
            if is_outermost:
                del self._seen[task]

    def leave_step(self) -> None:
        if (task := asyncio.current_task()) in self._seen:
            self._seen[task] = self.position

    async def let_branches_arrive(self) -> None:
        """Before a step: parallel branches that have just started get to their own steps.

        The context is then recorded, and later set again, with the changes of all of them or of none.
        """
        for _ in range(0 if self._state is None else _SETTLING_TURNS // 2):
            await asyncio.sleep(0)

    def arrive(self, step: Step) -> None:
        """The code has come to this step. A changed effect gets the id of one that the operator put in its place."""
        with self._lock:
            debts = [self.debt, *(visit.debt for visit in step.visits)]
            if step.is_effect and step.id not in self.effects and not self._journal.has(step.id):
                due = filter(None, (debt.first() for debt in debts))
                step.id = next((each.step for each in due if each.stands_for == step.what), step.id)
            for debt in debts:
                debt.reach(step.id, self._is_finished(step.id))
            self._silence, self._effects_met = 0, self._effects_met + step.is_effect
            if self._queue:
                self._arrived.add(step.id)
            if missed := self._missed.pop(step.id, None):
                self._to_restore += missed
                self._restore()
            self._advance()

    async def until_cancelled(self, step: Step) -> None:
        """A step that was abandoned gives no result again. This returns if it was not, or if the code now waits on."""
        if (end := self._ends.get(step.id)) and end.kind == "abandoned":
            await self._wait_for(end, step)

    async def start(self, step: Step) -> None:
        """Waits until a step that is not finished may run. Raises `Diverged`."""
        if step.is_effect and step.id not in self.effects and self._owed_before(step):
            await self._wait(_Waiter(step), self._held.append)
        if step.encloses and step.id in self._begun:  # The steps inside it are among those still to come.
            if begin := self._begins.get(step.id):
                await self._wait_for(begin, step)
            return
        if self._queue:
            await self._wait(_Waiter(step), self._starting.append)
        # Were a timeout of the agent's own forgotten, it would go on with the work that it had given up.
        is_news = self._timers.has_fired or (step.encloses and self._state is not None)
        self._record_arrival(step, "begin", is_news)

    async def mark(self, step: Step) -> None:
        """A point in the code that is on record only if the context had changed there."""
        if event := self._marks.pop(step.id, None):
            self.arrive(step)
            await self._wait_for(event, step)
        else:
            self._record_arrival(step, "context")
        self.leave_step()

    async def keep_context(self, step: Step) -> None:
        """Records what has changed in the context."""
        if self._state is not None:
            await self._in_turn(step, lambda: self.record(step, "context", always=False))

    async def end(self, step: Step, record: Callable[[], object]) -> None:
        """Waits for the step's turn to be handed back. Calls `record` then, unless its end is on record already."""
        if end := self._ends.get(step.id):
            await self._wait_for(end, step)
        elif step.id not in self._handed:
            await self._in_turn(step, record)

    def abandon(self, step: Step) -> bool:
        """The step's caller has stopped waiting. Returns whether that is news."""
        with self._lock:
            is_news = step.id not in self._ends and step.id not in self._handed
            self._cancelled.add(step.id)
            self._advance()
            return is_news

    def record(self, step: Step, kind: Any, always: bool = True, **fields: Any) -> Event | None:
        """Adds an event to the journal, with the changes to the context. Without any, only if `always`."""
        with self._lock:
            changes = () if self._queue else self._changes(step, kind)
            if not (always or changes):
                return None
            self._journal.add(event := self.event(step, kind, changes=changes, **fields))
            if changes:
                self._last_change = event.position
            if kind == "end":
                self._handed[step.id] = self._effects_met
            return event

    def event(self, step: Step, kind: Any, **fields: Any) -> Event:
        with self._lock:
            self.position += 1
            now, before = time.monotonic(), self._queue[0].order[0] - 0.5 if self._queue else None
            # A replay does not spend the step's own time again, which may have been a wait of days.
            own = max(step.began - self._last_event, min(now - self._last_event, _LONGEST_SETTLING_SECONDS))
            gap, self._last_event = now - step.began if kind == "abandoned" else own, now
            about = {"step": step.id, "parents": step.parents, "gap": round(gap, 3)}
            fields["timers"] = {} if self._queue else self._timers.take_fired()
            return Event(position=self.position, before=before, kind=kind, **about, **fields)

    def note_effect(self, effect: Event) -> None:
        """The gate has allowed it, and written it to the journal."""
        with self._lock:
            if effect.step not in self.effects:
                self.effects[effect.step] = effect
                self._index(effect)

    def catch_up(self) -> None:
        """Passes the events that wait for no step: at the start."""
        with self._lock:
            self._advance()

    def _record_arrival(self, step: Step, kind: str, always: bool = False) -> None:
        seen = self._seen.get(asyncio.current_task(), self._last_change)
        since = seen if seen < self._last_change else None
        self.record(step, kind, always=always or since is not None, since=since)

    def _index(self, effect: Event) -> None:
        for parent in effect.parents:
            self._inside[parent].append(effect)

    def _is_finished(self, step: str) -> bool:
        return step in self._ends or self._journal.has(step)

    def _owed_before(self, step: Step) -> Event | None:
        return next(filter(None, (debt.first() for debt in (self.debt, *(each.debt for each in step.visits)))), None)

    async def _in_turn(self, step: Step, work: Callable[[], object]) -> None:
        if step.is_early and self._queue:
            work()
        else:
            await self._wait(_Waiter(step, work), self._ending.append)

    async def _wait_for(self, event: Event, step: Step) -> None:
        def line_up(waiter: _Waiter) -> None:
            is_to_come = self._queue and self._queue[0].order <= event.order
            self._at_place[event.position].append(waiter) if is_to_come else waiter.wake()

        await self._wait(_Waiter(step), line_up)

    async def _wait(self, waiter: _Waiter, line_up: Callable[[_Waiter], None]) -> None:
        with self._lock:
            line_up(waiter)
            self._advance()
            if not waiter.future.done() and (loop := waiter.future.get_loop()) not in self._watched:
                self._watched.add(loop)
                loop.call_later(_TICK_SECONDS, self._tick, loop, context=contextvars.Context())
        await waiter.future

    def _advance(self) -> None:
        """Lets every waiter go whose turn it is."""
        if self._held and not self.debt.owed:
            held, self._held = self._held, []
            for waiter in held:
                self._held.append(waiter) if self._owed_before(waiter.step) else waiter.wake()
        # Code on another loop may be blocking the home loop, which then cannot end the settling.
        while not self._is_settling or _running_loop() is not self._home:
            if not (self._pass_event() if self._queue else self._hand_back()):
                return

    def _pass_event(self, skip: bool = False) -> bool:
        """Passes the next recorded event, if the code has come to it."""
        event = self._queue[0]
        is_end = self._ends.get(event.step) is event
        is_awaited = event.kind != "cancel" and not skip and self._closed.isdisjoint(event.parents)
        is_early = _running_loop() is self._home and self._timers.due(event.timers)
        if is_awaited and (is_early or not self._has_come(event, is_end)):
            self._hurry()
            return False
        self._queue.popleft()
        self._timers.count_as_recorded(event.timers)
        self._silence, self._has_let_in = 0, False
        if event.changes:
            self._state = with_changes(self._state, event.changes)
            self._changed_at.update((change.path, (event.position, change)) for change in event.changes)
        changes = list(event.changes)
        if event.since is not None:
            changes += (change for at, change in self._changed_at.values() if at > event.since)
        self._to_restore += changes
        if skip and event.kind in ("begin", "context") and event.step not in self._arrived:
            self._missed[event.step] += changes
        if is_awaited or not self._queue:
            self._restore()
        if is_end:
            del self._ends[event.step]
            self._handed |= {event.step: self._effects_met} if event.kind == "end" else {}
        elif self._begins.get(event.step) is event:
            del self._begins[event.step]
        waiters = self._at_place.pop(event.position, ())
        for waiter in waiters:
            waiter.wake()
        if event.kind == "cancel":
            self._on_cancel()
        if is_end and waiters and self.has_waiters:
            self._settle(min(self._queue[0].gap if self._queue else 1, _LONGEST_SETTLING_SECONDS))
        elif is_end and waiters and self._queue and self._state is not None:
            # The next event may hold what the code now changes in the context. Set first, it would be changed twice.
            self._settle(0)
        return True

    def _has_come(self, event: Event, is_end: bool) -> bool:
        if not is_end:
            return event.step in self._arrived
        return event.position in self._at_place if event.kind == "end" else event.step in self._cancelled

    def _hand_back(self) -> bool:
        """Once the replay is over: starts the steps that have waited for that, and hands back the next that ended."""
        for waiter in self._starting:
            waiter.wake()
        self._starting.clear()
        if not self._ending:
            return False
        if not (waiter := self._ending.popleft()).future.done():
            waiter.on_turn()
            waiter.wake()
            self._settle(0)
        return True

    def _settle(self, seconds: float) -> None:
        def turn(left: int) -> None:
            if left:
                self._home.call_soon(turn, left - 1, context=nobodys)
            elif seconds:
                self._home.call_later(seconds, settled, context=nobodys)
            else:
                settled()

        def settled() -> None:
            with self._lock:
                self._is_settling = False
                self._advance()

        if _running_loop() is self._home:
            self._is_settling, nobodys = True, contextvars.Context()
            turn(_SETTLING_TURNS)

    def _hurry(self) -> None:
        """Fires the timers that led to the next event, one at a time, so that the code gets to react to each."""

        def fire() -> None:
            with self._lock:
                self._is_hurrying = False
                if self._queue and self._timers.hurry(self._queue[0].timers):
                    self._hurry()
                    if not self._timers.due(self._queue[0].timers):
                        self._settle(0)

        if self._queue and self._queue[0].timers and not self._is_hurrying and _running_loop() is self._home:
            self._is_hurrying = True
            self._home.call_later(_HURRYING_SECONDS, fire, context=contextvars.Context())

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        """Silence is counted in ticks, so the time for which some code blocks the loop is left out."""
        with self._lock:
            if self._queue or self._held:
                self._held = [each for each in self._held if not each.future.done()]
                self._silence += _TICK_SECONDS
                self._check_silence()
            self._advance()
            if self.has_waiters:
                loop.call_later(_TICK_SECONDS, self._tick, loop)
            else:
                self._watched.discard(loop)

    def _check_silence(self) -> None:
        silence = self._silence - (_SLOWDOWN * self._queue[0].gap if self._queue else 0)
        if self._queue and (self._at_place or self._starting or self._ending):
            if silence > self._patience:
                # Halved, so that a deploy which changed many steps costs twice the patience, and no more.
                self._patience, self._silence = self._patience / 2, 0
                self._stop_waiting()
        elif self._is_working():
            self._silence = 0
        elif self._held and silence > self._timeout and (recorded := self._owed_before(self._held[0].step)):
            self._held.pop(0).wake(Diverged(recorded))

    def _stop_waiting(self) -> None:
        """The next recorded step has not come. Either the code has a new step before it, or it has lost that one."""
        head, new = self._queue[0], [*self._starting, *self._ending]
        harmless = [each for each in new if not each.step.is_effect]
        if head.kind == "abandoned" and head.position in self._at_place:
            self._closed.discard(head.step)
            self.debt.owe(self._inside.get(head.step, ()))
            self._pass_event(skip=True)
        elif harmless and not (self._has_let_in and not self.debt.owed):
            self._let_in(harmless)
        elif self._at_place or not self.debt.owed:
            self._pass_event(skip=True)
            while self._queue and self._queue[0].step not in self._arrived:
                self._pass_event(skip=True)
        else:
            self._let_in(new)

    def _let_in(self, waiters: list[_Waiter]) -> None:
        chosen, self._has_let_in = set(waiters), True
        self._starting = [each for each in self._starting if each not in chosen]
        self._ending = deque(each for each in self._ending if each not in chosen)
        for waiter in (each for each in waiters if not each.future.done()):
            waiter.step.is_early = True
            waiter.on_turn()
            waiter.wake()

    def _changes(self, step: Step, kind: str) -> Changes:
        if self._state is None:
            return ()
        try:
            now = self._root.snapshot()
            if changes := tuple(changes_between(self._state, now)):
                self._root.check_context(now)
        except Invalid as error:
            if kind != "context":  # The run ends only once the step's own outcome is on record.
                when = "before" if kind == "begin" else "after"
                self._on_fault(Invalid(f"{when} the step '{step.what}', {error.message}", error.advice))
            return ()
        self._state = now
        return changes

    def _restore(self) -> None:
        changes, self._to_restore = self._to_restore, []
        try:
            self._root.adopt(as_they_stand(changes, self._state))
        except Invalid as error:
            self._on_fault(error)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
