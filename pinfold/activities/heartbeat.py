"""Heartbeats, by which Temporal notices a dead worker in seconds, however long the work may take."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity


@contextmanager
def heartbeating() -> Iterator[None]:
    async def beat(seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            activity.heartbeat()

    timeout = activity.info().heartbeat_timeout
    task = asyncio.create_task(beat(timeout.total_seconds() / 4)) if timeout else None
    try:
        yield
    finally:
        if task:
            task.cancel()
