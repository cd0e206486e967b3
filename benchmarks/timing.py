"""Times work beside its comparison."""

import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    samples: int
    figure: float
    compared: float
    """The same figure for what it is held against."""
    target_ratio: float | None
    unit: str = "ms"

    @classmethod
    def of(
        cls,
        name: str,
        pairs: Iterable[tuple[float, float]],
        target_ratio: float | None,
        summed_up: Callable[[Sequence[float]], float] = statistics.median,
    ) -> "Row":
        """Takes pairs that were measured in turns, so that both halves met the same load on the machine."""
        ours, theirs = zip(*pairs, strict=True)
        return cls(name, len(ours), summed_up(ours), summed_up(theirs), target_ratio)

    @property
    def ratio(self) -> float:
        return self.figure / self.compared

    @property
    def within_target(self) -> bool:
        return self.target_ratio is None or self.ratio <= self.target_ratio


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
    """Each gives the milliseconds that it took."""
    return Row.of(name, [(work(), floor()) for _ in range(warm_up + samples)][warm_up:], target_ratio)


async def awaited_milliseconds(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000
