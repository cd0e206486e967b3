"""A decision under 500 rules, of which five concern it."""

from pathlib import Path

import pinfold
from benchmarks.shop import beside, open_shop
from benchmarks.timing import Row

SAMPLES, QUICK_SAMPLES = 30, 12


def measure(folder: Path, samples: int) -> Row:
    with pinfold.Swarm.create(folder / "many") as swarm:
        open_shop(swarm, other_rules=495)
        return beside("rules", swarm, folder / "few", samples, 1.2)
