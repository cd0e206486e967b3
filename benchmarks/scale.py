"""A very long run and a very wide one, each beside a smaller one."""

import asyncio
import os
import signal
from pathlib import Path
from unittest.mock import patch

import psutil

import pinfold
from benchmarks.hosting import found, process, processor_seconds, server_process, server_without_eagerness
from benchmarks.timing import Row

SAMPLES, QUICK_SAMPLES = 50_000, 2_000
"""The steps of the long run. The wide one has a tenth as many calls."""
TARGET_RATIO = 1.5
# For twice the steps. Linear is 2, and quadratic 4.
RESUME_RATIO = 2.5
CONTEXT = {"notes": "n" * 30_000}
app = pinfold.App("scale")


@app.tool
async def pay(amount: int) -> int:
    return amount


@app.agent
async def in_turn(lengths: list[int]) -> int:
    """Kills its worker when it first reaches each of these lengths, and leaves a mark when it is back there."""
    paid = 0
    for amount in range(1, lengths[-1] + 1):
        paid += await pinfold.call(pay, amount=amount)
        if amount in lengths:
            if not (killed := Path(f"killed-{amount}")).exists():
                killed.write_text(str(processor_seconds(psutil.Process())))
                os.kill(os.getpid(), signal.SIGKILL)
            if not (resumed := Path(f"resumed-{amount}")).exists():
                resumed.write_text(str(processor_seconds(psutil.Process())))
    return paid


@app.agent
async def at_once(calls: int) -> int:
    return sum(await asyncio.gather(*(pinfold.call(pay, amount=amount) for amount in range(1, calls + 1))))


def long(folder: Path, steps: int) -> list[Row]:
    # Only so that the benchmark waits less for each kill to be noticed.
    with patch.dict(os.environ, PINFOLD_HEARTBEAT_TIMEOUT="6s"), found(folder, app) as swarm:
        lengths = [steps // 8, steps // 4, steps // 2, steps]
        stepping, resuming = asyncio.run(_kill_at(folder, swarm, lengths))
        assert swarm.receipt_counts(kind="tool.result") == {"tool.result": steps}
    return [
        Row("long", steps, stepping[-1], stepping[0], TARGET_RATIO, "µs"),
        *(
            Row(f"resume_{length}", length, cost, at_half, RESUME_RATIO)
            for length, cost, at_half in zip(lengths[1:], resuming[1:], resuming, strict=False)
        ),
    ]


async def _kill_at(folder: Path, swarm: pinfold.Swarm, lengths: list[int]) -> tuple[list[float], list[float]]:
    """Processor time: microseconds a step on the way to each length, and milliseconds for resuming there."""
    async with server_without_eagerness(folder):
        server, stepping, resuming = server_process(folder), [], []
        handle = await (await pinfold.connect(swarm=swarm)).start("in_turn", lengths)
        result = asyncio.ensure_future(handle.result())

        async def worker_seconds_at(mark: str) -> float:
            while not ((folder / mark).exists() and (seconds := (folder / mark).read_text())):
                if result.done():
                    raise RuntimeError(f"the run ended before {mark}: {result.result()}")
                await asyncio.sleep(0.01)
            return float(seconds)

        for taken, length in zip([0, *lengths], [*lengths, None], strict=True):
            with process(folder, "pinfold", "worker", __name__, "--json") as worker:
                start = processor_seconds(psutil.Process(worker["pid"]))
                if taken:
                    ready, start = start, await worker_seconds_at(f"resumed-{taken}")
                    resuming.append((start - ready) * 1000)
                if length:
                    start += processor_seconds(server)
                    end = await worker_seconds_at(f"killed-{length}") + processor_seconds(server)
                    stepping.append((end - start) * 1e6 / (length - taken))
                else:
                    assert await result == sum(range(taken + 1))
    return stepping, resuming


def wide(folder: Path, steps: int) -> Row:
    async def microseconds_a_call(calls: int) -> float:
        client, before = await pinfold.connect(swarm=swarm), processor_seconds(*processes)
        assert await client.run("at_once", calls, context=CONTEXT) == sum(range(calls + 1))
        return (processor_seconds(*processes) - before) * 1e6 / calls

    with found(folder, app) as swarm, process(folder, "pinfold", "up", __name__, "--json") as up:
        processes, widest = [psutil.Process(up["pid"]), server_process(folder)], steps // 10
        _, narrow, wide = (asyncio.run(microseconds_a_call(calls)) for calls in (10, widest // 10, widest))
    return Row("wide", widest, wide, narrow, TARGET_RATIO, "µs")
