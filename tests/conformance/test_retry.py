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
