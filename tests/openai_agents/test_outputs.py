from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from agents import Agent, AgentOutputSchema, GuardrailFunctionOutput, function_tool, output_guardrail
from pydantic import BaseModel, ConfigDict, Field, field_validator

import pinfold
from pinfold.testing import ScriptedModel, calls
from tests.runs.support import PERMIT


@dataclass
class Line:
    price: Decimal


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    due_on: date = Field(alias="dueOn")


class InCents(BaseModel):
    price: int

    @field_validator("price")
    @classmethod
    def to_cents(cls, price):
        return 100 * price


CASES = {
    "a list of dataclasses": (list[Line], '{"response": [{"price": "1.10"}]}', [Line(Decimal("1.10"))]),
    "a strict model with an alias": (Strict, '{"dueOn": "2026-01-02"}', Strict(dueOn=date(2026, 1, 2))),
    "a validator that changes the value": (InCents, '{"price": 2}', InCents(price=2)),
    "a schema that is not strict": (AgentOutputSchema(dict[int, str], False), '{"1": "a"}', {1: "a"}),
}


@pytest.mark.parametrize(("kind", "text", "expected"), CASES.values(), ids=CASES)
async def test_the_client_and_the_guardrails_get_the_output_that_the_sdk_made(swarm, kind, text, expected):
    checked = []

    @output_guardrail
    def check(context, agent, output):
        checked.append(output)
        return GuardrailFunctionOutput(None, False)

    agent = Agent(name="clerk", output_type=kind, output_guardrails=[check])
    await swarm.deploy(pinfold.App("shop", [agent]), model=ScriptedModel({"clerk": [text]}))

    assert [(await swarm.run(agent, "go")).final_output] == checked == [expected]


async def test_output_that_does_not_fit_fails_the_run(swarm):
    agent = Agent(name="clerk", output_type=Strict)
    await swarm.deploy(pinfold.App("shop", [agent]), model=ScriptedModel({"clerk": ['{"dueOn": "soon"}']}))

    with pytest.raises(pinfold.RunFailed, match="run of clerk gave no usable answer: Invalid JSON"):
        await swarm.run(agent, "go")


async def test_an_agent_that_stops_at_a_tool_gives_that_tools_result(swarm):
    tool = function_tool(lambda: "as it is", name_override="look")
    agent = Agent(name="clerk", output_type=Strict, tools=[tool], tool_use_behavior="stop_on_first_tool")
    await swarm.deploy(pinfold.App("shop", [agent]), model=ScriptedModel({"clerk": [calls("look")]}))
    swarm.govern(PERMIT)

    assert (await swarm.run(agent, "go")).final_output == "as it is"
