"""Holds a framework's live loop at each step until the workflow has scheduled it.

The loop is only a cache of the journal. Any worker can start it anew, and it then runs to where the run stands.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from pinfold.app.adapter import Finished
from pinfold.app.threads import adopt_default_threads
from pinfold.model.errors import RunFailed
from pinfold.model.steps import Entry, Parked
from pinfold.swarm.journal import Journal

# How long the loop may sit at other steps before it counts as having missed the one that the workflow asks for.
SILENCE_SECONDS = 30.0
# The activity that is about to collect a step is usually just this far behind it.
_NEWS_SECONDS = 0.25
WHILE_A_PERSON_DECIDES: contextvars.ContextVar[Callable[[], AbstractContextManager[None]]] = contextvars.ContextVar(
    "pinfold_person_decides", default=nullcontext
)
"""Entered around each such wait, for a framework whose time limits must leave it out."""


class Dropped(BaseException):
    """Unwinds a loop that is no longer wanted, past the framework's `except Exception`."""


@dataclass
class _Slot:
    step: Parked
    permit: "asyncio.Future[Entry | None]"
    """None says to take the step. An entry says that it was taken elsewhere."""
    task: "asyncio.Task[Any] | None"


class Pacer:
    """All but `end` and `check` is for its own event loop."""

    def __init__(self, journal: Journal, on_news: Callable[[], None]) -> None:
        """`on_news` is called when the loop has moved on, and nobody is there to tell the workflow."""
        self.journal = journal
        self.loop = asyncio.get_running_loop()
        self.outcome: Finished | BaseException | None = None
        self._on_news = on_news
        self._slots: dict[str, _Slot] = {}
        self._unreported: dict[str, Parked] = {}
        self._passed: dict[str, bool] = {}
        """Whether each is in the journal, as opposed to withdrawn by the framework."""
        self._looking = 0
        self._changed = asyncio.Event()
        self._news: asyncio.TimerHandle | None = None
        self._body: asyncio.Task[None] | None = None

    def start(self, body: Coroutine[Any, Any, Finished]) -> None:
        async def run() -> None:
            try:
                self.end(await body)
            except BaseException as error:
                self.end(error)

        adopt_default_threads()
        # A context of its own, since the loop outlives the activity that starts it.
        self._body = asyncio.create_task(run(), context=contextvars.Context())

    def end(self, outcome: Finished | BaseException) -> None:
        """The first outcome stands. Whatever is still parked or running is unwound."""
        if self.outcome is None:
            self.outcome = outcome
            self.loop.call_soon_threadsafe(self._unwind)

    def check(self) -> None:
        if self.outcome is not None:
            raise Dropped

    async def take(self, step: Parked, work: Callable[[], Awaitable[Entry]] | None = None) -> Entry:
        """For the framework's side. `work` journals the step. A wait has none, since the workflow journals that."""
        self.check()
        self._looking += 1
        entry = None
        try:
            try:
                entry = await self.journal.find(step.id)
            finally:
                self._looking -= 1
            self.check()
            if entry is None:
                slot = self._slots[step.id] = _Slot(step, self.loop.create_future(), asyncio.current_task())
                self._unreported[step.id] = step
                self._notify()
                for_person = step.wait is not None and step.wait.kind in ("person", "approval")
                with WHILE_A_PERSON_DECIDES.get()() if for_person else nullcontext():
                    entry = await slot.permit
            if entry is None:
                assert work is not None
                entry = await work()
            return entry
        finally:
            self._forget(step.id)
            self._passed[step.id] = entry is not None
            self._notify()

    async def permit(self, step: str) -> bool:
        """Lets a step run, unless it has, and waits for it. Returns whether it is in the journal."""
        if step not in self._slots:
            await self.catch_up(step)
        self._unreported.pop(step, None)
        taken_elsewhere = await self.journal.find(step)
        if (slot := self._slots.get(step)) and not slot.permit.done():
            slot.permit.set_result(taken_elsewhere)
        await self._until(lambda: step in self._passed)
        return self._passed.get(step, False)

    async def catch_up(self, step: str | None) -> None:
        """Passes all that was journalled elsewhere. On that way the loop must come to `step`."""
        while self.outcome is None:
            await self._until(self._at_rest)
            if found := await self.journal.find_all([slot.step.id for slot in self._parked()]):
                for slot in self._parked():
                    if slot.step.id in found:
                        self._forget(slot.step.id)
                        slot.permit.set_result(found[slot.step.id])
            elif self.outcome is not None or step is None or step in self._slots or step in self._passed:
                return
            else:
                await self._bear_silence()

    async def report(self, everything: bool) -> list[Parked]:
        """Waits until the loop is at a step or has ended, and gives the steps that the workflow has yet to hear of."""
        await self._until(self._at_rest)
        steps = [slot.step for slot in self._parked()] if everything else list(self._unreported.values())
        self._unreported.clear()
        if self._news:
            self._news.cancel()
            self._news = None
        return steps

    async def _bear_silence(self) -> None:
        try:
            await asyncio.wait_for(self._changed.wait(), SILENCE_SECONDS)
        except TimeoutError:
            if (parked := self._parked()) and len(parked) == len(self._slots):
                instead = parked[0].step.what
                raise RunFailed(
                    f"the run was resumed, and took another path than before: it came to a new step, {instead!r}",
                    "Its code has changed, or what runs between its steps depends on the time or on chance.",
                ) from None

    def _parked(self) -> list[_Slot]:
        return [slot for slot in self._slots.values() if not slot.permit.done()]

    def _at_rest(self) -> bool:
        return bool(self._slots) and not self._looking

    def _forget(self, step: str) -> None:
        self._slots.pop(step, None)
        self._unreported.pop(step, None)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while self.outcome is None and not condition():
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        if self._news is None and (self._unreported or self.outcome is not None):
            self._news = self.loop.call_later(_NEWS_SECONDS, self._tell_news)

    def _tell_news(self) -> None:
        self._news = None
        if self._unreported or self.outcome is not None:
            self._on_news()

    def _unwind(self) -> None:
        for slot in self._parked():
            slot.permit.set_exception(Dropped())
        for task in (self._body, *(slot.task for slot in self._slots.values())):
            if task:
                task.cancel()
        self._notify()
