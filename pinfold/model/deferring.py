"""Takes slow, pure work out of code that must not wait: a transaction, an agent's lane at the gate, or the event loop.

The code calls `deferred(key, work)`. The first time, that raises and so unwinds it. Whoever started it then does the
work, with no lock held, and starts it again. This time `deferred` returns the result.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar, cast

T = TypeVar("T")
Results = dict[Hashable, Any]
_THREADS_PER_AGENT = 2
_results: contextvars.ContextVar[Results | None] = contextvars.ContextVar("deferred", default=None)


@dataclass(eq=False, repr=False)
class Deferred(BaseException):
    """It is no `Exception`, so that the handlers on its way do not take it for a failure."""

    key: Hashable
    work: Callable[[], Any]
    agent: str | None


def deferred(key: Hashable, work: Callable[[], T], agent: str | None = None) -> T:
    """Returns the result of `work`, which must depend on `key` alone. Outside the functions below it just calls it.

    `agent` is whom it is done for, if the caller knows.
    """
    if (results := _results.get()) is None:
        return work()
    if key not in results:
        raise Deferred(key, work, agent)
    return cast(T, results[key])


async def finish_on_threads(attempt: Callable[[], Awaitable[T]], results: Results, agent: str | None = None) -> T:
    """Repeats `attempt` until it defers nothing, and adds to `results`.

    Each agent's work has threads of its own, so it delays no other's.
    """
    while True:
        try:
            with _using(results):
                return await attempt()
        except Deferred as slow:
            threads = _threads_of(slow.agent or agent)
            results[slow.key] = await asyncio.get_running_loop().run_in_executor(threads, slow.work)


async def without_stalling(function: Callable[[], T], agent: str) -> T:
    """Calls the function on the event loop, and does what it defers on the agent's threads."""

    async def attempt() -> T:
        return function()

    return await finish_on_threads(attempt, {}, agent)


def finish_here(attempt: Callable[[], T], before_work: Callable[[], None]) -> T:
    """Like `finish_on_threads`, on the caller's own thread. Inside that function it leaves the work to it."""
    if _results.get() is not None:
        return attempt()
    results: Results = {}
    while True:
        try:
            with _using(results):
                return attempt()
        except Deferred as slow:
            before_work()
            results[slow.key] = slow.work()


@contextmanager
def _using(results: Results) -> Iterator[None]:
    token = _results.set(results)
    try:
        yield
    finally:
        _results.reset(token)


@lru_cache(maxsize=64)
def _threads_of(agent: str | None) -> ThreadPoolExecutor:
    """Once one has dropped out of the cache, its threads finish their work and end."""
    return ThreadPoolExecutor(_THREADS_PER_AGENT, thread_name_prefix="pinfold-patterns")
