"""The two Temporal workers: one for an app's runs, and one for the swarm's enforcement."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    Replayer,
    UnsandboxedWorkflowRunner,
    Worker,
)

from pinfold.activities.chains import ChainActivities
from pinfold.activities.converter import converter_for
from pinfold.activities.heartbeat import heartbeating
from pinfold.activities.lifecycle import LifecycleActivities
from pinfold.activities.paced import Advance, PacedActivities
from pinfold.activities.runs import RunActivities
from pinfold.app.acting import Caller, ToolUse
from pinfold.app.catalog import Catalog
from pinfold.swarm.attempts import let_tools_finish, tell_of_running_tools, tools_of_run_done
from pinfold.swarm.core import Core
from pinfold.swarm.cosigning import keep_witnessed
from pinfold.swarm.pinning import hold_to_pins
from pinfold.swarm.rehearsal.shadowing import Follower
from pinfold.swarm.relay import relay
from pinfold.swarm.webhooks import Announcer
from pinfold.worker.reconciler import Reconciler
from pinfold.worker.server_binary import Notify
from pinfold.worker.wakeups import Wakeups, enforcement_queue
from pinfold.workflows.agent_run import AgentRun, Hosting
from pinfold.workflows.enforcement_chain import EnforcementChain

_WORKER_OPTIONS: dict[str, Any] = {
    # After a crash, this is how long Temporal goes on waiting for the dead worker's cache.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
    # Also how soon a running activity hears that its run was cancelled.
    "max_heartbeat_throttle_interval": timedelta(seconds=2),
    # By default Temporal hashes every loaded module, which takes a second with a framework among them.
    "build_id": "pinfold",
    "graceful_shutdown_timeout": timedelta(seconds=10),
}


class _Assembly:
    """An app's parts, as both a worker and a replayer take them."""

    def __init__(self, core: Core, catalog: Catalog) -> None:
        hold_to_pins(core, catalog)
        catalog.records()  # A server that cannot list its tools stops the worker now, and not in a run.
        host = RunActivities(core, catalog)
        parts = [adapter.worker_parts(host) for adapter in catalog.adapters]
        self.activities = [
            *host.all(),
            *LifecycleActivities(core, catalog).all(),
            *PacedActivities(core, catalog).all(),
        ]
        self.activities += (activity for part in parts for activity in part.activities)
        self.converter = converter_for(core, {k: v for part in parts for k, v in part.converters.items()})
        self.hosting = Hosting(catalog, core.settings)
        self.options: dict[str, Any] = {
            "plugins": [plugin for part in parts for plugin in part.plugins],
            # The sandbox would import the app anew for each run, and so break the identity of its agents and tools.
            "workflow_runner": UnsandboxedWorkflowRunner(),
            # Any error ends the run with its cause. Temporal's default is to retry the task for ever.
            "workflow_failure_exception_types": [Exception],
        }


class _OutlastingTools(Interceptor):
    """A worker that is stopping cancels its activities. This keeps them open until their tools' results are on record.

    Otherwise an activity's next attempt, on another worker, would take a tool that is still running for cut off.
    """

    def __init__(self, core: Core) -> None:
        self._core = core

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Outlasting(next, self._core)


class _Outlasting(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, core: Core) -> None:
        super().__init__(next)
        self._core = core

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        try:
            return await self.next.execute_activity(input)
        except asyncio.CancelledError:
            match input.args:
                case [Advance(run=run) | ToolUse(caller=Caller(run=run))] if activity.is_worker_shutdown():
                    with heartbeating():
                        await tools_of_run_done(self._core, run)
            raise


def app_worker(core: Core, temporal: Client, catalog: Catalog, *outer: Interceptor, **options: Any) -> Worker:
    app = _Assembly(core, catalog)
    config = temporal.config()
    config["data_converter"] = app.converter
    return Worker(
        Client(**config),
        task_queue=catalog.app,
        workflows=[AgentRun],
        activities=app.activities,
        interceptors=[*outer, app.hosting],
        **app.options,
        **_WORKER_OPTIONS | options,
    )


@asynccontextmanager
async def serving(
    core: Core, temporal: Client, catalog: Catalog, notify: Notify, **options: Any
) -> AsyncIterator[None]:
    """An app's worker, whose resources stay open until its last tool has ended."""
    async with catalog.resources.opened():
        try:
            async with app_worker(core, temporal, catalog, _OutlastingTools(core), **options):
                try:
                    yield
                finally:
                    tell_of_running_tools(core, notify)
        finally:
            await let_tools_finish(core, notify)


def replayer(core: Core, catalog: Catalog) -> Replayer:
    """Checks recorded histories against the present code."""
    app = _Assembly(core, catalog)
    workflows = [AgentRun, EnforcementChain]
    return Replayer(workflows=workflows, data_converter=app.converter, interceptors=[app.hosting], **app.options)


@asynccontextmanager
async def enforcing(core: Core, temporal: Client, wakeups: Wakeups, **options: Any) -> AsyncIterator[None]:
    """What every worker does for the swarm, with an app or without: chains, and the loops beside them."""
    await asyncio.to_thread(lambda: core.gate)  # A missing log key stops the worker now, and not in a run.
    async with Worker(
        temporal,
        task_queue=enforcement_queue(core.id),
        workflows=[EnforcementChain],
        activities=[ChainActivities(core).advance],
        workflow_runner=UnsandboxedWorkflowRunner(),
        workflow_failure_exception_types=[Exception],
        **_WORKER_OPTIONS | options,
    ):
        keepers = (wakeups, Reconciler(core, temporal, wakeups), core.sequencer, Announcer(core), Follower(core))
        duties = [*(each.run() for each in keepers), keep_witnessed(core), relay(core)]
        loops = list(map(asyncio.create_task, duties))
        try:
            yield
        finally:
            for loop in loops:
                loop.cancel()
            await asyncio.wait(loops)
