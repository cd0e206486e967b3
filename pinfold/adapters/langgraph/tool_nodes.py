"""The calls that a task of a `ToolNode` is to make, and what becomes of their answers."""

import inspect
from collections import Counter
from types import CodeType
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableBinding
from langgraph._internal._constants import CONF, CONFIG_KEY_READ, TASKS
from langgraph.constants import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import _default_handle_tool_errors

from pinfold.adapters.langgraph.places import Graph, Place
from pinfold.adapters.langgraph.survey import unwrapped

MESSAGES = "messages"
Sight = Literal["tool", "node"]
"""What the model would have read: the tool's own answer, or what the tool node made of that."""
PREBUILT_MODEL_NODES = {
    ("langchain.agents.factory", "model_node"),
    ("langgraph.prebuilt.chat_agent_executor", "call_model"),
}
_MODEL_WRAPPERS = ("wrap_model_call_handler", "awrap_model_call_handler")
_ASKING_NAMES = {"invoke", "ainvoke", MESSAGES}


def tool_node_at(place: Place) -> ToolNode | None:
    node = None if place.is_plain else place.invocation.graph.nodes.get(place.task.name)
    return body if node and isinstance(body := unwrapped(node.bound), ToolNode) else None


def calls_at(place: Place) -> list[Any]:
    node = tool_node_at(place)
    return node._parse_input(place.task.input)[0] if node else []


def call_ids(place: Place) -> list[str | None]:
    return [call["id"] for call in calls_at(place)]


def twin_among_tasks(place: Place) -> int | None:
    """Where each call is sent to a task of its own, and several have this task's id: which of those it is."""
    task, invocation, node = place.task, place.invocation, tool_node_at(place)
    if node is None or not isinstance(index := task.path[1], int):
        return None
    step = task.config["metadata"]["langgraph_step"]
    if invocation.sent_calls is None or invocation.sent_calls[0] != step:
        sends = enumerate(task.config[CONF][CONFIG_KEY_READ](TASKS, False))
        sent = {at: (send.node, _first_id(invocation.graph, send)) for at, send in sends}
        met, ranks = Counter[Any](), {}
        for at, key in sent.items():
            ranks[at] = met[key]
            met[key] += 1
        invocation.sent_calls = step, {at: rank for at, rank in ranks.items() if met[sent[at]] > 1}
    return invocation.sent_calls[1].get(index)


def sight_of(place: Place, tool: str) -> Sight | None:
    """None unless the answer goes straight to the model. Any code on the way may be there to mask it."""
    node, graph = tool_node_at(place), place.invocation.graph
    if type(node) is not ToolNode or node._messages_key != MESSAGES or not _leads_back(graph, place.task.name):
        return None
    if not _ends_up_in_thread(place):
        return None
    handling = node._handle_tool_errors
    rewords_errors = not (isinstance(handling, bool | type | tuple) or handling is _default_handle_tool_errors)
    rewords_errors |= bool(getattr(node.tools_by_name.get(tool), "handle_tool_error", False))
    return "node" if node._wrap_tool_call or node._awrap_tool_call or rewords_errors else "tool"


def _first_id(graph: Graph, send: Any) -> str | None:
    node = graph.nodes.get(send.node)
    if node and isinstance(body := unwrapped(node.bound), ToolNode):
        return next((call["id"] for call in body._parse_input(send.arg)[0]), None)
    return None


def _leads_back(graph: Graph, tools: str) -> bool:
    """Whether the tool node is followed only by a node that just asks a model, or by the end."""
    if not isinstance(graph, CompiledStateGraph):
        return False
    return all(name and _only_asks(graph.nodes[name].bound) for name in _followers(graph, tools) - {END})


def _only_asks(body: object) -> bool:
    """Whether a node is known to pass the messages to a model as they are.

    One that could mask them may look only at the last, and a repaired answer comes before the new turn's input.
    """
    function = getattr(body := unwrapped(body), "func", None) or getattr(body, "afunc", None)
    if not inspect.isfunction(function):
        return False
    code, found = function.__code__, inspect.getclosurevars(function)
    if (function.__module__, function.__name__) in PREBUILT_MODEL_NODES:
        wrappers = (inspect.getclosurevars(each).nonlocals for each in (function, getattr(body, "afunc", function)))
        return not any(each.get(name) for each in wrappers for name in _MODEL_WRAPPERS)
    harmless = {name for name, value in {**found.globals, **found.nonlocals}.items() if _cannot_mask(value)}
    has_functions = any(isinstance(each, CodeType) for each in code.co_consts)
    return not has_functions and {*code.co_names, *code.co_freevars} <= _ASKING_NAMES | harmless


def _cannot_mask(value: object) -> bool:
    if isinstance(value, RunnableBinding):  # Such as `bind_tools` gives.
        return _cannot_mask(value.bound)
    return isinstance(value, BaseChatModel | BaseMessage | str) or value is SystemMessage or value is HumanMessage


def _ends_up_in_thread(place: Place) -> bool:
    """A subgraph's messages do if it is a bare agent loop, and the last node of each graph around it."""
    if place.invocation.outer and len(place.invocation.graph.nodes.keys() - {START}) > 2:
        return False
    while outer := place.invocation.outer:
        inner, around = place.invocation.graph, outer.invocation.graph
        is_its_node = getattr(around.nodes.get(outer.task.name), "bound", None) is inner
        if not (is_its_node and MESSAGES in inner.output_channels and isinstance(around, CompiledStateGraph)):
            return False
        if not _followers(around, outer.task.name) <= {END}:
            return False
        place = outer
    return True


def _followers(graph: CompiledStateGraph[Any, Any, Any, Any], name: str) -> set[str | None]:
    """With None for a conditional edge that does not say where it can lead."""
    builder = graph.builder
    found: set[str | None] = {end for start, end in builder.edges if start == name}
    found |= {end for starts, end in builder.waiting_edges if name in starts}
    for branch in builder.branches.get(name, {}).values():
        found |= set(branch.ends.values()) if branch.ends else {None}
    return found | set(builder.nodes[name].ends or ())
