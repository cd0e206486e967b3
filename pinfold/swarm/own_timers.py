"""Tells whether a plain agent that waits for a reply or a person is doing something else as well.

In `asyncio.wait_for(pinfold.ask(...), 60)` the timer is the agent's own. The run must stay live for it, and its
workflow must look again by then, in case the worker has died.
"""

import asyncio
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakSet

_THREAD_SECONDS = 5.0

WATCHING: ContextVar["OwnTimers | None"] = ContextVar("pinfold_own_timers", default=None)
"""Set in the agent's own code, and not inside its steps."""

_watched: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


class OwnTimers:
    def __init__(self) -> None:
        # The loop holds each until it has fired or ended.
        self.timers: WeakSet[asyncio.TimerHandle] = WeakSet()
        self.threads: WeakSet[asyncio.Future[Any]] = WeakSet()
        if (loop := asyncio.get_running_loop()) not in _watched and isinstance(loop, asyncio.BaseEventLoop):
            _watched.add(loop)
            vars(loop).update(
                call_at=partial(_call_at, loop.call_at), run_in_executor=partial(_run, loop.run_in_executor)
            )

    def seconds_to_next(self) -> float | None:
        """Until the agent's own code may go on by itself. None if it has no timer and no work on a thread."""
        now = asyncio.get_running_loop().time()
        spans = [timer.when() - now for timer in self.timers if not timer.cancelled() and timer.when() > now - 1]
        return min([*spans, *(_THREAD_SECONDS for thread in self.threads if not thread.done())], default=None)


def _call_at(native: Any, *args: Any, context: Any = None) -> Any:
    timer = native(*args, context=context)
    if context is None and (own := WATCHING.get()):
        own.timers.add(timer)
    return timer


def _run(native: Any, executor: Any, *args: Any) -> Any:
    future = native(executor, *args)
    if executor is None and (own := WATCHING.get()):
        own.threads.add(future)
    return future
