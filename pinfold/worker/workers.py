"""The two Temporal workers: one for an app's runs, and one for the swarm's enforcement."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from functools import cache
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
from pinfold.activities.lifecycle import LifecycleActivities, WorkerAddress
from pinfold.activities.runs import IDLE_SECONDS, RunActivities, TakeSteps, show_step
from pinfold.app.catalog import Catalog
from pinfold.client.connection import reaching_temporal
from pinfold.migrations.format_1.answers import with_old_record
from pinfold.migrations.format_1.workflows import carry_over_open_runs
from pinfold.model.documents import fresh_id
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
from pinfold.workflows.agent_run import AgentRun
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


# A run takes a slot for as long as any of its steps is under way, and a slow call must hold up no other run.
_MOST_LIVE_RUNS = 100_000
_WORKFLOW_OPTIONS: dict[str, Any] = {
    # The workflows run none of the user's code, so the sandbox would only cost time.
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
                case [TakeSteps(run=run)] if activity.is_worker_shutdown():
                    with heartbeating():
                        await tools_of_run_done(self._core, run)
            raise


@asynccontextmanager
async def app_worker(
    core: Core, temporal: Client, catalog: Catalog, *outer: Interceptor, name: str | None = None, **options: Any
) -> AsyncIterator[None]:
    """The app's workflows, which any of its workers may take, and a task queue of this worker's own for their steps.

    A worker with the `name` of one that has stopped gets that one's runs at once.
    """
    hold_to_pins(core, catalog)
    catalog.records()  # A server that cannot list its tools stops the worker now, and not in a run.
    config = temporal.config()
    config["data_converter"] = converter_for(core)
    client, runs = Client(**config), RunActivities(core, catalog, with_old_record)
    with reaching_temporal():
        await carry_over_open_runs(core, client, catalog.app)
    address = WorkerAddress(
        queue=f"{catalog.app[:100]}-worker-{name or fresh_id()[:12]}",
        heartbeat_timeout=core.settings.heartbeat_timeout,
        keeps_for=timedelta(seconds=IDLE_SECONDS),
    )
    async with AsyncExitStack() as stack:
        for adapter in catalog.adapters:
            await stack.enter_async_context(adapter.serving())
        stack.callback(runs.close)
        steps = Worker(
            client,
            task_queue=address.queue,
            activities=[runs.take_steps],
            interceptors=outer,
            max_concurrent_activities=_MOST_LIVE_RUNS,
            **_WORKER_OPTIONS | options,
        )
        await stack.enter_async_context(steps)
        stack.callback(runs.leave)
        workflows = Worker(
            client,
            task_queue=catalog.app,
            workflows=[AgentRun],
            activities=[*LifecycleActivities(core, catalog, address).all(), show_step],
            no_remote_activities=True,
            **_WORKFLOW_OPTIONS,
            **_WORKER_OPTIONS | options,
        )
        await stack.enter_async_context(workflows)
        yield


@asynccontextmanager
async def serving(
    core: Core, temporal: Client, catalog: Catalog, notify: Notify, **options: Any
) -> AsyncIterator[None]:
    """An app's worker, whose resources stay open until its last tool has ended."""
    notify = cache(notify)  # The same calls may be running before the worker stops and after.
    async with catalog.resources.opened():
        try:
            async with app_worker(core, temporal, catalog, _OutlastingTools(core), **options):
                try:
                    yield
                finally:
                    tell_of_running_tools(core, notify)
        finally:
            await let_tools_finish(core, notify)


def replayer(core: Core) -> Replayer:
    """Checks recorded histories against the present workflows."""
    return Replayer(workflows=[AgentRun, EnforcementChain], data_converter=converter_for(core), **_WORKFLOW_OPTIONS)


@asynccontextmanager
async def enforcing(core: Core, temporal: Client, wakeups: Wakeups, **options: Any) -> AsyncIterator[None]:
    """What every worker does for the swarm, with an app or without: chains, and the loops beside them."""
    await asyncio.to_thread(lambda: core.gate)  # A missing log key stops the worker now, and not in a run.
    async with Worker(
        temporal,
        task_queue=enforcement_queue(core.id),
        workflows=[EnforcementChain],
        activities=[ChainActivities(core).advance],
        **_WORKFLOW_OPTIONS,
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
