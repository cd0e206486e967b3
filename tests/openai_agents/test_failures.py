"""What a guardrail's fault or trip, or an unusable answer, does to a run, and what a retry then takes again."""

import asyncio

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
)
from pydantic import BaseModel

import pinfold
from pinfold.adapters.openai_agents import guardrails
from pinfold.testing import ScriptedModel
from tests.cli.conftest import project, temporal  # noqa: F401
from tests.operations.retries import ended, retried, serving
from tests.provider import calling
from tests.runs.support import PERMIT


class Total(BaseModel):
    cents: int


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    return function_tool(lambda: paid.append(1) or "paid", name_override="pay")


@pytest.mark.parametrize("swarm_settings", [{"model_attempts": 3, "model_timeout": "1s"}])
async def test_a_guardrail_that_fails_or_hangs_is_tried_again_and_acts_once(swarm, monkeypatch, paid):
    monkeypatch.setattr(guardrails, "_LONGEST_PAUSE_SECONDS", 0)
    faults = []

    def charge() -> None:
        paid.append(1)

    @input_guardrail
    async def careful(*_):
        await pinfold.call(charge)
        if faults and (fault := faults.pop()):
            raise fault
        return await asyncio.Future() if faults else GuardrailFunctionOutput(None, False)

    model = ScriptedModel({"desk": ["Done."]})
    await swarm.deploy(pinfold.App("shop", [Agent("desk", input_guardrails=[careful])], tools=[charge]), model=model)
    swarm.govern(PERMIT)

    faults += [OSError("it is down"), None]
    assert ((await swarm.run("desk", "Go.")).final_output, faults, paid) == ("Done.", [], [1])
    faults += [OSError("it is down")] * 3
    with pytest.raises(pinfold.RunFailed, match="the guardrail careful of desk failed: OSError: it is down"):
        await swarm.run("desk", "Go.")
    assert (faults, len(model.turns)) == ([], 1)


async def test_a_body_that_catches_a_trip_gets_the_guardrails_info_with_its_type(swarm):
    clerk = Agent("clerk", input_guardrails=[input_guardrail(lambda *_: GuardrailFunctionOutput(Total(cents=5), True))])

    async def desk() -> int:
        with pytest.raises(InputGuardrailTripwireTriggered) as raised:
            await Runner.run(clerk, "Go.")
        return raised.value.guardrail_result.output.output_info.cents

    await swarm.deploy(pinfold.App("shop", [desk], helpers=[clerk]))

    assert await swarm.run(desk) == 5


async def test_a_turn_that_a_spent_budget_ends_keeps_its_calls_in_the_session(swarm, provider, pay):
    await swarm.deploy(pinfold.App("shop", [Agent("desk", tools=[pay])]))
    swarm.govern(PERMIT, "budgets: {tokens: {count: tokens, per: run, limit: 5}}")
    provider.answers += [calling("pay"), "Yes."]

    with pytest.raises(pinfold.Denied, match="tokens"):
        await swarm.run("desk", "Pay.", session="s")
    await swarm.run("desk", "Did you?", session="s")

    assert provider.requests[-1].results == ["paid"]


@pytest.mark.usefixtures("temporal", "project")
async def test_a_retry_takes_again_only_the_verdict_or_the_answer_that_ended_the_run(provider, pay, paid):
    refusals = ["output", "call"]

    def refuses(what):
        return refusals[-1:] == [what] and bool(refusals.pop())

    @tool_input_guardrail
    def of_call(data):
        return ToolGuardrailFunctionOutput.raise_exception() if refuses("call") else ToolGuardrailFunctionOutput.allow()

    @output_guardrail
    def of_output(*_):
        return GuardrailFunctionOutput(None, refuses("output"))

    pay.tool_input_guardrails = [of_call]
    desk = Agent("desk", tools=[pay], output_type=Total, output_guardrails=[of_output])
    provider.answers += [calling("pay"), '{"cents": "some"}', '{"cents": 5}']
    async with serving(pinfold.App("shop", [desk], constitution=None)) as client:
        run = await ended(await client.start(desk, "Pay."), "of_call refused the tool input")
        await ended(await client.retry(run.id), "no usable answer")
        await ended(await client.retry(run.id), "of_output refused the output")

        assert (await retried(client, run)).final_output == Total(cents=5)

    assert (paid, len(provider.requests)) == ([1], 3)
