"""A run whose workflow is reset or terminated in Temporal."""

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

import pinfold
from tests.provider import Held, calling


def refund(order):
    return calling("refund", order=order, amount=5)


async def reset_to_its_start(rig, run):
    events = (await rig.temporal.get_workflow_handle(run.id).fetch_history()).events
    first = next(each for each in events if each.HasField("workflow_task_completed_event_attributes"))
    request = ResetWorkflowExecutionRequest(
        namespace=rig.temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=run.id),
        workflow_task_finish_event_id=first.event_id,
        request_id=run.run_id,
    )
    await rig.temporal.workflow_service.reset_workflow_execution(request)


async def test_a_reset_in_mid_run_repeats_nothing(rig):
    held = Held(refund("A2"))
    rig.provider.answers += [refund("A1"), held]
    run = await rig.start()
    await rig.until(held.arrived.is_set)

    await reset_to_its_start(rig, run)
    held.release()

    assert await rig.result(run) == "Done."
    assert rig.effects == [("refund", "A1", "clerk"), ("refund", "A2", "clerk")]
    assert [len(request.results) for request in rig.requests] == [0, 1, 2]
    assert rig.endings() == ["completed"]


async def test_a_reset_of_a_finished_run_repeats_nothing(rig):
    rig.provider.answers += [refund("A1"), "Done.", refund("A2")]
    run = await rig.start()
    await rig.temporal.get_workflow_handle(run.id).result()

    await reset_to_its_start(rig, run)

    await rig.temporal.get_workflow_handle(run.id).result()
    assert await rig.result(run) == "Done."
    assert (rig.effects, len(rig.requests), rig.endings()) == ([("refund", "A1", "clerk")], 2, ["completed"])


async def test_a_run_that_was_terminated_goes_on_after_a_retry(rig):
    rig.provider.answers += [refund("A1"), refund("asked-A2")]
    run = await rig.start()
    await rig.until(rig.swarm.approvals)
    await rig.temporal.get_workflow_handle(run.id).terminate()
    with pytest.raises(pinfold.RunFailed):
        await rig.result(run)
    await rig.until(rig.endings)

    retried = await rig.client.retry(run.run_id)
    rig.approver.approve(*await rig.until(rig.swarm.approvals))

    assert await rig.result(retried) == "Done."
    assert rig.effects == [("refund", "A1", "clerk"), ("refund", "asked-A2", "clerk")]
    assert [len(request.results) for request in rig.requests] == [0, 1, 2]
    assert rig.endings() == ["lost", "completed"]
