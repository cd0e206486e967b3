"""What the tests of graphs share."""

import json
import operator
from itertools import pairwise
from typing import Annotated, TypedDict

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import pinfold
from pinfold.testing import ScriptedModel
from tests.runs.support import PERMIT, history


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    amount: float


def at_most_100(tool):
    forbid = f'forbid (principal, action == Yutha::Action::"tool:{tool}", resource)'
    return f'@id("small") {forbid} when {{ context.args.amount.greaterThan(decimal("100.00")) }};{PERMIT}'


def chain(state, *nodes, name=None, checkpointer=None, **options):
    """A node is a function, or a name and a node. The options are each node's."""
    builder, named = StateGraph(state), [node if isinstance(node, tuple) else (node.__name__, node) for node in nodes]
    for key, node in named:
        builder.add_node(key, node, **options)
    for source, target in pairwise([START, *(key for key, _ in named)]):
        builder.add_edge(source, target)
    return builder.compile(name=name, checkpointer=checkpointer)


def tool_loop(llm, tools, node=None, name=None, retry_policy=None, **options):
    """The agent of LangGraph's tutorials. The options are the `ToolNode`'s."""
    bound = llm.bind_tools(tools)

    def chatbot(state):
        return {"messages": [bound.invoke(state["messages"])]}

    builder = StateGraph(MessagesState)
    builder.add_node(chatbot)
    builder.add_node("tools", node or ToolNode(tools, **options), retry_policy=retry_policy)
    builder.add_edge(START, "chatbot")
    builder.add_conditional_edges("chatbot", tools_condition)
    builder.add_edge("tools", "chatbot")
    return builder.compile(name=name)


async def deployed(swarm, app, lines=None, policy=PERMIT, restartable=False):
    """Takes an app, or a graph for the app "desk". Gives the app. `lines` are a script, or the agent desk's part."""
    if not isinstance(app, pinfold.App):
        model = lines and ScriptedModel(lines if isinstance(lines, dict) else {"desk": lines})
        app = pinfold.App("desk", app if isinstance(app, list) else [app], model=model)
    await swarm.deploy(app, restartable=restartable)
    swarm.govern(policy)
    return app


async def restart(swarm, app):
    """A new worker, which has only the journal. A task that the old one's last poll took would wait out its timeout."""
    await swarm.settle()
    await swarm.deploy(app, restartable=True)


async def answer(swarm, run, data):
    """Answers the run's next prompt, and gives its question."""
    prompt = await run.prompt()
    assert prompt, await run.result()
    swarm.answer(prompt.id, data)
    return prompt.question


async def shown(swarm, run):
    """The summaries of the steps in the run's history, after its start."""
    markers = [each for each in await history(swarm, run.id) if each.HasField("marker_recorded_event_attributes")]
    return [json.loads(each.user_metadata.summary.data) for each in markers][1:]


def report(turn):
    return " | ".join(turn.results)


def said(state):
    return state["messages"][-1].content
