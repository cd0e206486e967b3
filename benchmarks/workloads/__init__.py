"""One job as each kind of agent: ask a model, call the tool that it names, 20 times over, and answer.

Each module has the `app` that Pinfold serves, and functions that serve the same agent without Pinfold. A run's input
ends with the seconds that its model takes.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

TOOL_CALLS, ANSWER = 20, "Done."
TURNS = TOOL_CALLS + 1
TIMEOUT = timedelta(minutes=5)


def prompt(model_seconds: float) -> str:
    return f"Pay. Seconds: {model_seconds}"


def model_seconds(prompt: str) -> float:
    return float(prompt.partition("Seconds: ")[2].split()[0])


async def serve_on_temporal(client: Client, queue: str, **options: Any) -> None:
    # Without the sandbox, as Pinfold's worker is.
    async with Worker(client, task_queue=queue, workflow_runner=UnsandboxedWorkflowRunner(), **options):
        print(json.dumps({"ready": True}), flush=True)
        await asyncio.Event().wait()


async def serve_on_stdin(run: Callable[[str], Awaitable[str]]) -> None:
    """For a library that has no server. Each line is a list of prompts, which run at once."""
    print(json.dumps({"ready": True}), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await asyncio.gather(*map(run, json.loads(line)))), flush=True)
