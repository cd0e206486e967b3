"""Waiting for a store that is down."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from pinfold.model.errors import Unavailable
from pinfold.store.stalls import on_thread

T = TypeVar("T")
Runner = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Does blocking work off the event loop."""


async def patiently(work: Callable[[], T], seconds: float = math.inf, run: Runner = on_thread) -> T:
    """Does blocking work on a thread, again and again while it is `Unavailable` and there is time."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while True:
        began = time.monotonic()
        try:
            return cast(T, await run(work))
        except Unavailable:
            now = time.monotonic()
            if now + pause + (now - began) > deadline:  # The next try is likely to take as long.
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause, 2)
