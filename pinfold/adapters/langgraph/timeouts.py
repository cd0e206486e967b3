"""The `timeout` of a tool node, action or subgraph does not run out while a person decides, and then begins anew.

Any other node is unwound for a wait, and so needs none of this.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pinfold.app.acting import holding
from pinfold.swarm.live import WHILE_A_PERSON_DECIDES

_WAITS: ContextVar["_Waits | None"] = ContextVar("pinfold_waits", default=None)


class _Waits:
    def __init__(self) -> None:
        self._outer = WHILE_A_PERSON_DECIDES.get()
        self._open = 0
        self._ended = -math.inf

    @contextmanager
    def one(self) -> Iterator[None]:
        self._open += 1
        try:
            with self._outer():
                yield
        finally:
            self._open -= 1
            self._ended = time.monotonic()

    async def until_none_for(self, seconds: float) -> None:
        while (left := seconds if self._open else self._ended + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)


@contextmanager
def leaving_out_waits() -> Iterator[None]:
    """Around one task."""
    with holding(_WAITS, waits := _Waits()), holding(WHILE_A_PERSON_DECIDES, waits.one):
        yield


async def run_watchdog(native: Callable[[float], Awaitable[None]], seconds: float) -> None:
    try:
        await native(seconds)
    except TimeoutError:
        if waits := _WAITS.get():
            await waits.until_none_for(seconds)
        raise


async def idle_watchdog(native: Callable[[Any, float], Awaitable[None]], scope: Any, seconds: float) -> None:
    while True:
        try:
            return await native(scope, seconds)
        except TimeoutError:
            progress = scope._last_progress
            if waits := _WAITS.get():
                await waits.until_none_for(seconds)
            if scope._last_progress == progress:
                raise
