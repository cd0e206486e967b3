import pytest

import pinfold
from tests.provider import calling, failing


async def test_a_failed_run_goes_on_from_where_it_failed(rig):
    rig.provider.script = lambda request: failing(401) if request.results else calling("refund", order="A1", amount=5)
    run = await rig.start()
    with pytest.raises(pinfold.RunFailed):
        await rig.result(run)
    assert run.run_id in [each.id for each in rig.swarm.runs(status="failed")]
    rig.provider.reset()
    rig.provider.script = lambda _: "Done."

    # A plain agent's model is a tool.
    retried = await rig.client.retry(run.run_id[:12], rerun_tool=not rig.framework.has_models)

    assert await rig.result(retried) == "Done."

    assert rig.effects == [("refund", "A1", "clerk")]
    assert [request.results for request in rig.requests] == [["Refunded A1."]]
    assert rig.endings() == ["failed", "completed"]
    assert rig.swarm.runs()[-1].status == "completed"


async def test_a_run_that_a_quarantine_ended_goes_on_after_the_release(rig):
    run = await rig.quarantined_in_mid_run()
    rig.swarm.release("clerk")

    assert await rig.result(await rig.client.retry(run.run_id)) == "Done."

    assert rig.endings() == ["denied", "completed"]
    # A refusal that the model was told of stands. One that ended the run is judged anew.
    first, second = rig.requests[-1].results
    paid = ["A1"] if "subject_quarantined" in second else ["A1", "A2"]
    assert [order for _, order, _ in rig.effects] == paid
    assert [first, second][: len(paid)] == [f"Refunded {order}." for order in paid]
