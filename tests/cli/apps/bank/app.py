"""OpenAI agents whose model and tools append to files, so that calls can be counted across processes.

The teller calls each tool that its input names, in turn. A step stands still while a file `hold-STEP` exists.
"""

import asyncio
from pathlib import Path

from agents import Agent, function_tool

import pinfold
from pinfold.testing import ScriptedModel, calls

HERE = Path(__file__).parent


async def step(name, detail=""):
    with (HERE / "steps.log").open("a") as log:
        log.write(f"{name} {detail}".strip() + "\n")
    while (HERE / f"hold-{name}").exists():
        await asyncio.sleep(0.05)


@function_tool
async def pay() -> str:
    await step("pay")
    return "paid"


@function_tool
async def store() -> str:
    await step("store", pinfold.current().idempotency_key)
    return "stored"


async def teller_line(turn):
    await step(f"model{turn.step}")
    tools = turn.input.split()
    return calls(tools[turn.step]) if turn.step < len(tools) else "\n".join(turn.results)


app = pinfold.App(
    "bank",
    [Agent(name="teller", tools=[pay, store])],
    model=ScriptedModel({"teller": teller_line}),
)
app.tool(store, idempotent=True)
