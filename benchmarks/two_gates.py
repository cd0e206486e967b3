"""Two gate processes on one PostgreSQL, each for an agent of its own, beside one."""

import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import pinfold
from benchmarks.shop import CLERKS, Till, open_shop
from benchmarks.timing import Row, compare
from tests.postgres import throwaway_postgres

SAMPLES, QUICK_SAMPLES = 20, 3
PER_TURN = 200


def measure(folder: Path, samples: int) -> Row:
    spawning = get_context("spawn")
    with (
        throwaway_postgres(synced=True) as server,
        ProcessPoolExecutor(1, spawning) as first,
        ProcessPoolExecutor(1, spawning) as second,
    ):
        home, url = folder / "swarm", server.new_database()
        with pinfold.Swarm.create(home, database_url=url) as swarm:
            open_shop(swarm)

        def each(*gates: ProcessPoolExecutor) -> float:
            start = time.perf_counter()
            for done in [gate.submit(_decide, home, url, agent) for gate, agent in zip(gates, CLERKS, strict=False)]:
                done.result()
            return (time.perf_counter() - start) * 1000 / (PER_TURN * len(gates))

        return compare("two_gates", lambda: each(first, second), lambda: each(first), samples, 2, 0.65)


def _decide(home: Path, url: str, agent: str) -> None:
    asyncio.run(_till(home, url).decide(agent, PER_TURN))


@cache
def _till(home: Path, url: str) -> Till:
    return Till(pinfold.Swarm.open(home, database_url=url))
