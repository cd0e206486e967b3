"""A tool decision beside Tenuo's, with one caller and with 64."""

import asyncio
from pathlib import Path

import pinfold
from benchmarks.peers import peers
from benchmarks.shop import CLERKS, Till, open_shop
from benchmarks.timing import Row

SAMPLES, QUICK_SAMPLES = 30, 8
PER_TURN = 256


def measure(folder: Path, samples: int) -> list[Row]:
    with pinfold.Swarm.create(folder / "swarm") as swarm, peers(folder) as peer, asyncio.Runner() as loop:
        open_shop(swarm)
        till = Till(swarm)

        def turn() -> tuple[float, float, float, float]:
            return (
                loop.run(till.milliseconds_each(CLERKS[:1], PER_TURN)),
                peer("tenuo", PER_TURN),
                loop.run(till.milliseconds_each(CLERKS, 2 * PER_TURN // len(CLERKS))),
                peer("toolkit", PER_TURN),
            )

        turn()
        alone, tenuo, together, toolkit = zip(*(turn() for _ in range(samples)), strict=True)
    return [
        Row.of("decision", zip(alone, tenuo, strict=True), 1.25),
        Row.of("decision_64", zip(together, tenuo, strict=True), 0.66),
        Row.of("decision_64_toolkit", zip(together, toolkit, strict=True), None),
    ]
