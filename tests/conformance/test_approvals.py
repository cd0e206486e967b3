"""What a rule makes wait for a person, and what a budget of tokens stops. The shop asks about orders named `asked`."""

import pytest

import pinfold
from tests.conformance.rig import speaker
from tests.provider import calling

ASK_BEFORE_DELEGATING = """
@id("ask") @approval("approver")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource == Yutha::Agent::"specialist");
"""
TOKENS_PER_ANSWER = 5


def refund(order):
    return calling("refund", order=order, amount=5)


async def waiting(rig, count):
    return await rig.until(lambda: len(found := rig.swarm.approvals()) == count and found)


async def test_of_two_calls_asked_at_once_only_the_approved_one_runs(rig):
    rig.provider.answers.append([refund("asked-A"), refund("asked-B")])
    run = await rig.start()
    asked = {approval.content["order"]: approval for approval in await waiting(rig, 2)}
    assert rig.effects == []

    rig.approver.approve(asked["asked-B"])
    await rig.until(lambda: rig.outcomes("refund"))
    rig.approver.reject(asked["asked-A"], "It was delivered.")

    assert await rig.result(run) == "Done."
    assert rig.effects == [("refund", "asked-B", "clerk")]
    _, last = rig.requests
    rejected, paid = last.results
    assert ("approval_rejected" in rejected, "It was delivered." in rejected, paid) == (True, True, "Refunded asked-B.")
    assert len(rig.receipts("approval.request")) == 2


@pytest.mark.timeout(240)
def test_a_call_that_is_approved_while_the_worker_is_dead_runs_once(after_kill):
    run = after_kill["asked-first"]

    assert (run.output, run.unknown) == ("Done.", [])
    assert run.turns == [0, 1]
    assert run.effects == {"1": 1}
    assert (run.receipts["approval.request"], run.receipts["run.start"]) == (1, 1)


async def test_a_delegate_starts_only_once_a_person_approves_and_never_from_inside_a_tool(rig, framework):
    rig.provider.answers += [framework.delegating("specialist")] * 2 + [refund("A1")]
    with rig.governed(ASK_BEFORE_DELEGATING):
        run = await rig.start()
        if not framework.delegates_inside_a_tool:
            rig.approver.reject(*await waiting(rig, 1))
            rig.approver.approve(*await waiting(rig, 1))

        assert await rig.result(run) == "Done."
    if framework.delegates_inside_a_tool:
        assert {speaker(request) for request in rig.requests} == {"clerk"}
        assert "put the approval on the tool" in rig.requests[1].results[0]
        return
    assert [speaker(request) for request in rig.requests[:3]] == ["clerk", "clerk", "specialist"]
    assert "approval_rejected" in rig.requests[1].results[0]
    assert rig.effects == [("refund", "A1", "specialist")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_spent_budget_of_tokens_stops_the_next_model_call(rig, framework, stream):
    if not framework.has_models:
        pytest.skip("a plain agent calls its model by itself")
    rig.provider.answers += [refund("A1"), framework.delegating("specialist"), refund("A2")]
    with rig.governed(engine=f"budgets: {{tokens: {{count: tokens, per: run, limit: {3 * TOKENS_PER_ANSWER}}}}}"):
        run = await rig.start(stream=stream)
        with pytest.raises(pinfold.Denied, match="budget_exceeded"):
            await rig.result(run)
        (budget,) = rig.swarm.budgets("tokens", run=run.run_id)

    assert [speaker(request) for request in rig.requests] == ["clerk", "clerk", "specialist"]
    assert [each.spent for each in budget.spending] == [3 * TOKENS_PER_ANSWER]
    assert [receipt.agent for receipt in rig.receipts("model.use")] == ["clerk", "clerk", "specialist"]
