"""Runs of each kind of agent, beside the same without Pinfold.

There are two figures: how long one run takes with an instant model, and the processor time of a turn when 64 runs at
once have a model that takes 300 ms.
"""

import asyncio
import importlib
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import psutil
from temporalio.client import Client

import pinfold
from benchmarks.hosting import PERMIT, found, process, processor_seconds, server_process, server_without_eagerness
from benchmarks.peers import python_with
from benchmarks.timing import Row, awaited_milliseconds
from benchmarks.workloads import ANSWER, TOOL_CALLS, TURNS, prompt

SAMPLES, QUICK_SAMPLES, WARM_UP = 20, 8, 2
AT_ONCE, MODEL_SECONDS = 64, 0.3
# The server and the log go on working for a moment after the last run has ended, and that counts too.
AFTERMATH_SECONDS = 1.0
TARGET_RATIO = 0.5
POLICY = 'forbid (principal, action == Yutha::Action::"tool:pay", resource) when { context.args.amount > 100 };'
ENVIRONMENT = {
    "PINFOLD_MAX_TURNS": str(TURNS),
    # The frameworks would otherwise build traces that they do not under Pinfold, and send them away.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
}


@dataclass(frozen=True)
class Comparison:
    kind: str
    function: str
    """It serves the agent, and is in the module of that kind in `workloads`."""
    row: str
    target_ratio: float | None = None
    on_temporal: bool = True
    needs_peers: bool = False


def run(folder: Path, samples: int) -> list[Row]:
    return _measure(folder, "openai_agent", [_on_plugin("run", TARGET_RATIO)], samples, at_once=0)


def run_64(folder: Path, _: int) -> list[Row]:
    return _measure(folder, "openai_agent", [_on_plugin("run", TARGET_RATIO)], 0, AT_ONCE)


def three_workers(folder: Path, samples: int) -> list[Row]:
    return _measure(folder, "openai_agent", [_on_plugin("three_workers")], samples, AT_ONCE, workers=3)


def dbos(folder: Path, samples: int) -> list[Row]:
    peer = Comparison("openai_agent", "dbos", "dbos", on_temporal=False, needs_peers=True)
    return _measure(folder, "openai_agent", [peer], samples, AT_ONCE)


def graph(folder: Path, samples: int) -> list[Row]:
    plugin = Comparison("graph", "temporal_plugin", "graph", needs_peers=True)
    checkpointer = Comparison("graph", "checkpointer", "graph_sqlite", on_temporal=False)
    return _measure(folder, "graph", [plugin, checkpointer], samples, AT_ONCE)


def crew(folder: Path, samples: int) -> list[Row]:
    comparisons = [Comparison("plain", "activities", "crew"), Comparison("crew", "one_activity", "crew_whole")]
    return _measure(folder, "crew", comparisons, samples, AT_ONCE)


def plain(folder: Path, samples: int) -> list[Row]:
    return _measure(folder, "plain", [Comparison("plain", "activities", "plain")], samples, AT_ONCE)


def _on_plugin(row: str, target_ratio: float | None = None) -> Comparison:
    return Comparison("openai_agent", "temporal_plugin", row, target_ratio)


@dataclass
class _Contender:
    answers: Callable[[list[str]], Awaitable[Sequence[object]]]
    """Runs these prompts at once."""
    processes: list[psutil.Process]
    """Its workers, and the server if it uses one."""
    runs: int = 0

    async def milliseconds(self, at_once: int = 1, model_seconds: float = 0) -> float:
        async def checked() -> None:
            assert await self.answers([prompt(model_seconds)] * at_once) == [ANSWER] * at_once

        self.runs += at_once
        return await awaited_milliseconds(checked())

    async def processor_milliseconds_a_turn(self, at_once: int) -> float:
        await asyncio.sleep(AFTERMATH_SECONDS)
        before = processor_seconds(*self.processes)
        await self.milliseconds(at_once, MODEL_SECONDS)
        await asyncio.sleep(AFTERMATH_SECONDS)
        return (processor_seconds(*self.processes) - before) * 1000 / (at_once * TURNS)


def _measure(
    folder: Path, kind: str, comparisons: list[Comparison], samples: int, at_once: int, workers: int = 1
) -> list[Row]:
    """A row of `samples` single runs for each comparison, and one of runs `at_once`. Zero leaves that row out."""

    async def measure() -> list[Row]:
        async with _contenders(folder, swarm, kind, comparisons, workers) as everyone:
            for each in everyone * WARM_UP:
                await each.milliseconds(2 * workers)
            times = [[await each.milliseconds() for each in everyone] for _ in range(samples)]
            costs = [await each.processor_milliseconds_a_turn(at_once) for each in everyone if at_once]
        assert swarm.receipt_counts(kind="tool.result") == {"tool.result": everyone[0].runs * TOOL_CALLS}
        rows = []
        for place, each in enumerate(comparisons, 1):
            if samples:
                rows.append(Row.of(each.row, [(turn[0], turn[place]) for turn in times], each.target_ratio))
            if at_once:
                rows.append(Row(f"{each.row}_{at_once}", at_once * TURNS, costs[0], costs[place], each.target_ratio))
        return rows

    with (
        patch.dict(os.environ, ENVIRONMENT),
        found(folder, importlib.import_module(f"benchmarks.workloads.{kind}").app, POLICY + PERMIT) as swarm,
    ):
        return asyncio.run(measure())


@asynccontextmanager
async def _contenders(
    folder: Path, swarm: pinfold.Swarm, kind: str, comparisons: list[Comparison], workers: int
) -> AsyncIterator[list[_Contender]]:
    """Pinfold and then its comparisons, each with so many workers, all on one server."""
    async with AsyncExitStack() as stack:
        if workers > 1:
            await stack.enter_async_context(server_without_eagerness(folder))
        command = "pinfold", "worker" if workers > 1 else "up", f"benchmarks.workloads.{kind}", "--json"
        ours = [stack.enter_context(process(folder, *command)) for _ in range(workers)]
        address, server = ours[0]["address"], server_process(folder)
        client, temporal = await pinfold.connect(swarm=swarm), await Client.connect(address)

        def governed(prompts: list[str]) -> Awaitable[list[object]]:
            return asyncio.gather(*(client.run("clerk", each) for each in prompts))

        def start(comparison: Comparison) -> _Contender:
            python = python_with("engines") if comparison.needs_peers else Path(sys.executable)
            command, queue = ["benchmarks.workloads", comparison.kind, comparison.function], f"bare-{comparison.row}"
            command += [address, queue] if comparison.on_temporal else []
            theirs = [stack.enter_context(process(folder, *command, python=python)) for _ in range(workers)]
            processes = [psutil.Process(each["pid"]) for each in theirs]

            def on_temporal(prompts: list[str]) -> Awaitable[list[object]]:
                run = temporal.execute_workflow
                return asyncio.gather(
                    *(run("Clerk", one, id=secrets.token_hex(8), task_queue=queue) for one in prompts)
                )

            async def on_stdin(prompts: list[str]) -> list[object]:
                print(json.dumps(prompts), file=theirs[0]["stdin"], flush=True)
                return list(json.loads(theirs[0]["stdout"].readline()))

            if comparison.on_temporal:
                return _Contender(on_temporal, [*processes, server])
            return _Contender(on_stdin, processes)

        yield [
            _Contender(governed, [*(psutil.Process(each["pid"]) for each in ours), server]),
            *map(start, comparisons),
        ]
