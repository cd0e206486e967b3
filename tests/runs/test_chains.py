from datetime import timedelta
from itertools import pairwise

import pytest

import pinfold
from pinfold.swarm.swarm import core_of
from pinfold.worker.reconciler import Reconciler
from pinfold.worker.wakeups import Wakeups
from tests.runs.support import NO_SECRETS, engine, kinds, offend

SLOW = (
    "coach: {cooldown: 5m, guidance_template: Stop.}, quarantine: {escalate_after: 6h}, "
    "evict: {escalate_after: 30d, require_countersign: false}"
)


@pytest.fixture
def swarm_settings(database_url):
    return {"database_url": database_url}


async def chain_of(swarm, stages):
    """Starts a chain against the agent `leaker`, and returns its workflow."""
    swarm.govern(NO_SECRETS, engine(stages))
    if not swarm.agents():
        swarm.add_agent("leaker")
    await offend(swarm, "leaker")
    (chain,) = swarm.agent_info("leaker").chains
    await swarm.settle()
    return swarm.temporal.get_workflow_handle(chain.workflow_id)


def stages(swarm):
    return [kind.removeprefix("enforcement.") for kind in kinds(swarm) if kind.startswith("enforcement.")]


def standing(swarm):
    agent = swarm.agent_info("leaker")
    return agent.standing, str(agent.reputation)


async def test_a_chain_of_minutes_hours_and_thirty_days_runs_under_time_skipping(swarm):
    workflow = await chain_of(swarm, SLOW)

    for span, reached, state in [
        ("4m", ["detect"], ("active", "0.95")),
        ("1m", ["detect", "coach"], ("active", "0.95")),
        ("5h50m", ["detect", "coach"], ("active", "0.95")),
        ("20m", ["detect", "coach", "quarantine"], ("quarantined", "0.70")),
        ("29d", ["detect", "coach", "quarantine"], ("quarantined", "0.70")),
        ("1d", ["detect", "coach", "quarantine", "evict"], ("evicted", "0.00")),
    ]:
        await swarm.advance(span)
        assert (stages(swarm), standing(swarm)) == (reached, state)

    receipts = [receipt for receipt in swarm.receipts() if receipt.kind.startswith("enforcement.")]
    delays = [timedelta(minutes=5), timedelta(hours=6), timedelta(days=30)]
    for (earlier, later), delay in zip(pairwise(receipts), delays, strict=True):
        assert later.causes == (earlier.id,)
        assert delay <= later.time - earlier.time < delay + timedelta(minutes=4)
    assert (await workflow.result())["stage"] == "evict"


async def test_a_forged_signal_to_a_chain_changes_nothing(swarm):
    workflow = await chain_of(swarm, SLOW)
    await swarm.advance("7h")
    before = swarm.receipt_counts()

    for name, argument in [
        ("wake", "release"),
        ("wake", {"stage": "evict"}),
        ("release", "leaker"),
        ("countersign", 1),
    ]:
        await workflow.signal(name, argument)
    await swarm.settle()

    assert swarm.receipt_counts() == before
    assert standing(swarm) == ("quarantined", "0.70")
    assert (await workflow.query("status"))["next"] == "evict"


async def test_a_second_workflow_for_one_chain_repeats_no_stage(swarm):
    workflow = await chain_of(swarm, SLOW)
    queue = (await workflow.describe()).task_queue
    chain = {"chain": swarm.agent_info("leaker").chains[0].id}
    await swarm.temporal.start_workflow("EnforcementChain", chain, id="forged", task_queue=queue)
    swarm._started.add("forged")  # Or time could be skipped in the middle of its task.

    await swarm.advance("31d")

    assert stages(swarm) == ["detect", "coach", "quarantine", "evict"]


async def test_a_release_ends_the_workflow_without_waiting_for_its_timer(swarm):
    workflow = await chain_of(swarm, SLOW)
    await swarm.advance("7h")

    swarm.release("leaker")

    assert (await workflow.result())["stage"] == "reverse"
    await swarm.advance("60d")
    assert (stages(swarm)[-1], standing(swarm)) == ("reverse", ("active", "0.85"))


async def test_a_quarantine_with_no_end_holds_until_released(swarm):
    workflow = await chain_of(swarm, "quarantine: {escalate_after: 1m}")
    await swarm.advance("400d")
    assert standing(swarm)[0] == "quarantined"

    swarm.release("leaker")

    assert (await workflow.result())["open"] is False


async def test_a_quarantine_expires(swarm):
    await chain_of(swarm, "quarantine: {escalate_after: 1m, expires_after: 2d}, evict: {escalate_after: 3d}")

    await swarm.advance("10d")

    assert stages(swarm) == ["detect", "quarantine", "reverse"]
    assert next(swarm.receipts(kind="enforcement.reverse")).evidence["why"] == "expiry"
    await swarm.agent("leaker").send("leaker", "free again")


async def test_compliance_ends_a_quarantine_only_after_the_agent_stops_trying(swarm):
    await chain_of(swarm, "quarantine: {escalate_after: 0s, compliance_check: {no_more_of: no-secrets, for: 5h}}")
    await swarm.advance("4h")
    with pytest.raises(pinfold.CapabilityDenied):
        await swarm.agent("leaker").send("leaker", "psst", tags=["secret"])

    await swarm.advance("4h")
    assert standing(swarm)[0] == "quarantined"
    await swarm.advance("2h")
    assert standing(swarm)[0] == "active"
    assert next(swarm.receipts(kind="enforcement.reverse")).evidence["why"] == "compliance"


@pytest.mark.parametrize("wait", ["1h", "24h30m"], ids=["before it is due", "while it waits"])
async def test_a_countersigned_eviction_goes_ahead(swarm, wait):
    workflow = await chain_of(swarm, "quarantine: {escalate_after: 0s}, evict: {escalate_after: 1d}")
    await swarm.advance(wait)
    assert standing(swarm)[0] == "quarantined"

    await swarm.add_agent("warden", tier="supervisor").countersign("leaker")
    await swarm.advance("23h10m")

    assert stages(swarm) == ["detect", "quarantine", "countersign", "evict"]
    assert (await workflow.result())["stage"] == "evict"


async def test_without_a_countersignature_there_is_no_eviction(swarm):
    await chain_of(swarm, "quarantine: {escalate_after: 0s}, evict: {escalate_after: 1d}")

    await swarm.advance("25h1m")

    assert (stages(swarm), standing(swarm)[0]) == (["detect", "quarantine", "evict_timeout"], "quarantined")
    with pytest.raises(pinfold.Invalid):
        await swarm.add_agent("warden", tier="supervisor").countersign("leaker")


async def test_a_chain_whose_workflow_was_terminated_is_restarted(swarm):
    workflow = await chain_of(swarm, SLOW)
    await swarm.advance("1h")
    await workflow.terminate()

    core = core_of(swarm)
    await Reconciler(core, swarm.temporal, Wakeups(core, swarm.temporal)).reconcile()
    await swarm.advance("31d")

    assert stages(swarm) == ["detect", "coach", "quarantine", "evict"]


async def test_eviction_cancels_the_agents_runs_and_a_new_apply_restores_nothing(swarm):
    async def leaker():
        await pinfold.sleep("90d")

    app = pinfold.App("den", [leaker])
    await swarm.deploy(app)
    run = await swarm.start(leaker)
    await swarm.settle()
    await chain_of(swarm, SLOW)

    await swarm.advance("7h")
    with pytest.raises(pinfold.CapabilityDenied, match="subject_quarantined"):
        await swarm.run(leaker)
    await swarm.advance("30d")
    with pytest.raises(pinfold.RunCancelled):
        await run.result()
    assert [each.status for each in swarm.runs()] == ["cancelled"]

    await swarm.deploy(app)
    with pytest.raises(pinfold.CapabilityDenied, match="subject_evicted"):
        await swarm.run(leaker)


async def test_a_readmitted_agent_runs_on_the_worker_that_knew_its_old_key(swarm):
    async def leaker():
        return "back"

    await swarm.deploy(pinfold.App("den", [leaker]))
    await swarm.run(leaker)

    swarm.revoke_agent("leaker")
    swarm.readmit("leaker")

    assert await swarm.run(leaker) == "back"
