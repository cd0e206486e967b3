"""A run of an OpenAI agent that calls 20 tools, governed and on Temporal's own plugin."""

import asyncio
import os
import secrets
from pathlib import Path
from unittest.mock import patch

from agents import Agent, function_tool
from temporalio.client import Client

import pinfold
from benchmarks import bare_run
from benchmarks.hosting import PERMIT, found, process
from benchmarks.timing import Row, awaited_milliseconds

SAMPLES, QUICK_SAMPLES, WARM_UP = 30, 8, 2
POLICY = 'forbid (principal, action == Yutha::Action::"tool:pay", resource) when { context.args.amount > 100 };'


@function_tool
async def pay(amount: int) -> str:
    return f"paid {amount}"


app = pinfold.App("run", [Agent("clerk", tools=[pay], model=bare_run.scripted())])


def measure(folder: Path, samples: int) -> Row:
    # The bare plugin would otherwise build traces that Pinfold does not.
    settings = {"PINFOLD_MAX_TURNS": str(bare_run.TOOL_CALLS + 1), "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    with (
        patch.dict(os.environ, settings),
        found(folder, app, POLICY + PERMIT) as swarm,
        process(folder, "pinfold", "up", __name__, "--json") as up,
        process(folder, bare_run.__name__, up["address"]),
    ):
        pairs = asyncio.run(_in_turns(swarm, up["address"], WARM_UP + samples))
        assert swarm.receipt_counts(kind="tool.result") == {"tool.result": len(pairs) * bare_run.TOOL_CALLS}
    return Row.of("run", pairs[WARM_UP:], 1.15)


async def _in_turns(swarm: pinfold.Swarm, address: str, turns: int) -> list[tuple[float, float]]:
    governed, temporal = await pinfold.connect(swarm=swarm), await Client.connect(address)

    async def bare() -> None:
        answer = await temporal.execute_workflow("BareRun", "Pay.", id=secrets.token_hex(8), task_queue=bare_run.QUEUE)
        assert answer == bare_run.ANSWER

    return [
        (await awaited_milliseconds(governed.run("clerk", "Pay.")), await awaited_milliseconds(bare()))
        for _ in range(turns)
    ]
