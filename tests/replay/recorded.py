"""The app whose histories are kept in `histories/`. `python -m tests.replay.recorded` records those that are missing.

A kept history stands for a run in flight during an upgrade. If one stops replaying, mend the workflow, not the file.
"""

import asyncio
import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pinfold
from pinfold.testing import TestSwarm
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


@app.tool
def wire(amount: int) -> None:
    pass


@app.agent(listens=True)
async def clerk(question: str) -> str:
    return question.upper()


@app.agent
async def planner() -> str:
    await asyncio.gather(pinfold.call(add, a=1, b=2), pinfold.call(add, a=3, b=4))
    await pinfold.sleep("1d")
    return (await pinfold.ask("clerk", "ready?")).payload


@app.agent
async def treasurer(amount: int) -> None:
    await pinfold.call(wire, amount=amount)


@app.agent
async def sleeper() -> None:
    try:
        await pinfold.sleep("30d")
    finally:
        await pinfold.call(add, a=0, b=0)


@app.agent
async def gossip() -> None:
    await pinfold.send("clerk", "psst", tags=["secret"])


@app.agent
async def counter() -> None:
    for number in range(2):
        await pinfold.call(add, a=number, b=1)
        await pinfold.sleep("1h")


async def record(swarm):
    await swarm.deploy(app)
    swarm.govern(ASK_FIRST + NO_SECRETS, engine(STAGES, threshold=2))
    swarm.add_person("finance-lead", ["finance"])
    for amount in (1, 2):  # The second, which is kept, waits for its turn.
        turn = await swarm.start(treasurer, amount, session="books")
        await swarm.settle()
    for _ in range(2):
        swarm.person("finance-lead").approve(swarm.approvals()[0])
        await swarm.settle()
    waiting, cancelled, denied = [await swarm.start(agent) for agent in (planner, sleeper, gossip)]
    await swarm.result(waiting)
    await cancelled.cancel()
    with suppress(pinfold.RunCancelled):
        await cancelled.result()
    with mock.patch("pinfold.workflows.agent_run.MOST_EVENTS", 0):
        await swarm.result(continued := await swarm.start(counter))
    for _ in range(2):
        await offend(swarm, "clerk")
    chain = swarm.agent_info("clerk").chains[0].workflow_id
    await swarm.advance("1d")
    await swarm.add_agent("warden", tier="supervisor").countersign("clerk")
    await swarm.advance("30d")

    runs = {"turn-and-approval": turn, "waits": waiting, "cancelled": cancelled, "denied": denied, "resumed": continued}
    handles = {f"run-{name}": swarm.temporal.get_workflow_handle(run.id) for name, run in runs.items()}
    handles["run-continued"] = swarm.temporal.get_workflow_handle(continued.id, run_id=continued._execution)
    for name, handle in (handles | {"chain": swarm.temporal.get_workflow_handle(chain)}).items():
        text = json.dumps((await handle.fetch_history()).to_json_dict(), separators=(",", ":"))
        if not (file := HISTORIES / f"{name}.json").exists():
            # Identities name the machine that made the recording.
            file.write_text(re.sub(r"\d+@[\w.-]+", "worker", text) + "\n")


async def main():
    sys.tracebacklimit = 0  # A stack trace would name this machine's files.
    with tempfile.TemporaryDirectory() as home:
        async with TestSwarm.running(Path(home)) as swarm:
            await record(swarm)


if __name__ == "__main__":
    asyncio.run(main())
