"""PostgreSQL is stopped under a run. Nothing runs unjudged meanwhile, and nothing is lost or repeated afterwards."""

from contextlib import closing

import pytest

import pinfold
from tests.conformance.rig import Rig
from tests.provider import Held, calling

pytestmark = pytest.mark.timeout(240)
# The reconciler complains once a round. This many outlast a heartbeat's timeout, and an activity's own patience.
ROUNDS = 7


@pytest.fixture
async def rig(framework, temporal_address, postgres, provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"{framework.name}-postgres")
    settings = {"database_url": postgres.new_database(), "reconcile_interval": "1s"}
    with closing(Rig(framework, folder, provider, temporal_address, **settings)) as rig:
        rig.start_worker()
        await rig.begin()
        try:
            yield rig
        finally:
            postgres.start()
            await rig.end()


async def test_runs_wait_for_a_store_that_is_down(rig, postgres):
    """One run is about to call a tool, and the other is inside one."""
    held, hold = Held(calling("refund", order="before", amount=5)), rig.hold("inside")
    rig.provider.answers += [held, calling("refund", order="inside", amount=5)]
    before = await rig.start()
    await rig.until(held.arrived.is_set)
    inside = await rig.start()
    await rig.until(lambda: rig.effects)

    postgres.stop()
    held.release()
    hold.unlink()
    with pytest.raises(pinfold.Unavailable):
        await rig.start()
    await rig.until(lambda: rig.worker.err.count("Reconciling is put off") >= ROUNDS)

    assert rig.effects == [("refund", "inside", "clerk")]
    assert len(rig.requests) == 2

    postgres.start()

    assert [await rig.result(run) for run in (before, inside)] == ["Done."] * 2
    assert rig.effects == [("refund", "inside", "clerk"), ("refund", "before", "clerk")]
    assert sorted(request.results for request in rig.requests[2:]) == [["Refunded before."], ["Refunded inside."]]
    assert (rig.calls("refund"), rig.outcomes("refund")) == (["clerk"] * 2, ["returned"] * 2)
    assert rig.swarm.unknown_outcomes() == []
