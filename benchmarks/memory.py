"""A worker's resident memory after 10,000 runs, beside that after a tenth of them."""

import asyncio
from pathlib import Path

import psutil

import pinfold
from benchmarks.hosting import found, process
from benchmarks.timing import Row

SAMPLES, QUICK_SAMPLES = 10_000, 500
AT_ONCE = 10
app = pinfold.App("memory")


@app.tool
def pay(amount: int) -> str:
    return f"paid {amount}"


@app.agent
async def clerk(amount: int) -> None:
    await pinfold.send("clerk", await pinfold.call(pay, amount=amount))


def measure(folder: Path, samples: int) -> Row:
    with found(folder, app) as swarm, process(folder, "pinfold", "up", __name__, "--json") as up:

        def megabytes_after(runs: range) -> float:
            asyncio.run(_run(swarm, runs))
            return float(psutil.Process(up["pid"]).memory_info().rss / 1e6)

        early = megabytes_after(range(samples // 10))
        return Row("memory", samples, megabytes_after(range(samples // 10, samples)), early, 1.2, "MB")


async def _run(swarm: pinfold.Swarm, amounts: range) -> None:
    client, left = await pinfold.connect(swarm=swarm), iter(amounts)

    async def caller() -> None:
        for amount in left:
            await client.run("clerk", amount, on_behalf_of=f"customer-{amount}")

    await asyncio.gather(*(caller() for _ in range(AT_ONCE)))
