"""How long a caller waits for a store that does not answer, and how those queued behind it learn of that.

Time in a queue that moves is not limited, so a burst of requests is only slow. But once one caller has waited in vain,
all that were queued meanwhile give up too. Otherwise each would wait as long again.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

WAIT_SECONDS = 9.0
"""For a lock, a connection or an answer. PostgreSQL takes a frozen process's locks away sooner."""
BRIEF_SECONDS = 2.0
"""A failure that comes sooner is no stall, and a caller that has queued for less still gets its own try."""
_queued_since: ContextVar[float] = ContextVar("pinfold_queued_since", default=math.inf)
_threads: WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = WeakKeyDictionary()


class Stalled(Exception):
    """A wait for the store ran out. `Database` turns it into `Unavailable`."""


class Stalls:
    """The last time that a caller of one store waited in vain, and why."""

    def __init__(self) -> None:
        self._last = -math.inf, ""

    def note_failure(self, began: float, reason: str) -> None:
        if (now := time.monotonic()) - began > BRIEF_SECONDS:
            self._last = now, reason

    def check(self, queued_since: float) -> None:
        """Raises `Stalled` if that was while this caller was queued."""
        at, reason = self._last
        if min(queued_since, _queued_since.get()) + BRIEF_SECONDS < at:
            raise Stalled(reason)


def after_queueing(since: float, work: Callable[[], T]) -> T:
    """Does work that has waited for its turn from the monotonic time `since`."""
    token = _queued_since.set(since)
    try:
        return work()
    finally:
        _queued_since.reset(token)


async def on_thread(work: Callable[[], T]) -> T:
    """`asyncio.to_thread` for work on the store. It has a few threads of its own, so the wait for one is a queue too.

    Slow tools could fill the loop's threads. Where those have no limit, a burst would open a connection on each.
    """
    loop = asyncio.get_running_loop()
    if (threads := _threads.get(loop)) is None:
        threads = _threads[loop] = ThreadPoolExecutor(thread_name_prefix="pinfold-store")
    return await loop.run_in_executor(threads, copy_context().run, after_queueing, time.monotonic(), work)


def in_background(work: Callable[[], T], then: Callable[[Future[T]], None] = lambda _: None) -> Future[T]:
    """For a call that takes no timeout. Unlike an executor's thread, this one does not keep the process alive.

    `then` runs on that thread, once the future is done.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        then(future)

    try:
        threading.Thread(target=run, name="pinfold-store", daemon=True).start()
    except RuntimeError as error:  # As while the interpreter exits.
        future.set_exception(Stalled(str(error)))
    return future
