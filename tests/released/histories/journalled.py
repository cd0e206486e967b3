"""The graph and the crew of `graph.json` and `crew.json`. They stand for a user's code: leave them as they are."""

import operator
from typing import Annotated

import crewai.tools
import langchain_core.tools
from crewai import Agent, Crew, Task
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt

import pinfold
from pinfold.testing import ScriptedModel, calls, hands_off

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
SCRIPT = ScriptedModel(
    {
        "clerk": [[calls("look_up", order="A1"), calls("look_up", order="A2")], "both are open"],
        "writer": [hands_off("finder"), "written"],
        "finder": [calls("search", words="owls"), "found"],
    }
)
