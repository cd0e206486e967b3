"""Waiting for a store that is down."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import TypeVar

from pinfold.model.errors import Unavailable

T = TypeVar("T")


async def patiently(work: Callable[[], T], seconds: float = math.inf) -> T:
    """Does blocking work on a thread, again and again while it is `Unavailable` and there is time."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while True:
        try:
            return await asyncio.to_thread(work)
        except Unavailable:
            if time.monotonic() + pause > deadline:
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause, 2)
