"""The graph and the crew whose runs are kept in `runs/`. `python -m tests.paced.recorded` records any that is missing.

A kept run stands for one in flight during an upgrade. If it stops resuming, mend the adapter, not the file.
"""

import asyncio
import json
import operator
import re
import tempfile
from pathlib import Path
from typing import Annotated

import crewai.tools
import langchain_core.tools
from crewai import Agent, Crew, Task
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt

import pinfold
from pinfold.store import tables
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, TestSwarm, calls, hands_off
from tests.runs.support import PERMIT

RUNS = Path(__file__).with_name("runs")
effects = []


class Order(MessagesState):
    amounts: Annotated[list[int], operator.add]


@langchain_core.tools.tool
def look_up(order: str) -> str:
    """Finds an order."""
    effects.append("look_up")
    return f"{order} is open"


async def price(item):
    effects.append("price")
    await pinfold.sleep("1h")
    return {"amounts": [item["amount"]]}


def approve(state):
    effects.append("approve")
    return {"amounts": [interrupt("A tip?")]}


def pay(state):
    effects.append("pay")
    return {"messages": [("assistant", f"paid {sum(state['amounts'])}")]}


builder = StateGraph(Order).add_sequence([price, approve, pay])
builder.add_node("clerk", create_agent(ChatOpenAI(api_key="unused"), [look_up], name="clerk")).add_edge(START, "clerk")
builder.add_conditional_edges("clerk", lambda _: [Send("price", {"amount": amount}) for amount in (1, 2)])
graph = builder.compile(name="graph")


@crewai.tools.tool
def search(words: str) -> str:
    """Searches."""
    effects.append("search")
    return f"much on {words}"


def member(role, **options):
    llm = crewai.LLM("openai/gpt-4o", api_key="unused")
    return Agent(role=role, goal="Help.", backstory="Keen.", llm=llm, **options)


writer, finder = member("writer", allow_delegation=True), member("finder", tools=[search])
task = Task(description="Write on {input}.", expected_output="A line.", agent=writer, human_input=True)
crew = Crew(name="crew", agents=[writer, finder], tasks=[task])

app = pinfold.App("recorded", [graph, crew])
app.action(graph, "pay")
app.member(crew, "finder")
ANSWERS = {"graph": 4, "crew": ""}
OUTPUTS = {"graph": "paid 7", "crew": "written"}
SCRIPT = ScriptedModel(
    {
        "clerk": [[calls("look_up", order="A1"), calls("look_up", order="A2")], "both are open"],
        "writer": [hands_off("finder"), "written"],
        "finder": [calls("search", words="owls"), "found"],
    }
)


async def record(swarm, name):
    handle = await swarm.start(name, "owls")
    await swarm.advance("1d")
    swarm.answer((await handle.prompt()).id, ANSWERS[name])
    await swarm.result(handle)
    steps = core_of(swarm).database.read(lambda tx: tables.steps.all(tx, run=handle.run_id))
    history = await swarm.temporal.get_workflow_handle(handle.id).fetch_history()
    journal = {step.id: step.entry.decode() for step in steps}
    text = json.dumps({"run": handle.run_id, "journal": journal, "history": history.to_json_dict()})
    # Identities name the machine that made the recording.
    (RUNS / f"{name}.json").write_text(re.sub(r"\d+@[\w.-]+", "worker", text) + "\n")


async def main():
    RUNS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        async with TestSwarm.running(Path(home)) as swarm:
            await swarm.deploy(app, model=SCRIPT)
            swarm.govern(PERMIT)
            for name in OUTPUTS:
                if not (RUNS / f"{name}.json").exists():
                    await record(swarm, name)


if __name__ == "__main__":
    asyncio.run(main())
