"""The app whose histories are kept in `histories/`. `python -m tests.replay.recorded` records those that are missing.

A kept history stands for a run in flight during an upgrade. If one stops replaying, mend the workflow, not the file.
"""

import asyncio
import json
import re
import tempfile
from pathlib import Path

from agents import Agent, GuardrailFunctionOutput, function_tool, input_guardrail

import pinfold
from pinfold.testing import ScriptedModel, TestSwarm, calls, hands_off
from tests.runs.support import NO_SECRETS, engine, offend

HISTORIES = Path(__file__).with_name("histories")
STAGES = (
    "coach: {cooldown: 5m, guidance_template: Stop.}, quarantine: {escalate_after: 6h}, evict: {escalate_after: 30d}"
)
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


async def record(swarm):
    await swarm.deploy(app, model=SCRIPT)
    swarm.govern(NO_SECRETS, engine(STAGES, threshold=2))
    await swarm.run(planner)
    await swarm.run(triage, "a refund, please", session="chat")
    await offend(swarm, "clerk")
    await offend(swarm, "clerk")
    workflows = {f"run-of-{run.agent}": run.workflow_id for run in swarm.runs()}
    workflows["chain"] = swarm.agent_info("clerk").chains[0].workflow_id
    await swarm.advance("1d")
    await swarm.add_agent("warden", tier="supervisor").countersign("clerk")
    await swarm.advance("30d")
    for name, workflow_id in workflows.items():
        handle = swarm.temporal.get_workflow_handle(workflow_id)
        await handle.result()
        text = json.dumps((await handle.fetch_history()).to_json_dict(), separators=(",", ":"))
        if not (file := HISTORIES / f"{name}.json").exists():
            # Identities name the machine that made the recording.
            file.write_text(re.sub(r"\d+@[\w.-]+", "worker", text) + "\n")


async def main():
    with tempfile.TemporaryDirectory() as home:
        async with TestSwarm.running(Path(home)) as swarm:
            await record(swarm)


if __name__ == "__main__":
    asyncio.run(main())
