"""Has a run go on from the step at which it failed, by resetting its workflow."""

import asyncio
from collections.abc import Sequence

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.binding import confirm
from pinfold.client.connection import reaching_temporal
from pinfold.client.reset_point import reset_point
from pinfold.gate.retrying import check_retriable, plan_retry
from pinfold.model.documents import fresh_id
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.retries import RESET_WITHIN
from pinfold.model.runs import RunRetry, run_id
from pinfold.store.records import RunRow
from pinfold.store.stalls import on_thread
from pinfold.swarm import orders
from pinfold.swarm.core import Core


async def retry(core: Core, temporal: TemporalClient, run: RunRow, rerun_tool: bool) -> None:
    """If Temporal fails after the store has opened the run, the reconciler closes it again."""
    check_retriable(run)
    await confirm(core, temporal)
    with reaching_temporal():
        execution, events = await _history(temporal, run)
        resets = run_id(execution)
        plan = await core.database.aread(lambda tx: plan_retry(tx, run, resets, rerun_tool))
        request = ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.workflow_id, run_id=execution),
            workflow_task_finish_event_id=await reset_point(events, plan, temporal.data_converter),
            reason="pinfold retry",
            request_id=fresh_id()[:32],
        )
        fields = {"retried": run.id, "resets": resets, "rerun_tool": rerun_tool or None}
        await on_thread(lambda: core.gate.submit(orders.order(core, RunRetry, **fields)))
        try:
            async with asyncio.timeout(RESET_WITHIN.total_seconds()):
                await temporal.workflow_service.reset_workflow_execution(request, retry=True)
        except TimeoutError:
            advice = "If the run is listed as ended again in a minute or two, retry it then."
            raise Unavailable(f"Temporal did not reset the run {run.id[:12]} in time", advice) from None


async def _history(temporal: TemporalClient, run: RunRow) -> tuple[str, Sequence[HistoryEvent]]:
    """Of its latest execution."""
    try:
        found = await temporal.get_workflow_handle(run.workflow_id).describe()
        if (found.raw_info.first_run_id or found.run_id) == run.execution:
            handle = temporal.get_workflow_handle(run.workflow_id, run_id=found.run_id)
            return found.run_id, (await handle.fetch_history()).events
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
    raise Invalid(f"Temporal no longer has the history of the run {run.id[:12]}", "Start a new run.")
