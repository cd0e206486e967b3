"""The app whose runs are kept here. It stands for a user's code, which an upgrade does not edit: leave it as it is.

Every agent reserves an order and then pays for it. The order's name, such as `graph-asleep`, says which agent has it
and what happens between the two. Files are in the working directory.
"""

import asyncio
import functools
import re
import sys
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import agents
import crewai
import crewai.tools
import langchain_core.tools
from agents.mcp import MCPServerStdio
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import pinfold
from pinfold.testing import ScriptedModel, calls, hands_off

EFFECTS = Path("effects.txt")
THREADS = Path("threads.db")
OUTAGE = Path("outage")
"""While this exists, the orders named `-failed` fail, and those named `-unknown` hang."""
NAP = timedelta(minutes=30)
hanging = []


@dataclass
class Visit:
    done: list[str] = field(default_factory=list)


def act(verb, order):
    with EFFECTS.open("a") as effects:
        effects.write(f"{verb} {order}\n")
    if isinstance(visit := pinfold.current().context, Visit):
        visit.done.append(verb)
    return f"Done: {verb} {order}"


def order_in(text):
    return re.search(r"\b(plain|openai|mcp|graph|crew)(-\w+)+", text)[0]


async def pause(order):
    if order.endswith("-asleep"):
        await pinfold.sleep(NAP)
    if order.endswith("-reply"):
        reply = await pinfold.ask("supplier", order)
        assert reply.payload == "in stock"


def reserve(order: str) -> str:
    """Reserves the goods."""
    return act("reserve", order)


def pay(order: str, amount: int) -> str:
    """Pays for the goods."""
    if order.endswith("-failed") and OUTAGE.exists():
        raise ValueError("the account is closed")
    return act("pay", order)


async def wire(order: str, amount: int) -> str:
    """Pays for the goods, through a bank that may never answer."""
    if OUTAGE.exists():
        hanging.append(asyncio.current_task())
        await asyncio.Event().wait()
    return act("pay", order)


def tool_for(kind, function):
    """Under a name of its own, since rules know a tool by its name alone."""

    @functools.wraps(function)
    def tool(*args, **kwargs):
        return function(*args, **kwargs)

    tool.__name__ = f"{function.__name__}_{kind}"
    return tool


async def supplier() -> None:
    """Only receives questions. The test replies."""


# Plain Python


async def plain(order: str) -> str:
    await pinfold.call("reserve_plain", order=order)
    await pause(order)
    return await pinfold.call("wire" if order.endswith("-unknown") else "pay_plain", order=order, amount=150)


# OpenAI Agents


class PauseAfterTools(agents.AgentHooks):
    async def on_tool_end(self, context, agent, tool, result):
        await pause(order_in(result))


@agents.input_guardrail
def polite(context, agent, input):
    return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)


cashier = agents.Agent("cashier", tools=[agents.function_tool(tool_for("openai", pay))])
openai = agents.Agent(
    "openai",
    tools=[agents.function_tool(tool_for("openai", reserve))],
    handoffs=[cashier],
    hooks=PauseAfterTools(),
    input_guardrails=[polite],
)
server = {"command": sys.executable, "args": ["-I", str(Path(__file__).with_name("mcp_server.py"))]}
mcp = agents.Agent("mcp", mcp_servers=[MCPServerStdio(server, name="warehouse")])


# LangGraph


class Quote(BaseModel):
    amount: Decimal
    lines: tuple[str, ...]


class Order(MessagesState):
    quote: Quote


reserve_graph, pay_graph = (langchain_core.tools.tool(tool_for("graph", each)) for each in (reserve, pay))


def price(state):
    return {"quote": Quote(amount=Decimal("150.00"), lines=("goods",))}


async def prepare(state):
    order = order_in(state["messages"][-1].text)
    await reserve_graph.ainvoke({"order": order})
    await pause(order)
    if order.endswith(("-person", "-interrupted")):
        assert interrupt(f"Go on with {order}?") is True
    assert state["quote"] == price(state)["quote"]


buyer = create_agent(ChatOpenAI(api_key="unused"), [pay_graph], name="buyer")
builder = StateGraph(Order).add_sequence([price, prepare, ("buyer", buyer)]).add_edge(START, "price")
graph = builder.compile(name="graph")


# CrewAI

crew_tools = [crewai.tools.tool(tool_for("crew", each)) for each in (reserve, pay)]


def pause_after_task(output):
    asyncio.run(pause(order_in(output.raw)))


def crew_named(name, human_input):
    llm = crewai.LLM("openai/gpt-4o", api_key="unused")
    clerk = crewai.Agent(role="clerk", goal="Buy.", backstory="Careful.", llm=llm, tools=crew_tools)
    common = {"expected_output": "What was done.", "agent": clerk}
    first = crewai.Task(description="Reserve {input}.", callback=pause_after_task, human_input=human_input, **common)
    return crewai.Crew(name=name, agents=[clerk], tasks=[first, crewai.Task(description="Pay for {input}.", **common)])


# A user's own workflow


@activity.defn
async def reserve_workflow(order: str) -> str:
    return act("reserve", order)


@activity.defn
async def pay_workflow(order: str) -> str:
    return act("pay", order)


@workflow.defn
class Purchase:
    @workflow.run
    async def run(self, order: str) -> str:
        options = {"start_to_close_timeout": timedelta(minutes=1), "retry_policy": RetryPolicy(initial_interval=NAP)}
        await workflow.execute_activity(reserve_workflow, order, **options)
        if order.endswith("-asleep"):
            await workflow.sleep(NAP)
        return await workflow.execute_activity(pay_workflow, order, **options)


def own_worker(temporal, swarm):
    return Worker(
        temporal,
        task_queue="purchases",
        workflows=[Purchase],
        activities=[reserve_workflow, pay_workflow],
        workflow_runner=UnsandboxedWorkflowRunner(),
        plugins=[pinfold.WorkerPlugin(billing, swarm=swarm)],
    )


# The model, and the apps


def reserving(turn):
    order = order_in(turn.input)
    return calls(f"reserve_{order.partition('-')[0]}", order=order)


def paying(turn):
    if (order := order_in(turn.input)).endswith("-failed") and OUTAGE.exists():
        raise ValueError("the model is down")
    return calls(f"pay_{order.partition('-')[0]}", order=order, amount=150)


def reporting(turn):
    return turn.results[-1]


def at_task(turn):
    return reporting(turn) if turn.step else paying(turn) if "Pay for" in turn.input else reserving(turn)


MODEL = ScriptedModel(
    {
        "openai": [reserving, hands_off("cashier")],
        "cashier": [paying, reporting],
        "mcp": [reserving, paying, reporting],
        "buyer": [paying, reporting],
        "clerk": at_task,
    }
)

app = pinfold.App(
    "shop",
    [plain, supplier, openai, cashier, mcp, graph, crew_named("crew", False), crew_named("reviewed", True)],
    tools=[tool_for("plain", reserve), tool_for("plain", pay)],
    context=Visit,
    resources={"checkpointer": lambda: AsyncSqliteSaver.from_conn_string(str(THREADS))},
)
app.tool(wire, timeout="20s")
billing = pinfold.App("billing", [pinfold.Activities("workflow", [reserve_workflow, pay_workflow])])
