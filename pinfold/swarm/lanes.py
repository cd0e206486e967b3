"""Takes agents' requests to the gate in turns, so that no agent's crowd out another's."""

import asyncio
import contextvars
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pinfold.model.calls import Claim
from pinfold.model.errors import Unavailable
from pinfold.model.verdict import Verdict
from pinfold.store.database import Database
from pinfold.store.stalls import after_queueing

T = TypeVar("T")
_MOST_IN_A_COMMIT = 64
_POSTGRES_THREADS = 8
_BURST_SECONDS = 2
_COMPANY_SECONDS = 1
# Fewer than a worker has slots for activities, or the held would crowd the others out there.
_MOST_HELD = 64


@dataclass
class _Job:
    agent: str
    work: Callable[[], Any]
    future: asyncio.Future[Any]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    queued_since: float = field(default_factory=time.monotonic)
    result: Any = None
    error: BaseException | None = None

    @property
    def is_denied(self) -> bool:
        verdict = self.result.verdict if isinstance(self.result, Claim) else self.result
        return isinstance(verdict, Verdict) and verdict.denial is not None


class Lanes:
    """On SQLite one thread decides all that wait, and commits them together.

    On PostgreSQL several do, but one at a time for each agent: its others would only wait for its lock.
    """

    def __init__(self, database: Database, most_denials_per_second: int) -> None:
        self._database = database
        self._width, self._most_together = (1, _MOST_IN_A_COMMIT) if database.is_sqlite else (_POSTGRES_THREADS, 1)
        self._threads = ThreadPoolExecutor(self._width, thread_name_prefix="pinfold-gate")
        self._brake = _Brake(most_denials_per_second)
        self._lock = threading.Lock()
        self._lanes: dict[str, deque[_Job]] = {}
        self._turns: deque[str] = deque()
        """The agents that have a job waiting, and none under way."""
        self._working = 0

    async def run(self, agent: str, work: Callable[[], T]) -> T:
        """`work` puts a request to the gate, and must not act on the verdict: that is durable only on return here."""
        job = _Job(agent, work, asyncio.get_running_loop().create_future())
        with self._lock:
            self._brake.see(agent)
            if agent not in self._lanes:
                self._lanes[agent] = deque()
                self._turns.append(agent)
            self._lanes[agent].append(job)
            if self._working < self._width and self._turns:
                self._threads.submit(self._work)
                self._working += 1
        result: T = await job.future
        if job.is_denied:
            await self._brake.hold(agent)
        return result

    def _work(self) -> None:
        while job := self._next(or_leave=True):
            jobs: list[_Job] = []
            agents: set[str] = set()
            denied: set[str] = set()
            try:
                with self._database.grouped():
                    while job:
                        jobs.append(job)
                        self._do(job)
                        if isinstance(job.error, Unavailable):
                            break  # Its answer must not wait while the next one stalls too.
                        agents.add(job.agent)
                        if job.is_denied:
                            denied.add(job.agent)
                        # Nobody's commit waits for a run of another agent's denials.
                        ending_at = denied if len(agents) > 1 else ()
                        job = self._next(ending_at) if len(jobs) < self._most_together else None
            except BaseException as error:
                for each in jobs:
                    each.error = error
            _answer(jobs)

    def _next(self, unless_of: Container[str] = (), or_leave: bool = False) -> _Job | None:
        with self._lock:
            if self._turns and self._turns[0] not in unless_of:
                return self._lanes[self._turns.popleft()].popleft()
            self._working -= or_leave
            return None

    def _do(self, job: _Job) -> None:
        try:
            if not job.future.cancelled():
                job.result = job.context.run(after_queueing, job.queued_since, job.work)
        except BaseException as error:
            job.error = error
        with self._lock:
            if self._lanes[job.agent]:
                self._turns.append(job.agent)
            else:
                del self._lanes[job.agent]


def _answer(jobs: list[_Job]) -> None:
    def settle(of_loop: list[_Job]) -> None:
        for job in of_loop:
            if job.future.cancelled():
                continue
            if job.error:
                job.future.set_exception(job.error)
            else:
                job.future.set_result(job.result)

    by_loop = defaultdict(list)
    for job in jobs:
        by_loop[job.future.get_loop()].append(job)
    for loop, of_loop in by_loop.items():
        with suppress(RuntimeError):  # It has closed.
            loop.call_soon_threadsafe(settle, of_loop)


class _Brake:
    """Holds back the news of an agent's denials past a rate, for as long as other agents use the gate too."""

    def __init__(self, per_second: int) -> None:
        self._gap = 1 / per_second
        self._due: dict[str, float] = {}
        self._last_agent: str | None = None
        self._shared_until = 0.0
        self._held: set[object] = set()

    def see(self, agent: str) -> None:
        if self._last_agent not in (None, agent):
            self._shared_until = time.monotonic() + _COMPANY_SECONDS
        self._last_agent = agent

    async def hold(self, agent: str) -> None:
        now = time.monotonic()
        if now > self._shared_until or len(self._held) >= _MOST_HELD:
            return
        due = self._due[agent] = max(self._due.get(agent, 0), now - _BURST_SECONDS) + self._gap
        if due > now:
            self._held.add(token := object())
            try:
                await asyncio.sleep(due - now)
            finally:
                self._held.discard(token)
