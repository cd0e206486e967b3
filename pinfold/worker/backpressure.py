"""Keeps mail in the store while an app's task queue is behind, where it waits at no cost to Temporal."""

import asyncio
import time

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

LOOK_AGAIN_SECONDS = 1.0
_QUEUES = (TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY)


class Backpressure:
    """Temporal is asked only when the room that it last had is used up, so a run that finds room waits for nothing."""

    def __init__(self, temporal: Client, most_waiting: int) -> None:
        self._temporal = temporal
        self._most_waiting = most_waiting
        self._room: dict[str, int] = {}
        self._full_until: dict[str, float] = {}
        self._asking = asyncio.Lock()

    def is_full(self, app: str) -> bool:
        return time.monotonic() < self._full_until.get(app, 0)

    async def admits(self, app: str) -> bool:
        """One more run."""
        async with self._asking:
            if self._room.get(app, 0) <= 0 and not self.is_full(app):
                self._room[app] = self._most_waiting - await self._waiting(app)
                if self._room[app] <= 0:
                    self._full_until[app] = time.monotonic() + LOOK_AGAIN_SECONDS
            self._room[app] -= 1
            return self._room[app] >= 0

    async def _waiting(self, app: str) -> int:
        waiting, service, namespace = 0, self._temporal.workflow_service, self._temporal.namespace
        for kind in _QUEUES:
            request = DescribeTaskQueueRequest(
                namespace=namespace, task_queue=TaskQueue(name=app), task_queue_type=kind, report_stats=True
            )
            try:
                waiting += (await service.describe_task_queue(request)).stats.approximate_backlog_count
            except RPCError as error:
                if error.status is RPCStatusCode.RESOURCE_EXHAUSTED:
                    return self._most_waiting
                if error.status is not RPCStatusCode.UNIMPLEMENTED:  # As in the time-skipping server.
                    raise
        return waiting
