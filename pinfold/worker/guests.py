"""Finds out whether the workflow of a guest run has ended."""

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from pinfold.model.guests import host_execution
from pinfold.model.runs import RunStatus
from pinfold.store.records import RunRow

_STATUSES = {
    WorkflowExecutionStatus.COMPLETED: RunStatus.COMPLETED,
    WorkflowExecutionStatus.FAILED: RunStatus.FAILED,
    WorkflowExecutionStatus.CANCELED: RunStatus.CANCELLED,
}
_GOING_ON = (None, WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def guest_ending(temporal: Client, run: RunRow) -> tuple[RunStatus, str] | None:
    """Reads no result or failure, since those are in the user's own encoding."""
    first = host_execution(run.execution)
    try:
        found = await temporal.get_workflow_handle(run.workflow_id).describe()
        if found.raw_info.first_run_id not in ("", first):
            found = await temporal.get_workflow_handle(run.workflow_id, run_id=first).describe()
            if found.status in _GOING_ON:
                return RunStatus.LOST, "the run's workflow ended, and its id was used again"
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        return RunStatus.LOST, "Temporal has no record of the run's workflow"
    if found.status is None or found.status in _GOING_ON:
        return None
    return _STATUSES.get(found.status, RunStatus.LOST), f"the run's workflow ended as {found.status.name.lower()}"
