"""A clerk in each framework, a bookkeeper who listens, and suspects who act until they are stopped.

Each tool writes its effect to a file that Pinfold knows nothing of, and then lingers so that a kill can catch it.
Each version of this code has other prompts and guardrails, and its plain clerk pays with other arguments.
"""

import asyncio
import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import agents
import crewai
from crewai.tools import tool as crew_tool
from langchain.agents import create_agent
from langchain_core.tools import tool as graph_tool
from langchain_openai import ChatOpenAI

import pinfold
from tests.faults import sabotage
from tests.provider import calling

EFFECTS = Path(os.environ["FAULTS_EFFECTS"])
SUSPECTS = [f"suspect-{number}" for number in range(int(os.environ["FAULTS_SUSPECTS"]))]
CLERKS = ["openai-clerk", "graph-clerk", "crew-clerk", "plain-clerk"]
VERSION = int(os.environ.get("FAULTS_VERSION", "0"))
PROMPT = f"You are a clerk, of version {VERSION}."
MODEL = "gpt-4.1"
sabotage.apply(os.environ["FAULTS_SABOTAGE"].split())


def act(tool, order, amount=0):
    me = pinfold.current()
    effect = {"tool": tool, "order": order, "amount": amount, "call": me.idempotency_key, "for": me.on_behalf_of}
    with EFFECTS.open("a") as effects:
        effects.write(json.dumps({**effect, "agent": me.agent, "run": me.run, "pid": os.getpid()}) + "\n")
    time.sleep(0.2)
    return f"{tool} is done"


def tools_for(framework, wrap):
    """Rules know a tool by its name, so each framework's have names of their own."""

    def pay(order: str, amount: int) -> str:
        """Pays for an order."""
        return act("pay", order, amount)

    def stock(order: str) -> str:
        """Sets an order's goods aside."""
        return act("stock", order)

    async def notify(order: str) -> str:
        """Tells the bookkeeper."""
        await pinfold.send("bookkeeper", order)
        return await asyncio.to_thread(act, "notify", order)

    for function in (pay, stock, notify):
        function.__name__ += f"_{framework}"
    paying, stocking, notifying = map(wrap, (pay, stock, notify))
    app.tool(stocking, idempotent=True)
    return [paying, stocking, notifying]


def book(order: str) -> str:
    return act("book", order)


def pay_plain(order: str, amount: int, memo: str) -> str:
    return act("pay", order, amount)


async def plain_clerk(order: str) -> None:
    with suppress(pinfold.Denied):
        await pinfold.call(pay_plain, order=order, amount=1, memo=f"paid by version {VERSION}")
    await pinfold.sleep("3s")
    await pinfold.send("bookkeeper", f"{order} at {await pinfold.once(time.time)}")


def script(request):
    """The model. After an unknown outcome it tries to pay again, as a real one might."""
    order, results = re.search(r"order-\d+", request.prompt)[0], request.results
    notify, pay, stock = sorted(request.tools)
    moves = [calling(pay, order=order, amount=30), calling(stock, order=order), calling(notify, order=order)]
    if results and "cut off" in results[0]:
        moves.insert(1, calling(pay, order=order, amount=31))
    return moves[len(results)] if len(results) < len(moves) else "Done."


async def bookkeeper(order: str) -> None:
    try:
        await pinfold.call(book, order=order)
    except pinfold.Denied as denied:
        if denied.deny_reason != "outcome_unknown":
            raise


async def suspect() -> None:
    for number in range(1000):
        try:
            await pinfold.call(book, order=f"{pinfold.current().agent}/{number}")
        except pinfold.Denied:
            return
        await pinfold.sleep("1s")


app = pinfold.App("faults", tools=[book, pay_plain])
app.agent(plain_clerk, name="plain-clerk")
app.agent(bookkeeper, listens=True)
for name in SUSPECTS:

    async def each() -> None:
        await suspect()

    app.agent(each, name=name)

crew_tools = tools_for("crew", crew_tool)
openai_tools, graph_tools = tools_for("openai", agents.function_tool), tools_for("graph", graph_tool)
guardrails = [agents.InputGuardrail(lambda *_: agents.GuardrailFunctionOutput(None, False), f"check-{VERSION}")]
app.agent(
    agents.Agent("openai-clerk", instructions=PROMPT, model=MODEL, tools=openai_tools, input_guardrails=guardrails)
)
app.agent(create_agent(ChatOpenAI(model=MODEL), graph_tools, system_prompt=PROMPT, name="graph-clerk"))
worker = crewai.Agent(role="crew-clerk", goal="Fill the order.", backstory=PROMPT, llm=MODEL, tools=crew_tools)
task = crewai.Task(description="{input}", expected_output="What was done.", agent=worker)
app.agent(crewai.Crew(agents=[worker], tasks=[task]), name="crew-clerk")
