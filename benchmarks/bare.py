"""Workflows with nothing of Pinfold's in them, on a worker in this process."""

import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn
class Activities:
    @workflow.run
    async def run(self, count: int) -> None:
        for _ in range(count):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=1))


@workflow.defn
class Lateness:
    """In milliseconds, by the worker's own clock. Nothing replays it."""

    @workflow.run
    async def run(self, seconds: float) -> float:
        due = time.time() + seconds
        await workflow.sleep(seconds)
        return (time.time() - due) * 1000


@workflow.defn
class Start:
    @workflow.run
    async def run(self, asked_at: float) -> float:
        return (time.time() - asked_at) * 1000


@asynccontextmanager
async def bare_worker(address: str) -> AsyncIterator[Callable[[type, Any], Awaitable[Any]]]:
    """Gives a function that runs one of these workflows."""
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue="bare",
        workflows=[Activities, Lateness, Start],
        activities=[nothing],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        yield lambda kind, input: client.execute_workflow(
            kind.__name__, input, id=secrets.token_hex(8), task_queue="bare"
        )
