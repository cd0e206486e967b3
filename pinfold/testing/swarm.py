"""A swarm for one test: the real gate, store and workflows, on a server whose time the test moves."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self, Unpack

from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError, RPCStatusCode
from temporalio.testing import WorkflowEnvironment

from pinfold.activities.converter import converter_for
from pinfold.app.app import App
from pinfold.app.catalog import Catalog
from pinfold.app.stand_in import StandIn
from pinfold.client.client import Client, RunHandle, RunOptions
from pinfold.model.errors import Invalid
from pinfold.model.settings import Settings
from pinfold.model.times import duration
from pinfold.store import cases, search, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.apply import Applied, apply
from pinfold.swarm.constitutions import ConstitutionInfo
from pinfold.swarm.core import Core
from pinfold.swarm.swarm import Swarm
from pinfold.testing.skipping import SkippingClock, start_server, timers_if_idle
from pinfold.worker.wakeups import Wakeups
from pinfold.worker.workers import app_worker, enforcing

_LOOK_AGAIN_SECONDS = 0.01


class TestSwarm(Swarm):
    """Time is skipped only while every workflow is waiting, and only as far as the test asks."""

    __test__ = False

    def __init__(self, core: Core, clock: SkippingClock, server: WorkflowEnvironment) -> None:
        super().__init__(core)
        # Not the server's own client, which skips time whenever a result is awaited, past mail still on its way.
        self.temporal = TemporalClient(server.client.service_client, data_converter=server.client.data_converter)
        self._clock = clock
        self._server = server
        self._wakeups = Wakeups(core, self.temporal)
        self._apps: dict[str, tuple[Catalog, AsyncExitStack]] = {}
        self._caching: set[str] = set()
        self._started: set[str] = set()

    @classmethod
    @asynccontextmanager
    async def running(cls, home: Path, *, admission: str = "closed", **settings: Any) -> AsyncIterator[Self]:
        """A new swarm in `home`. It never uses the store or keys that the environment names."""
        clock = SkippingClock()
        own = Settings.load(home=home, **{"database_url": "", "keys_dir": home / "keys", **settings})
        core = Core.create(own, admission, clock)
        async with AsyncExitStack() as stack:
            stack.callback(core.database.close)
            server = await stack.enter_async_context(await start_server(converter_for(core)))
            swarm = cls(core, clock, server)
            await stack.enter_async_context(enforcing(core, swarm.temporal, swarm._wakeups))
            try:
                yield swarm
            finally:
                for _, worker in swarm._apps.values():
                    await worker.aclose()

    @property
    def now(self) -> datetime:
        return self._clock()

    def govern(self, policy: str, engine: str | None = None) -> ConstitutionInfo:
        """`activate`, from text."""
        files = {self.home / "constitution.cedar": policy, self.home / "engine.yaml": engine}
        for file, text in files.items():
            file.write_text(text or "", encoding="utf-8")
        return self.activate(*(file for file, text in files.items() if text is not None))

    async def deploy(self, app: App, *, model: str | StandIn | None = None, restartable: bool = False) -> Applied:
        """Applies the app and starts its worker, in place of any earlier one. `model` replaces every agent's own.

        Only a `restartable` worker can be replaced while it has runs, since this server never gives up on a worker
        that has cached one. It replays a run at every step instead, which is slow for a long one.
        """
        if app.name in self._caching and any(run.app == app.name for run in self._read(tables.open_runs.all)):
            raise Invalid(f"the worker of {app.name} has runs, which would hang", "Deploy with `restartable=True`.")
        catalog, worker = app.catalog(model), AsyncExitStack()
        applied = apply(self._core, app, catalog)
        if app.name in self._apps:
            await self._apps.pop(app.name)[1].aclose()
        # One task at a time, or else each would evict another that is in a local activity.
        options = {"max_cached_workflows": 0, "max_concurrent_workflow_tasks": 1} if restartable else {}
        await worker.enter_async_context(catalog.resources.opened())
        await worker.enter_async_context(app_worker(self._core, self.temporal, catalog, name="test", **options))
        self._apps[app.name] = catalog, worker
        (self._caching.discard if restartable else self._caching.add)(app.name)
        return applied

    async def run(self, agent: object, input: Any = None, **options: Unpack[RunOptions]) -> Any:
        """Runs an agent to its end, skipping whatever time it waits."""
        return await self.result(await self.start(agent, input, **options))

    async def start(self, agent: object, input: Any = None, **options: Unpack[RunOptions]) -> RunHandle:
        handle = await self.client(agent).start(agent, input, **options)
        self._started.add(handle.id)
        return handle

    async def result(self, handle: RunHandle) -> Any:
        """Waits for a run, skipping to the next timer whenever the run has one and nothing else is happening."""
        result = asyncio.ensure_future(handle.result())
        try:
            while not (await asyncio.wait([result], timeout=5 * _LOOK_AGAIN_SECONDS))[0]:
                if (timers := await self._timers()) and timers.get(handle.id):
                    await self._clock.skip_to(min(time for times in timers.values() for time in times), self._server)
            return result.result()
        finally:
            result.cancel()

    def client(self, agent: object) -> Client:
        """A client for the deployed app that has this agent."""
        for catalog, _ in self._apps.values():
            if any(agent is member.source or agent == name for name, member in catalog.members.items()):
                return Client(self, self.temporal, catalog)
        raise Invalid(f"no deployed app has the agent {getattr(agent, 'name', agent)!r}", "Await `swarm.deploy(app)`.")

    async def settle(self) -> None:
        """Waits until all mail is handled, and every run and chain has either ended or is waiting."""
        await self.advance(timedelta(0))

    async def advance(self, span: str | timedelta) -> None:
        """Moves time on, letting all that falls due on the way happen at its own time."""
        end = self.now + duration(span, "advance")
        while True:
            while (timers := await self._timers()) is None:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            due = min((time for times in timers.values() for time in times if time <= end), default=None)
            if due is None and self.now >= end:
                return
            await self._clock.skip_to(due or end, self._server)

    async def _timers(self) -> dict[str, list[datetime]] | None:
        """The timers of each workflow. None unless the whole swarm is at rest."""
        await self._wakeups.drain()
        before, timers = await self._core.database.aread(self._state), {}
        if before is None:
            return None
        for workflow_id in {*before[1], *self._started}:
            try:
                found = timers_if_idle(await self.temporal.get_workflow_handle(workflow_id).fetch_history())
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:
                    raise
                found = []
            if found is None:
                return None
            timers[workflow_id] = found
        # A workflow that was looked at early may since have been woken by one that was looked at late.
        return timers if await self._core.database.aread(self._state) == before else None

    def _state(self, tx: Transaction) -> tuple[int, set[str]] | None:
        """The latest receipt and the open workflows. None while something is about to start."""
        latest = search.last_seq.one(tx)
        for delivery in tables.waiting_deliveries.all(tx, now=tx.now):
            if delivery.waiting_for_app in self._apps and cases.may_start_run(tx, delivery):
                return None
        if tables.next_wakeups.all(tx, after=0, limit=1):
            return None
        chains, runs = tables.open_chains.all(tx), tables.open_runs.all(tx)
        if any(run.is_due_a_workflow for run in runs):
            return None
        return latest, {*(chain.workflow_id for chain in chains), *(run.workflow_id for run in runs)}
