"""`max_execution_time`, which leaves out the time that a person takes to answer or approve."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from math import inf
from time import monotonic
from typing import Any

from pinfold.swarm.live import WHILE_A_PERSON_DECIDES

_LOOK_EVERY_SECONDS = 0.25


class _Limit:
    def __init__(self, seconds: float) -> None:
        self.deadline = monotonic() + seconds
        self._left, self._waits = seconds, 0
        self._outer = WHILE_A_PERSON_DECIDES.get()
        """A delegator's limit, which waits with its coworker's."""

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """On the worker's loop. Calls that are made at once can each be waiting."""
        if not self._waits:
            self._left, self.deadline = self.deadline - monotonic(), inf
        self._waits += 1
        try:
            with self._outer():
                yield
        finally:
            self._waits -= 1
            if not self._waits:
                self.deadline = monotonic() + self._left


def within_time(seconds: float, work: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """A thread cannot be stopped, so it is for `otherwise` to end work that is late."""
    limit, context = _Limit(seconds), copy_context()
    context.run(WHILE_A_PERSON_DECIDES.set, limit.stopped)
    pool = ThreadPoolExecutor(max_workers=1)
    future = pool.submit(context.run, work)
    pool.shutdown(wait=False)
    while not wait([future], _LOOK_EVERY_SECONDS).done:
        if monotonic() >= limit.deadline:
            return otherwise()
    return future.result()
