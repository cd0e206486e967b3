"""One agent's decisions while 32 callers of another are refused as fast as they can ask."""

import asyncio
from pathlib import Path

import pinfold
from benchmarks.shop import CLERKS, Till, open_shop
from benchmarks.timing import Row
from pinfold.swarm.swarm import core_of

SAMPLES, QUICK_SAMPLES = 10, 3
FLOODERS, PER_TURN = 32, 400


def measure(folder: Path, samples: int) -> Row:
    with pinfold.Swarm.create(folder / "swarm") as swarm:
        open_shop(swarm)
        (folder / "lenient.yaml").write_text("")  # So that the flood is judged in full, and nothing stops it.
        swarm.activate(swarm.home / "shop.cedar", folder / "lenient.yaml")
        till, burst = Till(swarm), 3 * core_of(swarm).settings.max_denials_per_second

        async def turn() -> tuple[float, float]:
            alone = await till.milliseconds_each(CLERKS[:1], PER_TURN)
            await asyncio.gather(till.decide(CLERKS[0], PER_TURN), till.decide(CLERKS[1], burst, is_refused=True))
            flood = [asyncio.create_task(till.decide(CLERKS[1], 10**9, is_refused=True)) for _ in range(FLOODERS)]
            beside_it = await till.milliseconds_each(CLERKS[:1], PER_TURN)
            for each in flood:
                each.cancel()
            await asyncio.wait(flood)
            return beside_it, alone

        return Row.of("flood", [asyncio.run(turn()) for _ in range(samples)], None)
