"""From a send to the first line of the recipient's run, beside a bare workflow's start to its first line."""

import asyncio
import time
from pathlib import Path

import pinfold
from benchmarks.bare import Start, bare_worker
from benchmarks.hosting import found
from benchmarks.timing import Row
from pinfold.worker.up import start

SAMPLES, QUICK_SAMPLES, WARM_UP = 100, 30, 5
REST_SECONDS = 0.1
app = pinfold.App("pickup")


@app.agent(listens=True)
async def recipient(sent_at: float) -> None:
    _waited.append((time.time() - sent_at) * 1000)


_waited: list[float] = []


def measure(folder: Path, samples: int) -> Row:
    with found(folder, app) as swarm:
        return Row.of("pickup", asyncio.run(_in_turns(swarm, WARM_UP + samples))[WARM_UP:], 2)


async def _in_turns(swarm: pinfold.Swarm, turns: int) -> list[tuple[float, float]]:
    sender, pairs = swarm.add_agent("sender"), []
    async with start(swarm, app.catalog(), "up") as running, bare_worker(running.address) as run:
        for _ in range(turns):
            await sender.send("recipient", time.time())
            await asyncio.sleep(REST_SECONDS)
            while not _waited:
                await asyncio.sleep(REST_SECONDS)
            pairs.append((_waited.pop(), await run(Start, time.time())))
            await asyncio.sleep(REST_SECONDS)
    return pairs
