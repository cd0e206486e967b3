"""Keeps an agent's mail in the store while that agent is behind. There it costs Temporal and the workers nothing."""

import asyncio
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from pinfold.store import pressure
from pinfold.store.database import Database

LOOK_AGAIN_SECONDS = 1.0


@dataclass
class _Room:
    left: int = 0
    full_until: float = 0
    admitted: deque[float] = field(default_factory=deque)
    """When the latest runs were let in. For a moment, neither Temporal nor the store counts them."""


class Backpressure:
    """An agent's backlog is the tasks in its app's queue, and the runs of its mail that are at work.

    A run that only waits does not count, since it may wait for days, or for mail that would be held behind it. The
    backlog is counted only when the room that it last left is used up, so a run that finds room waits for nothing.
    """

    def __init__(self, database: Database, temporal: Client, max_backlog: int) -> None:
        self._database = database
        self._temporal = temporal
        self._max_backlog = max_backlog
        self._rooms: defaultdict[str, _Room] = defaultdict(_Room)
        self._counting = asyncio.Lock()

    def is_full(self, agent: str) -> bool:
        return agent in self._rooms and time.monotonic() < self._rooms[agent].full_until

    async def admits(self, app: str, agent: str) -> bool:
        """Whether one more run may start. If so, it is counted."""
        async with self._counting:
            room = self._rooms[agent]
            if room.left <= 0 and not self.is_full(agent):
                while room.admitted and room.admitted[0] < time.monotonic() - LOOK_AGAIN_SECONDS:
                    room.admitted.popleft()
                queued = await self._queued(app)
                working = await self._database.aread(partial(pressure.mail_runs_at_work.one, agent=agent))
                room.left = self._max_backlog - queued - working - len(room.admitted)
                if room.left <= 0:
                    room.full_until = time.monotonic() + LOOK_AGAIN_SECONDS
            if room.left <= 0:
                return False
            room.left -= 1
            room.admitted.append(time.monotonic())
            return True

    async def _queued(self, app: str) -> int:
        request = DescribeTaskQueueRequest(
            namespace=self._temporal.namespace,
            task_queue=TaskQueue(name=app),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
            report_stats=True,
        )
        try:
            return (await self._temporal.workflow_service.describe_task_queue(request)).stats.approximate_backlog_count
        except RPCError as error:
            if error.status is RPCStatusCode.RESOURCE_EXHAUSTED:
                return self._max_backlog
            if error.status is RPCStatusCode.UNIMPLEMENTED:  # As in the time-skipping server.
                return 0
            raise
