"""Heartbeats, by which Temporal notices a dead worker in seconds, however long the work may take."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from temporalio import activity
from temporalio.client import AsyncActivityHandle

# A loop that stays blocked for longer is taken for hung, and its runs go to other workers.
_LONGEST_BLOCK_SECONDS = 600
_LOOK_SECONDS = 0.25


@dataclass(eq=False)
class _Heart:
    handle: AsyncActivityHandle
    interval: float
    on_loop: float = field(default_factory=time.monotonic)
    on_thread: float = 0
    """When it last beat in each place."""


_hearts: set[_Heart] = set()


@contextmanager
def heartbeating() -> Iterator[None]:
    """Around an activity's work. While an agent's code blocks the worker's loop, a thread beats in its place."""
    info = activity.info()
    if info.heartbeat_timeout is None:
        yield
        return
    handle = activity.client().get_async_activity_handle(task_token=info.task_token)
    heart = _Heart(handle, info.heartbeat_timeout.total_seconds() / 3)

    async def beat() -> None:
        while True:
            await asyncio.sleep(heart.interval)
            activity.heartbeat()
            heart.on_loop = time.monotonic()

    task = asyncio.create_task(beat())
    _hearts.add(heart)
    _start_thread()
    try:
        yield
    finally:
        _hearts.discard(heart)
        task.cancel()


@cache
def _start_thread() -> None:
    threading.Thread(target=_beat_for_blocked_loops, name="pinfold-heartbeat", daemon=True).start()


def _beat_for_blocked_loops() -> None:
    async def beat(hearts: list[_Heart]) -> None:
        # The loop's own next beat hears of whatever goes wrong here.
        await asyncio.gather(*(asyncio.wait_for(each.handle.heartbeat(), 2) for each in hearts), return_exceptions=True)

    while True:
        time.sleep(_LOOK_SECONDS)
        now = time.monotonic()
        late = [each for each in _hearts.copy() if 1.5 * each.interval < now - each.on_loop < _LONGEST_BLOCK_SECONDS]
        if due := [each for each in late if now - each.on_thread > each.interval]:
            for each in due:
                each.on_thread = now
            asyncio.run(beat(due))
