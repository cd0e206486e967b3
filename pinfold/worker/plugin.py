"""The plugin that puts a user's own Temporal worker behind the gate."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any

from temporalio import activity, worker
from temporalio.client import Client, WorkflowHistory

from pinfold.activities.binding import confirm, while_bound
from pinfold.activities.converter import converter_for
from pinfold.adapters.temporal.adapter import TemporalAdapter
from pinfold.adapters.temporal.gating import Attempt, as_failure
from pinfold.adapters.temporal.stamps import stamp_of_call, stamping
from pinfold.adapters.temporal.tools import GatedActivity, name_of
from pinfold.app.app import App
from pinfold.app.catalog import Catalog
from pinfold.model.documents import fresh_id
from pinfold.model.errors import Invalid, PinfoldError, Unavailable
from pinfold.store import tables
from pinfold.swarm.attempts import let_tools_finish
from pinfold.swarm.core import Core
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.worker.wakeups import Wakeups
from pinfold.worker.workers import enforcing

logger = logging.getLogger("pinfold")
_Replaying = AbstractAsyncContextManager[AsyncIterator[worker.WorkflowReplayResult]]


class WorkerPlugin(worker.Plugin):
    def __init__(self, app: App, *, swarm: Swarm | None = None) -> None:
        """Gates the app's `Activities` on a Temporal worker, and runs the swarm's enforcement beside it.

        The app must have been applied. The swarm is by default the one that the environment names.
        """
        self._app = app
        self._swarm = swarm

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        gate = _Gate(self, self._app.catalog(), config)
        config["interceptors"] = [*config.get("interceptors", ()), gate]
        return config

    async def run_worker(self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]) -> None:
        interceptors = list(worker.config(active_config=True).get("interceptors", ()))
        gate = [each for each in interceptors if isinstance(each, _Gate) and each.plugin is self][-1]
        async with AsyncExitStack() as stack:
            try:
                if gate.served:
                    _check_is_innermost(interceptors[interceptors.index(gate) :])
                    swarm = self._swarm or stack.enter_context(await asyncio.to_thread(Swarm.open))
                    await gate.open(core_of(swarm), worker, stack)
            except Exception:
                # Leaving `async with worker` waits for ever unless the worker has run.
                await asyncio.gather(worker.shutdown(), next(worker))
                raise
            await next(worker)

    def configure_replayer(self, config: worker.ReplayerConfig) -> worker.ReplayerConfig:
        return config

    def run_replayer(
        self,
        replayer: worker.Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[[worker.Replayer, AsyncIterator[WorkflowHistory]], _Replaying],
    ) -> _Replaying:
        return next(replayer, histories)


class _Gate(worker.Interceptor):
    """The plugin's part in one worker."""

    def __init__(self, plugin: WorkerPlugin, catalog: Catalog, config: worker.WorkerConfig) -> None:
        self.plugin = plugin
        self._catalog = catalog
        self._declared = _declared(catalog)
        self._open: tuple[Core, worker.Worker] | None = None
        if config.get("task_queue") == catalog.app:
            raise Invalid(
                f"the task queue {catalog.app} has the app's name, so `pinfold up` would take this worker's tasks",
                "Give the app another name.",
            )
        registered = {name_of(each): each for each in config.get("activities", ())}
        self.served = self._declared.keys() & registered.keys()
        on_threads = isinstance(config.get("activity_executor"), ThreadPoolExecutor | None)
        for name in sorted(self.served):
            if self._declared[name][1].blocks and not on_threads:
                raise Invalid(
                    f"the activity {name} would run in another process, where no agent is acting",
                    "Give the worker a ThreadPoolExecutor, or make the activity async.",
                )
            if GatedActivity(registered[name]).tool.parameters != self._declared[name][1].tool.parameters:
                raise Invalid(f"the worker's activity {name} has other arguments than the app's", "Give both the same.")
        lacking = ", ".join(sorted(self._declared.keys() - self.served))
        if lacking and None in registered:
            raise Invalid(f"the worker's dynamic activity would stand in for {lacking}", "Register those by name.")
        if lacking and registered:
            logger.warning("Not on this worker, and gated only where another has the plugin too: %s", lacking)
        if others := ", ".join(sorted(name or "the dynamic one" for name in registered.keys() - self.served)):
            logger.info("Not among the activities of the app %s, and so not gated by it: %s", catalog.app, others)

    async def open(self, core: Core, host: worker.Worker, stack: AsyncExitStack) -> None:
        await asyncio.to_thread(self._check_applied, core)
        converter = converter_for(core)
        temporal = Client(host.client.service_client, namespace=host.client.namespace, data_converter=converter)
        await confirm(core, temporal)
        await stack.enter_async_context(self._catalog.resources.opened())
        # One connection takes a second worker for a task queue only under another build id.
        await stack.enter_async_context(enforcing(core, temporal, Wakeups(core, temporal), build_id=fresh_id()))
        stack.push_async_callback(let_tools_finish, core, logger.warning)
        await stack.enter_async_context(while_bound(core, temporal))
        self._open = core, host

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return stamping(self._declared)

    def intercept_activity(self, next: worker.ActivityInboundInterceptor) -> worker.ActivityInboundInterceptor:
        return _Inbound(next, self) if activity.info().activity_type in self._declared else next

    async def attempt(self, input: worker.ExecuteActivityInput, body: Callable[[], Awaitable[Any]]) -> Any:
        if self._open is None:
            raise Unavailable("this worker could not open its swarm, and is stopping")
        (core, host), (agent, gated) = self._open, self._declared[activity.info().activity_type]
        await confirm(core, host.client, recently=True)
        stamp = await stamp_of_call(input.headers, host.client)
        return await Attempt(core, self._catalog, agent, gated, stamp).run(input.args, body)

    def _check_applied(self, core: Core) -> None:
        """A refusal is not retried, so a worker that is out of step with the swarm would fail workflows."""
        for name in sorted(self.served):
            agent, gated = self._declared[name]
            row = core.database.read(partial(tables.tools.find, name=name))
            owner = core.database.read(partial(tables.agents.find, name=agent))
            if not (
                row and row.record.parameters == gated.tool.parameters and owner and owner.app == self._catalog.app
            ):
                raise Invalid(f"the swarm has no record of {agent}'s activity {name} as it is", "Run `pinfold apply`.")
            core.actor(agent)  # Reads its key.


class _Inbound(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, gate: _Gate) -> None:
        super().__init__(next)
        self._gate = gate

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        try:
            return await self._gate.attempt(input, partial(self.next.execute_activity, input))
        except PinfoldError as error:
            raise as_failure(error) from None


def _declared(catalog: Catalog) -> dict[str, tuple[str, GatedActivity]]:
    adapter = next((each for each in catalog.adapters if isinstance(each, TemporalAdapter)), None)
    if adapter is None or not adapter.gated:
        raise Invalid(
            f"the app {catalog.app} has no activities to gate",
            'List `pinfold.Activities("AGENT", [ACTIVITY, ...])` among its agents.',
        )
    return adapter.gated


def _check_is_innermost(inside: list[worker.Interceptor]) -> None:
    if other := next((each for each in inside if not isinstance(each, _Gate)), None):
        raise Invalid(
            f"the interceptor {type(other).__name__} could change an activity's arguments after they are judged",
            "List `WorkerPlugin` last among the worker's plugins.",
        )
