"""`max_execution_time`, which leaves out the time that a person takes to answer or approve.

Running out of time is a failed step. A run that resumes is faster, so it stops where it first did, not by the clock.
"""

from asyncio import CancelledError
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from itertools import count
from math import inf
from time import monotonic
from typing import Any, NoReturn

from pinfold.adapters.crewai.work import before_each_step, current_work, now
from pinfold.app.threads import blocking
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


def within_time(seconds: float, work: Callable[[], Any], late: Exception) -> Any:
    """Gives what `work` gives, or else abandons the crew with `late`."""
    step, kickoff, limit, taken = now().steps.name("time limit"), current_work().kickoff, _Limit(seconds), 0
    # After a `retry` the work may have run out of time again, at another step.
    lapses = next(each for each in count() if now().noted(f"{step} {each}") is None)
    most = now().noted(f"{step} {lapses - 1}") if now().has_step(step) else inf

    def count_step() -> None:
        nonlocal taken
        if taken >= most:
            raise CancelledError
        taken += 1

    async def fail() -> NoReturn:
        now().note(f"{step} {lapses}", taken)
        raise late

    with before_each_step(count_step):
        context = copy_context()
    context.run(WHILE_A_PERSON_DECIDES.set, limit.stopped)
    pool = ThreadPoolExecutor(max_workers=1)
    future = pool.submit(context.run, work)
    pool.shutdown(wait=False)
    while not wait([future], _LOOK_EVERY_SECONDS).done:
        if taken >= most or (most == inf and monotonic() >= limit.deadline):
            break
    if future.done() and most == inf:
        return future.result()
    most = taken
    try:
        return blocking(now().named(step).step(f"{current_work().speaker} runs out of time", (), fail))
    except Exception as error:
        kickoff.abandon(error)
