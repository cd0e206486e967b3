"""Heartbeats, by which Temporal notices a dead worker in seconds, however long the work may take."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from temporalio import activity

from pinfold.swarm.attempts import tools_of_run_done
from pinfold.swarm.core import Core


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


@asynccontextmanager
async def running_tools(core: Core, run: str | None) -> AsyncIterator[None]:
    """Heartbeats, for an activity that may start tools.

    A worker that is stopping cancels its activities. This one lasts until the run's tools have their results on record,
    or else its next attempt, on another worker, would take them for cut off.
    """
    with heartbeating():
        try:
            yield
        except asyncio.CancelledError:
            if activity.is_worker_shutdown():
                await tools_of_run_done(core, run)
            raise
