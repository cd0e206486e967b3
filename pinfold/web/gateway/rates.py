"""How many requests a caller may make."""

import time
from collections.abc import Callable

from pinfold.web.gateway.problems import Refused

_BURST_SECONDS = 2


class Rates:
    """A bucket for each name, in this process. Names are those of admitted agents, so they are few."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._clock = clock
        self._buckets: dict[str | None, tuple[float, float]] = {}

    def take(self, name: str | None) -> None:
        """All who are not known to be an agent share the bucket of None."""
        now, most = self._clock(), self._per_second * _BURST_SECONDS
        left, then = self._buckets.get(name, (most, now))
        left = min(most, left + (now - then) * self._per_second)
        if left < 1:
            raise Refused("too_many", f"more than {self._per_second} requests came in a second", "Slow down.")
        self._buckets[name] = left - 1, now
