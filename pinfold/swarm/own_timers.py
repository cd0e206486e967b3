"""The asyncio timers of a plain agent's own code, such as that of `asyncio.wait_for(pinfold.ask(...), 3600)`.

They matter twice. A run that waits must stay live for one, and its workflow must look again by then, in case the
worker has died. And a replay must not sit through the hour a second time: a timer that is on record as having fired
fires at once.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

from pinfold.app.acting import holding

_THREAD_SECONDS = 5.0
_LEAST_RECORDED_SECONDS = 0.1

WATCHING: ContextVar["OwnTimers | None"] = ContextVar("pinfold_own_timers", default=None)
"""Set in the agent's own code, and not inside its steps."""

_watched: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


@dataclass(frozen=True)
class _Timer:
    seconds: float
    callback: Callable[[], object]
    context: Context


class OwnTimers:
    def __init__(self) -> None:
        self.on_timer: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        # By id, since timers for the same moment are equal. The loop keeps a cancelled one for a while.
        self._timers: dict[int, tuple[asyncio.TimerHandle, _Timer]] = {}
        self._threads: WeakSet[asyncio.Future[Any]] = WeakSet()
        self._has_threads = False
        self._fired: Counter[float] = Counter()
        self._prune_at = 64

    def watched(self, with_threads: bool = True) -> AbstractContextManager[None]:
        """Around the agent's own code. A framework whose threads block on their waits must leave those out."""
        self._has_threads |= with_threads
        if (loop := self._loop) not in _watched and isinstance(loop, asyncio.BaseEventLoop):
            _watched.add(loop)
            wrappers: dict[str, Callable[..., Any]] = {"call_at": _call_at, "run_in_executor": _run_in_executor}
            vars(loop).update({name: partial(wrapper, getattr(loop, name)) for name, wrapper in wrappers.items()})
        return holding(WATCHING, self)

    def seconds_to_next(self) -> float | None:
        """Until the agent's own code may go on by itself. None if it has no timer and no work on a thread."""
        spans = [handle.when() - self._loop.time() for handle, _ in self._pending()]
        return min([*spans, *(_THREAD_SECONDS for thread in self._threads if not thread.done())], default=None)

    @property
    def has_fired(self) -> bool:
        return bool(self._fired)

    def take_fired(self) -> dict[float, int]:
        """How many timers of each length have fired since this was last called."""
        fired, self._fired = self._fired, Counter()
        return dict(fired)

    def count_as_recorded(self, recorded: dict[float, int]) -> None:
        if recorded:
            self._fired -= Counter(recorded)

    def hurry(self, recorded: dict[float, int]) -> bool:
        """Fires the earliest timer of one of these lengths, if fewer have fired so far. Returns whether it has."""
        if not (due := self.due(recorded)):
            return False
        handle, timer = min(due, key=lambda each: each[0].when())
        handle.cancel()
        self._loop.call_soon(timer.callback, context=timer.context)
        return True

    def due(self, recorded: dict[float, int]) -> list[tuple[asyncio.TimerHandle, _Timer]]:
        pending = self._pending() if recorded else ()
        return [each for each in pending if self._fired[each[1].seconds] < recorded.get(each[1].seconds, 0)]

    def _pending(self) -> list[tuple[asyncio.TimerHandle, _Timer]]:
        self._timers = {key: each for key, each in self._timers.items() if not each[0].cancelled()}
        self._prune_at = 2 * len(self._timers) + 64
        return list(self._timers.values())

    def _add(self, native: Any, when: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
        def fire() -> None:
            self._timers.pop(id(handle), None)
            if timer.seconds >= _LEAST_RECORDED_SECONDS:
                self._fired[timer.seconds] += 1
            callback()

        timer = _Timer(round(when - self._loop.time(), 2), fire, copy_context())
        handle: asyncio.TimerHandle = native(when, fire, context=timer.context)
        self._timers[id(handle)] = handle, timer
        if len(self._timers) > self._prune_at:
            self._pending()
        self.on_timer()
        return handle


def _call_at(native: Any, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
    if context is None and (own := WATCHING.get()):
        return own._add(native, when, partial(callback, *args))
    return native(when, callback, *args, context=context)


def _run_in_executor(native: Any, executor: Any, *args: Any) -> Any:
    future = native(executor, *args)
    if executor is None and (own := WATCHING.get()) and own._has_threads:
        own._threads.add(future)
    return future
