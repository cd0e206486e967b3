"""A node's `timeout` does not run out while the node waits durably, and begins anew after the wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from pinfold.app.acting import holding
from pinfold.swarm.live import WHILE_A_PERSON_DECIDES

_WAITS: ContextVar["_Waits | None"] = ContextVar("pinfold_waits", default=None)


class _Waits:
    def __init__(self) -> None:
        self._outer = WHILE_A_PERSON_DECIDES.get()
        self._open = 0
        self._ended = 0.0
        self._watchdogs: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    @contextmanager
    def one(self) -> Iterator[None]:
        self._count(1)
        try:
            with self._outer():
                yield
        finally:
            self._ended = time.monotonic()
            self._count(-1)

    async def time_out(self, seconds: float, since: Callable[[], float]) -> None:
        """Raises `TimeoutError` that long after `since()` and the last wait. It has no timer during a wait."""
        self._watchdogs[changed := asyncio.Event()] = asyncio.get_running_loop()
        try:
            while (left := max(since(), self._ended) + seconds - time.monotonic()) > 0 or self._open:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if self._open else left):
                        await changed.wait()
                changed.clear()
        finally:
            del self._watchdogs[changed]
        raise TimeoutError

    def _count(self, change: int) -> None:
        self._open += change
        for changed, loop in list(self._watchdogs.items()):
            with suppress(RuntimeError):  # It has closed.
                loop.call_soon_threadsafe(changed.set)


@contextmanager
def leaving_out_waits() -> Iterator[None]:
    """Around one task."""
    with holding(_WAITS, waits := _Waits()), holding(WHILE_A_PERSON_DECIDES, waits.one):
        yield


async def run_watchdog(native: Callable[[float], Awaitable[None]], seconds: float) -> None:
    waits, began = _WAITS.get(), time.monotonic()
    await (waits.time_out(seconds, lambda: began) if waits else native(seconds))


async def idle_watchdog(native: Callable[[Any, float], Awaitable[None]], scope: Any, seconds: float) -> None:
    waits = _WAITS.get()
    await (waits.time_out(seconds, lambda: scope._last_progress) if waits else native(scope, seconds))
