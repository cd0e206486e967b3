"""Times work beside its floor."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    samples: int
    median_ms: float
    p99_ms: float
    floor_ms: float
    """The median of the work that no implementation could leave out."""
    target_ratio: float

    @property
    def ratio(self) -> float:
        return self.median_ms / self.floor_ms

    @property
    def within_target(self) -> bool:
        return self.ratio <= self.target_ratio


@dataclass(frozen=True)
class Stream:
    """One pass over a log."""

    name: str
    receipts: int
    per_second: float
    floor_per_second: float
    """How many bare signature checks."""
    peak_mb: float
    least_ratio: float
    most_mb: float

    @property
    def ratio(self) -> float:
        return self.per_second / self.floor_per_second

    @property
    def within_target(self) -> bool:
        return self.ratio >= self.least_ratio and self.peak_mb < self.most_mb


def compare(
    name: str, work: Callable[[], float], floor: Callable[[], float], samples: int, warm_up: int, target_ratio: float
) -> Row:
    """Each gives the milliseconds that it took. The two take turns, so that both meet the same load on the machine."""
    pairs = [(work(), floor()) for _ in range(warm_up + samples)]
    of_work, of_floor = zip(*pairs[warm_up:], strict=True)
    return Row(
        name=name,
        samples=len(of_work),
        median_ms=statistics.median(of_work),
        p99_ms=statistics.quantiles(of_work, n=100, method="inclusive")[-1],
        floor_ms=statistics.median(of_floor),
        target_ratio=target_ratio,
    )


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000
