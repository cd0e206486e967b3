"""One agent's decisions while many callers of another are refused as fast as they can ask."""

import asyncio
from pathlib import Path

import pinfold
from benchmarks.shop import CLERKS, Till, open_shop
from benchmarks.timing import Row
from pinfold.swarm.swarm import core_of

SAMPLES, QUICK_SAMPLES = 10, 3
PER_TURN = 400
# The second is more than a process holds back at once.
FLOODS = {"flood": 32, "flood_128": 128}


def measure(folder: Path, samples: int) -> list[Row]:
    with pinfold.Swarm.create(folder / "swarm") as swarm:
        open_shop(swarm)
        (folder / "lenient.yaml").write_text("")  # So that the flood is judged in full, and nothing stops it.
        swarm.activate(swarm.home / "shop.cedar", folder / "lenient.yaml")
        till, burst = Till(swarm), 3 * core_of(swarm).settings.max_denials_per_second

        async def turn(flooders: int) -> tuple[float, float]:
            alone = await till.milliseconds_each(CLERKS[:1], PER_TURN)
            await asyncio.gather(till.decide(CLERKS[0], PER_TURN), till.decide(CLERKS[1], burst, is_refused=True))
            flood = [asyncio.create_task(till.decide(CLERKS[1], 10**9, is_refused=True)) for _ in range(flooders)]
            beside_it = await till.milliseconds_each(CLERKS[:1], PER_TURN)
            for each in flood:
                each.cancel()
            await asyncio.wait(flood)
            await till.decide(CLERKS[1], 1, is_refused=True)  # Behind those that the gate had already taken.
            return beside_it, alone

        return [Row.of(name, [asyncio.run(turn(size)) for _ in range(samples)], None) for name, size in FLOODS.items()]
