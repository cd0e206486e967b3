"""What a guardrail or a filter has masked reaches no model by another road."""

import json
from dataclasses import replace

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_output_guardrail,
)
from pydantic import BaseModel, Field

import pinfold
from tests.provider import calling, failing
from tests.runs.support import PERMIT

CARD = "4111111111111111"


async def deploy(swarm, *agents, **options):
    await swarm.deploy(pinfold.App("shop", agents, **options))
    swarm.govern(PERMIT)


@pytest.mark.parametrize("own_store", [False, True])
async def test_tool_guardrails_and_reworded_errors_hold_in_the_turns_after_a_failure(swarm, provider, own_store):
    hide = tool_output_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("[card]"))
    stop = tool_output_guardrail(lambda data: ToolGuardrailFunctionOutput.raise_exception())

    def card() -> str:
        return CARD

    @function_tool(failure_error_function=lambda context, error: "It failed.")
    def check(late: bool) -> str:
        raise (TimeoutError if late else LookupError)(CARD)

    guarded = {"hidden": hide, "stopped": stop}.items()
    tools = [function_tool(card, name_override=name, tool_output_guardrails=[each]) for name, each in guarded]
    store = SQLiteSession("s")
    await deploy(swarm, Agent("desk", tools=[*tools, check]), sessions=(lambda _: store) if own_store else None)
    provider.answers += [[calling("hidden"), calling("check", late=False)], calling("check", late=True), failing(401)]
    provider.answers += [calling("stopped"), "Done."]
    for error in (pinfold.RunFailed, pinfold.GuardrailTripped):
        with pytest.raises(error) as raised:
            await swarm.run("desk", "Pay.", session="s")
        assert CARD not in str(raised.value)

    await swarm.run("desk", "Well?", session="s")

    assert provider.requests[-1].results[:2] == ["[card]", "It failed."]
    assert CARD not in str(provider.requests)


async def test_a_later_turn_reaches_an_agent_behind_a_filter_only_through_it(swarm, provider):
    def latest_only(data):
        return replace(data, input_history=({"role": "user", "content": "Help."},), pre_handoff_items=(), new_items=())

    vendor = Agent("vendor", instructions="You are the vendor.")
    await deploy(swarm, Agent("desk", handoffs=[handoff(vendor, input_filter=latest_only)]))
    provider.script = lambda request: "Done." if "vendor" in request.instructions else calling("transfer_to_vendor")

    for text in (f"My card is {CARD}.", "More."):
        await swarm.run("desk", text, session="s", continue_with_last_agent=True)

    assert [request.prompt for request in provider.requests if "vendor" in request.instructions] == ["Help."] * 2


async def test_what_a_guardrail_masks_in_place_stays_masked(swarm, provider):
    class Card(BaseModel):
        number: str = Field(alias="cardNumber", pattern=r"^\d+$")

    class Customer(BaseModel):
        cards: list[Card]

    @output_guardrail
    def mask_output(context, agent, output):
        output.cards[0].number = "[card]"
        return GuardrailFunctionOutput(None, False)

    @input_guardrail(run_in_parallel=False)
    def mask_input(context, agent, items):
        items[0]["content"] = "My card is [card]."
        return GuardrailFunctionOutput(None, False)

    clerk = Agent("clerk", output_type=Customer, output_guardrails=[mask_output])
    await deploy(swarm, clerk, Agent("desk", tools=[clerk.as_tool("look", "Looks.")], input_guardrails=[mask_input]))
    found = json.dumps({"cards": [{"cardNumber": CARD}]})
    provider.answers += [calling("look", input="Look."), found, "Done.", found]

    await swarm.run("desk", [{"role": "user", "content": f"My card is {CARD}."}])

    assert CARD not in str(provider.requests)
    assert "[card]" in provider.requests[-1].results[0]
    assert (await swarm.run(clerk, "Look.")).final_output.cards[0].number == "[card]"
