"""Has a run go on from the step at which it failed, by resetting its workflow."""

import asyncio
from collections.abc import Sequence

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError, RPCStatusCode

from pinfold.client.connection import reaching_temporal
from pinfold.gate.retrying import check_retriable
from pinfold.model.documents import fresh_id
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.retries import RESET_WITHIN
from pinfold.model.runs import RunRetry, run_id
from pinfold.store.records import RunRow
from pinfold.swarm import orders
from pinfold.swarm.core import Core


async def retry(core: Core, temporal: TemporalClient, run: RunRow, rerun_tool: bool) -> None:
    """If Temporal fails after the store has opened the run, the reconciler closes it again."""
    check_retriable(run)
    with reaching_temporal():
        execution, events = await _history(temporal, run)
        fields = {"retried": run.id, "resets": run_id(execution), "rerun_tool": rerun_tool or None}
        verdict = await asyncio.to_thread(lambda: core.gate.submit(orders.order(core, RunRetry, **fields)))
        asked_again = set(verdict.receipts[0].evidence.get("asked_again", ()))
        try:
            async with asyncio.timeout(RESET_WITHIN.total_seconds()):
                asking = await _tasks_that_asked(temporal, events, asked_again)
                request = ResetWorkflowExecutionRequest(
                    namespace=temporal.namespace,
                    workflow_execution=WorkflowExecution(workflow_id=run.workflow_id, run_id=execution),
                    workflow_task_finish_event_id=min([_task_to_redo(events), *asking]),
                    reason="pinfold retry",
                    request_id=fresh_id()[:32],
                )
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


async def _tasks_that_asked(temporal: TemporalClient, events: Sequence[HistoryEvent], receipts: set[str]) -> list[int]:
    """For the steps that got these receipts. None from before a model's answer, which could come out otherwise."""
    tasks = []
    for event in reversed(events) if receipts else ():
        if event.HasField("activity_task_completed_event_attributes"):
            done = event.activity_task_completed_event_attributes
            scheduled = events[done.scheduled_event_id - 1].activity_task_scheduled_event_attributes
            if scheduled.activity_type.name != "call_tool":
                break
            task, result = scheduled.workflow_task_completed_event_id, done.result
        elif "result" in (marker := event.marker_recorded_event_attributes).details:  # A local activity's.
            task, result = marker.workflow_task_completed_event_id, marker.details["result"]
        else:
            continue
        for answer in await temporal.data_converter.decode(result.payloads):
            if isinstance(answer, dict) and receipts.intersection(each["id"] for each in answer.get("receipts", ())):
                tasks.append(task)
    return tasks


def _task_to_redo(events: Sequence[HistoryEvent]) -> int:
    tasks = [event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")]
    scheduled = {
        event.event_id: event.activity_task_scheduled_event_attributes
        for event in events
        if event.HasField("activity_task_scheduled_event_attributes")
    }
    if not tasks:  # Its worker died, or was ended, inside the first.
        return max(event.event_id for event in events if event.HasField("workflow_task_scheduled_event_attributes")) + 1
    # A graph or crew has its finished steps in the journal, and any of the others may be the one that failed.
    if any(each.activity_type.name == "find_steps" for each in scheduled.values()):
        return tasks[0]
    since = (event for event in events if event.event_id > max(scheduled, default=0))
    failed = (
        event.activity_task_failed_event_attributes.scheduled_event_id
        or event.activity_task_timed_out_event_attributes.scheduled_event_id
        for event in since
    )
    return min((scheduled[each].workflow_task_completed_event_id for each in failed if each), default=tasks[-1])
