"""`max_execution_time`, which leaves out the time that a person takes to answer."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any

_LOOK_EVERY_SECONDS = 0.25


@dataclass
class _Limit:
    deadline: float


_LIMIT: ContextVar[_Limit] = ContextVar("pinfold_crew_limit")


def within_time(seconds: float, work: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """A thread cannot be stopped, so it is for `otherwise` to end work that is late."""
    limit, context = _Limit(monotonic() + seconds), copy_context()
    context.run(_LIMIT.set, limit)
    pool = ThreadPoolExecutor(max_workers=1)
    future = pool.submit(context.run, work)
    pool.shutdown(wait=False)
    while not wait([future], _LOOK_EVERY_SECONDS).done:
        if monotonic() >= limit.deadline:
            return otherwise()
    return future.result()


@contextmanager
def clock_stopped() -> Iterator[None]:
    limit = _LIMIT.get(_Limit(inf))
    left, limit.deadline = limit.deadline - monotonic(), inf
    try:
        yield
    finally:
        limit.deadline = monotonic() + left
