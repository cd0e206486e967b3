"""One end user's chain, through real runs."""

import asyncio

import pytest

import pinfold
from tests.runs.support import NO_SECRETS, engine, history

STAGES = (
    "coach: {cooldown: 1m, guidance_template: Stop.}, quarantine: {escalate_after: 1h}, "
    "evict: {escalate_after: 1d, require_countersign: false}"
)
PER_END_USER = engine(STAGES).replace("time_window", "group_by: on_behalf_of, time_window")


async def test_one_end_user_is_stopped_stage_by_stage_while_the_other_is_served(swarm, caplog):
    async def clerk(task):
        if task == "wait":
            await pinfold.sleep("2d")
        await pinfold.send("front", task, tags=[task])
        return "served"

    async def front(task):
        await pinfold.send("clerk", task)

    app = pinfold.App("desk")
    app.agent(clerk, listens=True)
    app.agent(front)
    swarm.govern(NO_SECRETS, PER_END_USER)
    await swarm.deploy(app)

    def statuses(user):
        return [run.status for run in swarm.runs(on_behalf_of=user) if run.agent == "clerk"]

    async def offend_and_wait(span):
        with pytest.raises(pinfold.ConstitutionDenied):
            await swarm.run(clerk, "secret", on_behalf_of="customer-1")
        await swarm.advance(span)

    await offend_and_wait("2h")
    with pytest.raises(pinfold.CapabilityDenied, match="clerk is quarantined for this end user"):
        await swarm.run(clerk, "hello", on_behalf_of="customer-1")
    for user in ("customer-1", "customer-2"):
        await swarm.run(front, "hello", on_behalf_of=user)
    await swarm.settle()
    assert (statuses("customer-1"), statuses("customer-2")) == (["denied"], ["completed"])

    (chain,) = swarm.agent_info("clerk", on_behalf_of="customer-1").chains
    swarm.release("clerk", on_behalf_of=chain.acting_for)
    await swarm.settle()
    assert statuses("customer-1") == ["denied", "completed"]

    waiting = [await swarm.start(clerk, "wait", on_behalf_of=user) for user in ("customer-1", "customer-2")]
    await swarm.settle()
    await offend_and_wait("3d")
    cancelled, served = await asyncio.gather(*(run.result() for run in waiting), return_exceptions=True)
    assert (isinstance(cancelled, pinfold.RunFailed), served) == (True, "served")
    errors = [run.error for run in swarm.runs() if run.status == "cancelled"]
    assert errors == ["the run was cancelled: clerk was evicted for this end user"]
    assert (swarm.agent_info("clerk").standing, swarm.agent_info("clerk").reputation) == ("active", 1)

    public = [*swarm.receipts(), *await history(swarm, chain.workflow_id), *(run.workflow_id for run in swarm.runs())]
    assert "customer-" not in repr(public) + caplog.text
