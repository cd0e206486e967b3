"""Unwinds a stopped worker's unfinished runs, as Temporal does when it drops one from its cache.

Left to the garbage collector, each would unwind in a foreign context, where the SDK cannot reset its variables.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakSet

from temporalio.bridge.proto.workflow_activation import RemoveFromCache, WorkflowActivation, WorkflowActivationJob
from temporalio.worker import UnsandboxedWorkflowRunner, WorkflowInstance, WorkflowInstanceDetails


class EvictingRunner(UnsandboxedWorkflowRunner):
    def __init__(self) -> None:
        self._instances: WeakSet[WorkflowInstance] = WeakSet()

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        self._instances.add(instance := super().create_instance(det))
        return instance

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        yield
        eviction = WorkflowActivation(jobs=[WorkflowActivationJob(remove_from_cache=RemoveFromCache())])
        for instance in list(self._instances):
            await asyncio.to_thread(instance.activate, eviction)
