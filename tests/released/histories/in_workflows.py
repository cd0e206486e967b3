"""The plain and OpenAI agents of the histories here. They stand for a user's code: leave them as they are."""

import asyncio

from agents import Agent, GuardrailFunctionOutput, function_tool, input_guardrail

import pinfold
from pinfold.testing import ScriptedModel, calls, hands_off

app = pinfold.App("recorded")


@app.tool
def add(a: int, b: int) -> int:
    return a + b


@app.agent(listens=True)
async def clerk(question: str) -> str:
    return question.upper()


@app.agent
async def planner() -> list:
    sums = await asyncio.gather(pinfold.call(add, a=1, b=2), pinfold.call(add, a=3, b=4))
    await pinfold.sleep("1d")
    try:
        await pinfold.send("clerk", "psst", tags=["secret"])
    except pinfold.Denied as denied:
        return [*sums, denied.deny_reason, (await pinfold.ask("clerk", "ready?")).payload]


@app.tool
def wire(amount: int) -> None:
    pinfold.current().context["sent"].append(amount)


@app.agent(roles=["checker"])
async def treasurer(amount: int) -> list[int]:
    await pinfold.attest("sound", "checked")
    await pinfold.sleep("1h")
    await pinfold.call(wire, amount=amount)
    return pinfold.current().context["sent"]


@function_tool
def refund(amount: int) -> str:
    return f"refunded {amount}"


@input_guardrail
def polite(context, agent, input):
    return GuardrailFunctionOutput(None, tripwire_triggered=False)


billing = app.agent(Agent(name="billing", tools=[refund, Agent(name="auditor").as_tool("audit", "Audit")]))
triage = app.agent(Agent(name="triage", handoffs=[billing], input_guardrails=[polite]))
SCRIPT = ScriptedModel(
    {
        "triage": [hands_off("billing")],
        "billing": [[calls("refund", amount=5), calls("refund", amount=6)], calls("audit", input="fine?"), "done"],
        "auditor": ["fine"],
    }
)
