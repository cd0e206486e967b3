"""An app whose worker was killed with runs in every awkward state. It stands for a user's code: leave it as it is.

Each agent is one state. While `OUTAGE` exists, `stall` never returns. Files are in the working directory.
"""

import asyncio
from pathlib import Path

import agents
import crewai
import crewai.tools
import langchain_core.tools
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import pinfold
from pinfold.testing import ScriptedModel, calls
from tests.released.runs.shop import EFFECTS, OUTAGE, THREADS, Visit, act

STALLED = Path("stalled.txt")
PRICE = Path("price.txt")
app = pinfold.App("depot", context=Visit, sessions=lambda name: agents.SQLiteSession(name, THREADS))


async def stall(who):
    if OUTAGE.exists():
        with STALLED.open("a") as stalled:
            stalled.write(f"{who}\n")
        await asyncio.Event().wait()


def has_done(effect):
    return EFFECTS.exists() and effect in EFFECTS.read_text().splitlines()


@app.tool
async def do(what: str, after: str = "") -> str:
    while after and not has_done(f"do {after}"):
        await asyncio.sleep(0.05)
    return act("do", what)


@app.tool
async def wire(what: str) -> str:
    done = act("wire", what)
    await stall(what)
    return done


@app.tool(idempotent=True)
async def upsert(what: str) -> str:
    await stall(what)
    return act("upsert", what)


@app.tool
def flaky(what: str) -> str:
    if not has_done("do repairs"):
        raise ValueError("the line is down")
    return act("flaky", what)


# Plain Python


@app.agent
async def ordered() -> list[str]:
    """The first branch ends last."""
    ended = []

    async def slow():
        await pinfold.call(do, what="slow", after="behind fast")
        ended.append("slow")

    async def fast():
        await pinfold.call(do, what="fast")
        ended.append("fast")
        await pinfold.call(do, what="behind fast")

    await asyncio.gather(slow(), fast())
    await pinfold.call(do, what=" then ".join(ended))
    await pinfold.sleep("30m")
    return ended


@app.agent
async def napping() -> str:
    for round in range(2):
        await pinfold.sleep("1s")
        await pinfold.call(do, what=f"nap {round}")
    await pinfold.sleep("3h")
    return await pinfold.call(do, what="waking")


@app.agent
async def impatient() -> str:
    try:
        return (await pinfold.ask("supplier", "now?", timeout="1s")).payload
    except pinfold.NoReply:
        await pinfold.call(do, what="without a reply")
    return (await pinfold.ask("supplier", "later?", timeout="3h")).payload


@app.agent
async def own_timers() -> str:
    await asyncio.sleep(1)
    try:
        await asyncio.wait_for(pinfold.sleep("20m"), 1)
    except TimeoutError:
        await pinfold.call(do, what="giving up")
    await pinfold.sleep("30m")
    return "rested"


@app.agent
async def wiring() -> str:
    try:
        return await pinfold.call(wire, what="plain")
    except pinfold.Denied as denied:
        return denied.deny_reason


@app.agent
async def upserting(what: str) -> int:
    await pinfold.call(upsert, what="plain")
    return len(what)


@app.agent
async def cancelled() -> None:
    await pinfold.call(do, what="booking")
    try:
        await pinfold.sleep("30d")
    finally:
        await pinfold.call(do, what="unbooking")


@app.agent
async def asking() -> str:
    return (await pinfold.ask("listening", "a crate")).payload


@app.agent(listens=True)
async def listening(what: str) -> str:
    await pinfold.send("supplier", what)
    await pinfold.sleep("30m")
    return await pinfold.call(do, what=what)


@app.agent
async def repriced() -> str:
    done = await pinfold.call(do, what=f"paying {PRICE.read_text()}")
    await pinfold.sleep("30m")
    return done


@app.agent
async def retried() -> str:
    done = await pinfold.call(flaky, what="plain")
    await pinfold.sleep("30m")
    return done


@app.agent
async def simple(what: str) -> str:
    return await pinfold.call(do, what=what)


@app.agent
async def supplier() -> None:
    """Only receives mail."""


# OpenAI Agents


@agents.function_tool
def book(what: str) -> str:
    return act("book", what)


@agents.input_guardrail
def counted(context, agent, input):
    act("check", input if isinstance(input, str) else input[-1]["content"])
    return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)


quick, slow = (agents.Agent(name, tools=[book]).as_tool(name, "Books.") for name in ("quick", "slow"))
app.agent(agents.Agent("manager", tools=[quick, slow], input_guardrails=[counted]))
app.agent(agents.Agent("chatting", tools=[book]))


# LangGraph


@langchain_core.tools.tool
def pack(what: str) -> str:
    """Packs."""
    return act("pack", what)


async def first(state):
    await pack.ainvoke({"what": "first"})


async def second(state):
    answer = await ChatOpenAI(api_key="unused").ainvoke(state["messages"])
    await pack.ainvoke({"what": answer.text})
    await stall("node")
    return {"messages": [answer]}


def echo(state):
    return {"messages": [("assistant", f"{state['messages'][-1].type} said {state['messages'][-1].text}")]}


app.agent(StateGraph(MessagesState).add_sequence([first, second]).add_edge(START, "first").compile(name="packing"))
app.agent(StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile(name="echoing"))
app.tool(pack)


# CrewAI


@crewai.tools.tool
def ship(what: str) -> str:
    """Ships."""
    return act("ship", what)


llm = crewai.LLM("openai/gpt-4o", api_key="unused")
shipper = crewai.Agent(role="shipper", goal="Ship.", backstory="Swift.", llm=llm, tools=[ship])
task = crewai.Task(description="Ship {input}.", expected_output="What was done.", agent=shipper)
app.agent(crewai.Crew(name="shipping", agents=[shipper], tasks=[task]))


async def stalling(turn):
    await stall(turn.agent)
    return turn.results[-1]


MODEL = ScriptedModel(
    {
        "manager": [[calls("quick", input="go"), calls("slow", input="go")], lambda turn: " and ".join(turn.results)],
        "quick": [calls("book", what="quick"), "booked"],
        "slow": [calls("book", what="slow"), stalling],
        "chatting": lambda turn: (
            "hello" if turn.input == "hi" else stalling(turn) if turn.step else calls("book", what="chat")
        ),
        # It would answer otherwise if it were asked again.
        "packing": lambda turn: "second" if OUTAGE.exists() else "another",
        "shipper": [calls("ship", what="crew"), stalling],
    }
)
