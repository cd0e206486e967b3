import pytest
from agents import Agent, GuardrailFunctionOutput, function_tool, input_guardrail

import pinfold
from pinfold.testing import ScriptedModel, calls, hands_off
from tests.runs.support import PERMIT, engine, kinds


@function_tool
def whoami() -> str:
    return pinfold.current().agent


HELPER = Agent(name="helper", tools=[whoami])
BILLING = Agent(name="billing", handoffs=[HELPER], tools=[whoami])
TRIAGE = Agent(name="triage", handoffs=[BILLING], tools=[whoami])


def script(turn):
    """Hands on towards the agent that the input names. Whoever is left with the turn says whose passport it has."""
    onward = {"triage": ["billing", "helper"], "billing": ["helper"]}.get(turn.agent, [])
    if turn.input in onward:
        return hands_off(onward[0])
    return f"{turn.agent} as {turn.results[-1]}" if turn.step else calls("whoami")


MODEL = ScriptedModel(dict.fromkeys(["triage", "billing", "helper"], script))


async def say(swarm, text, continuing=True):
    return (await swarm.run("triage", text, session="s", continue_with_last_agent=continuing)).final_output


async def test_a_turn_continues_with_the_last_agent_under_its_passport_by_a_gated_handoff(swarm):
    await swarm.deploy(pinfold.App("shop", [TRIAGE, BILLING]), model=MODEL)
    swarm.govern(PERMIT)

    assert await say(swarm, "billing") == "billing as billing"
    assert await say(swarm, "helper") == "helper as billing"
    assert await say(swarm, "more") == "helper as billing"
    assert kinds(swarm).count("envelope.send") == 4
    assert await say(swarm, "anew", continuing=False) == "triage as triage"
    assert await say(swarm, "more") == "triage as triage"
    assert kinds(swarm).count("envelope.send") == 4


async def test_it_starts_at_the_named_agent_if_the_handoff_is_refused_or_the_last_is_gone(swarm):
    await swarm.deploy(pinfold.App("shop", [TRIAGE, BILLING]), model=MODEL)
    swarm.govern(PERMIT)
    assert await say(swarm, "billing") == "billing as billing"
    not_to_billing = 'forbid (principal, action, resource) when { context.tags.contains("handoff_to:billing") };'
    swarm.govern(not_to_billing + PERMIT, engine("quarantine: {escalate_after: 0s}"))
    assert await say(swarm, "more") == "triage as triage"
    assert kinds(swarm).count("constitution.evaluate.deny") == 1
    assert "enforcement.detect" not in kinds(swarm)

    swarm.govern(PERMIT)
    without_billing, without_helper = (
        TRIAGE.clone(handoffs=[HELPER]),
        TRIAGE.clone(handoffs=[BILLING.clone(handoffs=[])]),
    )
    for smaller in ([without_billing], [without_helper, *without_helper.handoffs]):
        await swarm.deploy(pinfold.App("shop", [TRIAGE, BILLING]), model=MODEL)
        assert await say(swarm, "helper") == "helper as billing"
        await swarm.deploy(pinfold.App("shop", smaller), model=MODEL)
        assert await say(swarm, "more") == "triage as triage"


async def test_the_named_agents_input_guardrails_check_every_turn_once(swarm):
    checked = []

    def refusing(word):
        @input_guardrail(name=f"no {word}")
        def check(context, agent, input):
            checked.append((word, agent.name))
            return GuardrailFunctionOutput(None, word in input[-1]["content"])

        return check

    shared = refusing("spam")
    billing = BILLING.clone(input_guardrails=[shared, refusing("haggling")])
    triage = TRIAGE.clone(handoffs=[billing], input_guardrails=[refusing("abuse"), shared])
    await swarm.deploy(pinfold.App("shop", [triage, billing]), model=MODEL)
    swarm.govern(PERMIT)
    await say(swarm, "billing")
    checked.clear()

    assert await say(swarm, "more") == "billing as billing"
    assert sorted(checked) == [("abuse", "triage"), ("haggling", "billing"), ("spam", "billing")]
    with pytest.raises(pinfold.GuardrailTripped, match="no abuse"):
        await say(swarm, "abuse")
    assert await say(swarm, "more") == "billing as billing"
