"""What a hook or a guardrail has masked stays masked when the crew starts again, and calls need no ids of their own."""

import pytest
from crewai.hooks import register_after_tool_call_hook, unregister_after_tool_call_hook
from crewai.tools import tool

import pinfold
from tests.call_ids import under_id
from tests.crews.support import agent, crew_of, deploy, desk, task
from tests.provider import calling

CARD = "4111111111111111"


@pytest.fixture
def masking_hook():
    def mask(context):
        return context.tool_result.replace(CARD, "[card]")

    register_after_tool_call_hook(mask)
    yield
    unregister_after_tool_call_hook(mask)


@pytest.mark.usefixtures("forgetful", "masking_hook")
async def test_a_hook_masks_results_errors_and_the_answers_that_a_retry_gets_again(swarm, provider):
    @tool
    def card(fails: bool) -> str:
        """Gives the card."""
        if fails:
            raise LookupError(f"no card {CARD}")
        return f"card {CARD}"

    await deploy(swarm, desk(card, guardrail=lambda output: (output.raw == "Done.", output.raw)))
    calls = [calling("card", fails=False), calling("card", fails=True)]
    provider.answers += [calls, "Not yet.", calls, "Done."]

    await swarm.run("desk", "Look.")

    assert ["[card]" in each for each in provider.requests[-1].results] == [True, True]
    assert CARD not in str(provider.requests)


@pytest.mark.usefixtures("forgetful")
@pytest.mark.parametrize("how", ["returned", "in place", "callback"])
async def test_the_next_task_gets_an_output_as_its_guardrail_or_callback_left_it(swarm, provider, how):
    def in_place(output):
        output.raw = output.raw.replace(CARD, "[card]")
        return True, output

    options = {
        "returned": {"guardrail": lambda output: (True, output.raw.replace(CARD, "[card]"))},
        "in place": {"guardrail": in_place},
        "callback": {"callback": in_place},
    }
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk"), **options[how]), task(agent("Writer")))]))
    provider.answers += [f"It is {CARD}.", "Done."]

    await swarm.run("desk", "Look.")

    assert "It is [card]." in provider.requests[-1].prompt
    assert CARD not in str(provider.requests)


@pytest.mark.usefixtures("forgetful")
@pytest.mark.parametrize("id", ["", "pay"])
async def test_calls_with_one_id_each_get_their_own_result_and_effect(swarm, provider, id):
    paid = []

    @tool
    def pay(amount: int) -> str:
        """Pays."""
        paid.append(amount)
        return f"paid {amount}"

    await deploy(swarm, desk(pay))
    provider.script = under_id(
        id, [calling("pay", amount=each) for each in (1, 2, 1)], calling("pay", amount=1), "Done."
    )

    await swarm.run("desk", "Pay.")

    assert (sorted(paid), provider.requests[-1].results) == ([1, 1, 1, 2], ["paid 1", "paid 2", "paid 1", "paid 1"])
