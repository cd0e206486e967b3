"""The activities in which a run takes its steps. None takes or gives content, but for a plain Temporal client's run."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.failures import failing_clearly
from pinfold.activities.heartbeat import heartbeating
from pinfold.activities.lifecycle import Ended, ended, finish
from pinfold.app.catalog import Catalog
from pinfold.model.base import Frozen
from pinfold.model.errors import RunCancelled
from pinfold.model.runs import RunStatus
from pinfold.model.steps import Taken
from pinfold.store import resumed, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.attempts import tools_of_run_done
from pinfold.swarm.core import Core
from pinfold.swarm.in_run import StartingOver
from pinfold.swarm.journal import Dropped, Opening, RunJournal
from pinfold.swarm.live import LiveRun, News, Suspended, Waiting
from pinfold.swarm.running import Wrap, next_opening, start_agent

_LAST_FLUSH_SECONDS = 2
IDLE_SECONDS = 30.0
"""After this long with no activity, as in a long wait, the agent is let go. The journal can bring it back."""


class TakeSteps(Frozen):
    run: str
    first_execution: str
    shown: int = 0
    """The position of the last step that the history has."""
    now: datetime | None = None
    """The end of a wait, if its timer has fired."""
    cancel: str | None = None
    """Why the run is cancelled."""


class Progress(Frozen):
    taken: tuple[Taken, ...] = ()
    doing: tuple[str, ...] = ()
    waiting: Waiting | None = None
    ended: Ended | None = None
    is_live: bool = True
    """Whether this worker still has the run."""


@dataclass
class _Kept:
    live: LiveRun
    opening: Opening
    idle: asyncio.TimerHandle | None = None
    attendees: int = 0


class RunActivities:
    def __init__(self, core: Core, catalog: Catalog, wrap: Wrap) -> None:
        self._core = core
        self._catalog = catalog
        self._wrap = wrap
        self._runs: dict[str, _Kept] = {}
        self._loading: dict[str, asyncio.Task[_Kept | Ended]] = {}
        self._signals: set[asyncio.Task[None]] = set()
        self._is_leaving = False

    def leave(self) -> None:
        """The worker is about to stop. Its runs finish the steps that they are in, and go on elsewhere."""
        self._is_leaving = True
        for kept in self._runs.values():
            kept.live.leave()

    def close(self) -> None:
        for signal in self._signals:
            signal.cancel()
        for run, kept in list(self._runs.items()):
            self._let_go(run, kept)

    @activity.defn(name="take_steps")
    @failing_clearly
    async def take_steps(self, take: TakeSteps) -> Progress:
        """Lets the run's agent go on, until it has ended, waits, or has steps to show."""
        with heartbeating():
            if (stale := self._runs.get(take.run)) and stale.live.journal.run.first_execution != take.first_execution:
                self._let_go(take.run, stale)  # The run has another workflow now, and perhaps an amended journal.
            if isinstance(kept := self._runs.get(take.run) or await self._load_once(take), Ended):
                return Progress(ended=kept)
            kept.attendees += 1
            if kept.idle:
                kept.idle.cancel()
            news = News()
            try:
                if self._is_leaving:
                    kept.live.leave()
                if take.cancel:
                    kept.live.cancel(RunCancelled(take.cancel))
                await kept.live.journal.mark_waiting(False)
                news = await kept.live.attend(take.shown, take.now)
                progress = await self._progress(take.run, kept, news)
                await kept.live.journal.mark_waiting(progress.waiting is not None)
                return progress
            except Dropped:
                self._let_go(take.run, kept)
                return Progress(is_live=False)
            except asyncio.CancelledError:
                # The worker's time to stop is up. The next one should find every step that has ended.
                with suppress(Dropped, TimeoutError):
                    async with asyncio.timeout(_LAST_FLUSH_SECONDS):
                        await kept.live.flush()
                raise
            finally:
                kept.attendees -= 1
                self._let_go_later(take.run, kept, news.waiting)

    async def _progress(self, run: str, kept: _Kept, news: News) -> Progress:
        live = kept.live
        if (outcome := live.outcome) is None or len(live.unshown) > len(news.taken):
            return Progress(**vars(news), is_live=not self._is_leaving)
        if isinstance(outcome, Suspended):
            await live.flush()
            self._let_go(run, kept)
            return Progress(taken=news.taken, **outcome.news)
        if isinstance(outcome, Dropped):
            raise outcome
        if isinstance(outcome, StartingOver):
            await tools_of_run_done(self._core, run)
            await live.journal.start_over(next_opening(kept.opening, live, outcome))
            self._let_go(run, kept)
            return Progress(taken=news.taken)
        end = await finish(self._core, live, kept.opening, outcome)
        self._let_go(run, kept)
        return Progress(taken=news.taken, ended=end)

    async def _load_once(self, take: TakeSteps) -> _Kept | Ended:
        """A cancellation's activity may come while the first is still loading."""
        if take.run not in self._loading:
            loading = self._loading[take.run] = asyncio.create_task(self._load(take))
            loading.add_done_callback(lambda _: self._loading.pop(take.run))
        return await asyncio.shield(self._loading[take.run])

    async def _load(self, take: TakeSteps) -> _Kept | Ended:
        workflow_id = activity.info().workflow_id or ""
        workflow = activity.client().get_workflow_handle(workflow_id)

        def take_up(tx: Transaction) -> None:
            if tables.runs.get(tx, id=take.run).status is RunStatus.RUNNING:
                resumed.take_up(tx, take.run, workflow_id, take.first_execution)

        async def wake() -> None:
            """Outlasts an outage of Temporal, since nothing else may bring the workflow back for days."""
            while True:
                try:
                    return await workflow.signal("wake")
                except RPCError as error:
                    if error.status is RPCStatusCode.NOT_FOUND:  # It has ended.
                        return None
                await asyncio.sleep(1)

        def on_news() -> None:
            self._signals.add(signal := asyncio.create_task(wake()))
            signal.add_done_callback(self._signals.remove)

        # A call that this worker still runs would look cut off to the agent that starts again.
        await tools_of_run_done(self._core, take.run)
        journal = await RunJournal.load(self._core, take.run, first=take_up)
        if journal.run.status is not RunStatus.RUNNING:
            return await ended(self._core, journal)
        live = LiveRun(self._core, journal, on_news)
        kept = self._runs[take.run] = _Kept(live, await start_agent(live, self._catalog, self._wrap))
        self._let_go_later(take.run, kept, None)
        return kept

    def _let_go_later(self, run: str, kept: _Kept, waiting: Waiting | None) -> None:
        if self._runs.get(run) is kept and not kept.attendees:
            own_timer = (waiting and kept.live.own_timers.seconds_to_next()) or 0
            kept.idle = kept.live.loop.call_later(IDLE_SECONDS + own_timer, partial(self._let_go, run, kept))

    def _let_go(self, run: str, kept: _Kept) -> None:
        if self._runs.get(run) is kept:
            del self._runs[run]
        if kept.idle:
            kept.idle.cancel()
        kept.live.end(Dropped())


@activity.defn(dynamic=True)
async def show_step(receipts: Sequence[RawValue]) -> RawValue:
    """Enters a step in the history under its own name, with its receipts as the result."""
    return receipts[0]
