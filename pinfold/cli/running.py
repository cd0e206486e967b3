"""The work of `pinfold run`."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client as TemporalClient

from pinfold.app.catalog import Catalog
from pinfold.cli.failures import INTERRUPTED, report
from pinfold.cli.hosting import apply_first, until_stopped
from pinfold.cli.output import Output, as_text
from pinfold.cli.progress import Progress
from pinfold.cli.runs import unknown_outcome_lines
from pinfold.client import connection
from pinfold.client.client import Client, RunHandle
from pinfold.model.errors import Invalid, PinfoldError, RunCancelled, Unavailable
from pinfold.model.runs import RunStatus
from pinfold.model.showing import short
from pinfold.swarm.swarm import Swarm
from pinfold.worker.loading import load_app
from pinfold.worker.up import start

_WORKER_SECONDS = 3
_CANCEL_SECONDS = 10


def run_once(out: Output, reference: str | None, agent: str, text: str, options: Mapping[str, Any]) -> int:
    """Returns the exit code."""
    with Swarm.open() as swarm, out.running_users_code():
        app = load_app(reference)
        alone = not (connection.configured_cluster() or connection.running_up(swarm.home))
        if alone and app is None:
            raise Invalid("there is no app.py here, and no `pinfold up` is running", "Name the app with --app.")
        catalog = apply_first(out, swarm, app)
        owner = swarm.agent_info(agent).app
        served_here = app is not None and owner == app.name
        if owner and alone and not served_here:
            raise _no_worker(owner)
        work = _run(out, swarm, catalog, None if served_here else owner, agent, text, options)
        code = until_stopped(out, work)
    return INTERRUPTED if code is None else code


async def _run(
    out: Output,
    swarm: Swarm,
    catalog: Catalog | None,
    other_app: str | None,
    agent: str,
    text: str,
    options: Mapping[str, Any],
) -> int:
    async with start(swarm, catalog, "run", notify=out.note) as running:
        temporal = running.temporal
        if other_app:
            await _require_worker(temporal, other_app)
        # Without a catalog, so that the output is plain JSON and not a framework's result.
        starting = asyncio.create_task(Client(swarm, temporal, None).start(agent, text, **options))
        code = await _see_through(out, swarm, agent, starting)
        if running.server and swarm.agent_info(agent, on_behalf_of=options["on_behalf_of"]).chains:
            out.warn(f"{agent} has an open enforcement chain, which moves on only while `pinfold up` is running.")
        return code


async def _require_worker(temporal: TemporalClient, app: str) -> None:
    """Otherwise the run would wait, and happen whenever a worker next came up."""
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=app),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    deadline = asyncio.get_running_loop().time() + _WORKER_SECONDS
    with connection.reaching_temporal():
        while not (await temporal.workflow_service.describe_task_queue(request)).pollers:
            if asyncio.get_running_loop().time() > deadline:
                raise _no_worker(app)
            await asyncio.sleep(0.1)


async def _see_through(out: Output, swarm: Swarm, agent: str, starting: "asyncio.Task[RunHandle]") -> int:
    interrupted = False
    try:
        await asyncio.shield(starting)
    except asyncio.CancelledError:
        interrupted = True  # Temporal may already have the run, so it must be cancelled there.
    handle = await starting
    out.note(f"Run {short(handle.run_id)} of {agent} (workflow {handle.id})")
    result = asyncio.create_task(handle.result())
    async with (progress := Progress(out, swarm, handle)):
        if not interrupted:
            with suppress(asyncio.CancelledError):
                await asyncio.wait([result])
        if interrupted := interrupted or not result.done():
            out.note("Cancelling the run. A tool that has started is left to finish. Ctrl-C again leaves at once.")
            await handle.cancel()
            await asyncio.wait([result], timeout=_CANCEL_SECONDS)
    for call in swarm.unknown_outcomes():
        if call.run == handle.run_id:
            for line in unknown_outcome_lines(call):
                out.note(line)

    fields = {"id": handle.run_id, "workflow_id": handle.id, "agent": agent}
    if result.cancel():
        unfinished = RunCancelled("the run was told to cancel, and has not ended yet", "`pinfold runs` shows it.")
        report(out, unfinished, **fields, status=RunStatus.RUNNING, output=None)
        return INTERRUPTED
    try:
        output = result.result()
    except PinfoldError as error:
        code = report(out, error, **fields, status=_status(error), output=None)
        if isinstance(error, Unavailable):
            out.note("The run may go on once that is back. `pinfold runs` shows how it ends.")
        return INTERRUPTED if interrupted else code
    if out.as_json:
        out.json({**fields, "status": RunStatus.COMPLETED, "output": output})
    elif output is not None and not (out.is_one_screen() and output == progress.last_words):
        out.paragraphs(as_text(output, indent=2))
    return 0


def _status(error: PinfoldError) -> str:
    return "unknown" if isinstance(error, Unavailable) else RunStatus.after(error)


def _no_worker(app: str) -> Unavailable:
    return Unavailable(
        f"no worker serves the app {app}, so nothing was started",
        "Name that app with --app, or serve it with `pinfold up APP` or `pinfold worker APP`.",
    )
