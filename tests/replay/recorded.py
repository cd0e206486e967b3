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
ASK_FIRST = '@id("ask") @approval("finance") forbid (principal, action == Yutha::Action::"tool:wire", resource);'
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


async def record(swarm):
    await swarm.deploy(app, model=SCRIPT)
    swarm.govern(ASK_FIRST + NO_SECRETS, engine(STAGES, threshold=2) + "\ntags: {checked: {attested_by: checker}}")
    swarm.add_person("finance-lead", ["finance"])
    for amount in (1, 2):  # The second, which is kept, waits for its turn.
        await swarm.start(treasurer, amount, context={"sent": []}, session="books", stream=True)
        await swarm.settle()
    for _ in range(2):
        await swarm.advance("2h")
        swarm.person("finance-lead").approve(swarm.approvals()[0])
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
