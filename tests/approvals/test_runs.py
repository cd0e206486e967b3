"""Plain Python agents that wait for people, in real runs."""

import asyncio
from datetime import timedelta

import pytest

import pinfold
from tests.approvals.support import ASKING, PAY
from tests.gate.rig import QUARANTINE_AT_ONCE, forbid
from tests.runs.support import history


class Till:
    def __init__(self, swarm):
        self.swarm, self.paid = swarm, []

        def pay(amount: int) -> str:
            self.paid.append(amount)
            return "paid"

        async def boast() -> str:
            return await pinfold.send("clerk", "news", tags=["public"])

        async def clerk(rounds):
            """Makes each round's payments at once."""
            return [await asyncio.gather(*(told(pinfold.call(pay, amount=n)) for n in each)) for each in rounds]

        async def herald():
            inside = await told(pinfold.call(boast))
            await pinfold.send("clerk", "news", tags=["public"])
            return inside

        self.app = pinfold.App("till", [clerk, herald], tools=[pay, boast])

    async def open(self, **options):
        await self.swarm.deploy(self.app, **options)
        self.govern()
        self.swarm.add_person("dana", ["finance"])
        self.dana = self.swarm.person("dana")

    def govern(self, more=""):
        engine = f"approvals: {{finance: {{expires_after: 10d}}}}\nenforcement_rules:\n{QUARANTINE_AT_ONCE}"
        self.swarm.govern(more + ASKING, engine)

    async def asked(self):
        await self.swarm.settle()
        return sorted(self.swarm.approvals(), key=lambda approval: approval.content["amount"])


async def told(call):
    try:
        return await call
    except pinfold.Denied as denial:
        return denial.deny_reason


@pytest.fixture
def till(swarm):
    return Till(swarm)


async def test_of_two_parallel_calls_only_the_approved_one_runs_and_a_larger_one_asks_again(swarm, till):
    await till.open()
    handle = await swarm.start("clerk", [[20, 50], [5000]])
    a, b = await till.asked()

    till.dana.approve(b)
    assert (await till.asked(), till.paid) == ([a], [50])
    till.dana.reject(a)
    (larger,) = await till.asked()

    assert (larger.content, till.paid) == ({"amount": 5000}, [50])
    till.dana.reject(larger)
    assert await handle.result() == [["approval_rejected", "paid"], ["approval_rejected"]]
    assert till.paid == [50]


async def test_an_approved_call_is_refused_after_a_tightening_or_a_quarantine(swarm, till):
    await till.open()
    swarm.add_person("erin", ["finance"])
    two = "approvals: {finance: {quorum: 2}}\nenforcement_rules:\n" + QUARANTINE_AT_ONCE
    swarm.govern(ASKING, two)
    tightened, quarantined = await swarm.start("clerk", [[20]]), await swarm.start("clerk", [[50]])
    # The second signature wakes the run, so each change falls between the approving and the running.
    first, second = (till.dana.approve(approval) for approval in await till.asked())

    swarm.govern(forbid("frozen", "context.args.amount == 20", PAY) + ASKING, two)
    swarm.person("erin").approve(first)
    assert await tightened.result() == [["forbid_rule_matched"]]

    await told(swarm.agent("clerk").send("clerk", "psst", tags=["leak"]))
    await swarm.settle()
    swarm.person("erin").approve(second)
    assert await quarantined.result() == [["subject_quarantined"]]
    assert till.paid == []


async def test_an_approval_given_while_no_worker_runs_leads_to_one_call(swarm, till):
    await till.open(restartable=True)
    handle = await swarm.start("clerk", [[50]])
    (approval,) = await till.asked()

    await swarm._apps.pop("till")[1].aclose()
    till.dana.approve(approval)
    await swarm.deploy(till.app, restartable=True)

    assert (await handle.result(), till.paid) == ([["paid"]], [50])
    assert swarm.receipt_counts(kind="approval.request") == {"approval.request": 1}


async def test_a_run_waits_a_week_without_a_step_and_ends_when_nobody_answers(swarm, till):
    await till.open()
    began, handle = swarm.now, await swarm.start("clerk", [[20, 50]])
    answered, _ = await till.asked()
    events = len(await history(swarm, handle.id))

    await swarm.advance("7d")
    assert (len(await history(swarm, handle.id)), till.paid) == (events, [])
    till.dana.approve(answered)

    assert await swarm.result(handle) == [["paid", "approval_expired"]]
    assert timedelta(days=10) <= swarm.now - began < timedelta(days=11)
    assert till.paid == [20]


async def test_a_send_waits_in_a_run_and_outside_one_but_not_inside_a_tool(swarm, till):
    await till.open()
    handle = await swarm.start("herald")
    await swarm.settle()
    (approval,) = swarm.approvals()
    till.dana.approve(approval)
    assert await handle.result() == "approval_cannot_wait"

    assert await told(swarm.agent("herald").send("clerk", "more", tags=["public"])) == "approval_cannot_wait"
    outside = {"tags": ["public"], "idempotency_key": "once"}
    with pytest.raises(pinfold.ApprovalPending) as pending:
        await swarm.agent("herald").send("clerk", "more", **outside)
    till.dana.approve(pending.value.approval)
    await swarm.agent("herald").send("clerk", "more", **outside)

    assert [message.payload for message in swarm.inbox("clerk")] == ["news", "more"]
