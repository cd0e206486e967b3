"""The faults. Each takes the site and a source of chance, and has mended what it can when it returns."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, suppress

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError

import pinfold
from pinfold.store import tables
from pinfold.swarm.swarm import core_of

_AIM_SECONDS = 15
_CHAIN_SECONDS = 60
_HELD_SECONDS = 3


async def kill_worker(site, chance):
    chance.choice(site.workers).kill()


async def kill_worker_in_a_tool(site, chance):
    seen, inside = len(site.effects()), []
    with suppress(TimeoutError):
        async with asyncio.timeout(_AIM_SECONDS):
            while not (inside := [each["pid"] for each in site.effects()[seen:] if each["tool"] != "stock"]):
                await asyncio.sleep(0.02)
    caught = [worker for worker in site.workers if worker.process.popen.pid in inside]
    chance.choice(caught or site.workers).kill()


async def kill_gateway(site, chance):
    site.gateway.kill()


async def kill_temporal(site, chance):
    async with site.tampering:
        await site.kill_temporal()
        await asyncio.sleep(chance.uniform(0, 1))
        await site.start_temporal()


async def kill_postgres(site, chance):
    async with site.tampering:
        await asyncio.to_thread(site.postgres.kill)
        await asyncio.sleep(chance.uniform(0, 1))
        await site.start_postgres()


async def cut_connections(site, chance):
    """The worst moment is when the other end has acted, and its answer is lost."""
    wires = [(site.temporal_wire, b""), (site.gateway_wire, b"POST /v1/envelopes"), (site.database_wire, b"COMMIT")]
    wire, words = chance.choice([each for each in wires if each[0]])
    await wire.cut_after(words)


async def fill_disk(site, chance):
    async with site.tampering:
        site.was_full |= {"temporal", "postgresql"}
        with (site.disk / "filler").open("wb", buffering=0) as filler:
            with suppress(OSError):
                space = os.statvfs(site.disk)
                nearly_all = space.f_bavail * space.f_frsize - 2**24
                await asyncio.to_thread(os.posix_fallocate, filler.fileno(), 0, nearly_all)
            filler.seek(0, os.SEEK_END)
            until = asyncio.get_running_loop().time() + chance.uniform(1, 3)
            while asyncio.get_running_loop().time() < until:
                with suppress(OSError):
                    while filler.write(bytes(65536)):
                        pass
                await asyncio.sleep(0.05)
        (site.disk / "filler").unlink()


async def terminate_chain(site, chance):
    with suppress(TimeoutError):
        async with asyncio.timeout(_CHAIN_SECONDS):
            while True:
                with suppress(pinfold.Unavailable, RPCError):
                    if chains := await core_of(site.swarm).database.aread(tables.open_chains.all):
                        return await site.temporal.get_workflow_handle(chains[-1].workflow_id).terminate("by hand")
                await asyncio.sleep(0.1)
    return "missed"


async def refuse_a_model_call(site, chance):
    """The run fails after it has paid, and the operator retries it."""
    site.refuses_next_model_call = True
    while site.refuses_next_model_call:
        await asyncio.sleep(0.05)


async def terminate_run(site, chance):
    """The run is lost, and the operator retries it."""
    await _to_a_run_that_has_paid(site, lambda workflow: workflow.terminate("by hand"))


async def reset_run(site, chance):
    """Temporal's own reset, to any point of the run's history."""

    async def reset(workflow):
        events = (await workflow.fetch_history()).events
        points = [each.event_id for each in events if each.HasField("workflow_task_completed_event_attributes")]
        request = ResetWorkflowExecutionRequest(
            namespace=site.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=workflow.id),
            workflow_task_finish_event_id=chance.choice(points),
            reason="by hand",
            request_id=chance.randbytes(16).hex(),
        )
        await site.temporal.workflow_service.reset_workflow_execution(request)

    await _to_a_run_that_has_paid(site, reset)


async def deploy_changed_code(site, chance):
    """Replaces the workers one at a time, from a moment at which the plain clerk has a payment to come back to."""
    await _next_payment(site, "plain-clerk")
    os.environ["FAULTS_VERSION"] = str(int(os.environ.get("FAULTS_VERSION", "0")) + 1)
    for worker in site.workers:
        async with worker.stopped():
            pass


async def restore_a_backup(site, chance):
    """The site dies in mid-work, and all that is left is a backup of that moment. Temporal's state is gone too."""
    async with site.tampering, site.without_callers():
        await _until_runs_are_taken_up(site)
        async with AsyncExitStack() as down:
            for each in (*site.workers, site.gateway):
                await down.enter_async_context(each.stopped(signal.SIGKILL))
            await site.command("backup", backup := site.folder / f"backup-{chance.randbytes(4).hex()}")
            await site.restore(backup)
            before = len(site.effects())
        while not all(worker.is_ready for worker in site.workers):
            await asyncio.sleep(0.1)
        await asyncio.sleep(_HELD_SECONDS)
        site.ran_while_held += site.effects()[before:]
        await site.command("held", "--resume", "--all")


async def _until_runs_are_taken_up(site):
    """Until then only Temporal has a run, so a backup lacks it."""

    def are_all_there(tx):
        return all(tables.runs.find(tx, id=run) for run in site.started_runs)

    with suppress(TimeoutError):
        async with asyncio.timeout(_CHAIN_SECONDS):
            while True:
                await asyncio.sleep(0.1)
                with suppress(pinfold.Unavailable):
                    if await core_of(site.swarm).database.aread(are_all_there):
                        return


async def _next_payment(site, clerk=None):
    """Returns its run."""
    seen = len(site.effects())
    while True:
        for each in site.effects()[seen:]:
            if each["tool"] == "pay" and clerk in (None, each["agent"]):
                return each["run"]
        await asyncio.sleep(0.02)


async def _to_a_run_that_has_paid(site, do):
    while True:
        with suppress(pinfold.Unavailable, RPCError):
            run = await site.client.attach(await _next_payment(site))
            return await do(site.temporal.get_workflow_handle(run.id))


ALWAYS = [
    *(kill_worker, kill_worker_in_a_tool, kill_gateway, kill_temporal, cut_connections, terminate_chain),
    *(refuse_a_model_call, terminate_run, reset_run, deploy_changed_code, restore_a_backup),
]


def possible(site):
    return [*ALWAYS, *[kill_postgres] * bool(site.postgres), *[fill_disk] * site.has_own_disk]
