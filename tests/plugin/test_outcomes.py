"""A team's own activity that fails after its effect, while Temporal or the workflow tries again."""

import asyncio

import pytest

import pinfold
from tests.plugin.billing import Call, effects, hooks
from tests.plugin.conftest import until
from tests.plugin.test_gating import charging


def once(order, error):
    async def fail():
        del hooks[order]
        raise error

    hooks[order] = fail


async def test_a_retry_policy_waits_for_the_operator_after_a_broken_connection(team):
    once("A1", ConnectionResetError)
    async with team.worker():
        handle = await team.start(charging())
        (unknown,) = await until(team.swarm.unknown_outcomes)
        assert len(effects) == 1
        team.swarm.resolve(unknown.id, happened=False)

        assert await handle.result() == [{"order": "A1", "nth": 2}]


@pytest.mark.parametrize("error", [ConnectionRefusedError, pinfold.NoEffect])
async def test_a_failure_before_any_effect_is_retried(team, error):
    once("A1", error)
    async with team.worker():
        assert await team.run(charging()) == [{"order": "A1", "nth": 2}]


async def test_a_workflow_that_calls_again_after_a_timeout_error_is_refused(team):
    once("A1", TimeoutError)
    async with team.worker():
        results = await team.run(charging(attempts=1), charging(attempts=1), charging("A2", attempts=1))

    assert ([each["error"] for each in results], len(effects)) == (["TimeoutError", *["OutcomeUnknown"] * 2], 1)


async def test_a_workflow_that_calls_again_after_temporals_own_timeout_is_refused(team):
    hooks["A1"] = (late := asyncio.Event()).wait
    async with team.worker():
        handle = await team.start(charging(attempts=1, seconds=2), charging(attempts=1), charging("A2", attempts=1))
        results = await handle.result()
        late.set()

    assert ([each["error"] for each in results], len(effects)) == (["TimeoutError", *["OutcomeUnknown"] * 2], 1)


async def test_an_idempotent_activity_that_is_called_again_after_a_timeout_keeps_its_key(team):
    once("A1", TimeoutError)
    once("A2", KeyError)
    async with team.worker():
        await team.run(*(Call("Billing.Sync", [order], attempts=1) for order in ["A1"] * 3 + ["A2"] * 2))

    assert effects[0] == effects[1]
    assert len(set(effects)) == 4


async def test_a_workflow_that_calls_again_once_the_operator_has_confirmed_the_effect_does_not_repeat_it(team):
    once("A1", TimeoutError)
    async with team.worker():
        handle = await team.start(charging(attempts=1), Call("wait", []), charging(attempts=1), charging(attempts=1))
        (unknown,) = await until(team.swarm.unknown_outcomes)
        team.swarm.resolve(unknown.id, happened=True)
        await handle.signal("go")
        results = await handle.result()

    assert ([each.get("error") for each in results], len(effects)) == (["TimeoutError", *["ToolFailed"] * 2], 1)


async def test_a_workflow_that_calls_again_after_a_result_that_could_not_be_sent_does_not_repeat_it(team):
    async with team.worker():
        results = await team.run(*[charging("no JSON", attempts=1)] * 2)

    assert ([each["error"] for each in results], len(effects)) == (["TypeError", "ToolFailed"], 1)
