"""A run's input on its way from the client to the graph.

Only messages, `Command` and `Send` travel as what they are. Unlike the journal's values, an input names no class.
"""

import json
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, message_to_dict, messages_from_dict
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send

from pinfold.adapters.langgraph.places import Graph
from pinfold.model.errors import Invalid

_TAG = "$langgraph"
_ROOT = "__root__"


def written_input(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return {_TAG: "message", "value": message_to_dict(value)}
    if isinstance(value, Command):
        if value.graph is not None:
            raise Invalid("the input is a `Command` to another graph", "Leave out its `graph`.")
        parts = {"resume": value.resume, "update": value.update, "goto": value.goto}
        return {_TAG: "command", "value": written_input(parts)}
    if isinstance(value, Send):
        return {_TAG: "send", "value": written_input([value.node, value.arg])}
    if isinstance(value, dict):
        items = {key: written_input(item) for key, item in value.items()}
        return {_TAG: "dict", "value": [list(pair) for pair in items.items()]} if _TAG in items else items
    return [written_input(item) for item in value] if isinstance(value, list | tuple) else value


def read_input(data: Any) -> Any:
    """Only for what `written_input` gave."""
    if isinstance(data, list):
        return [read_input(item) for item in data]
    if not isinstance(data, dict):
        return data
    if _TAG not in data:
        return {key: read_input(item) for key, item in data.items()}
    match data[_TAG]:
        case "message":
            return messages_from_dict([data["value"]])[0]
        case "command":
            return Command(**read_input(data["value"]))
        case "send":
            return Send(*read_input(data["value"]))
    return dict(read_input(data["value"]))


def fitted(name: str, graph: Graph, input: Any) -> Any:
    """What the graph's `invoke` takes for this input."""
    if not isinstance(graph, CompiledStateGraph):
        return {} if input is None else input
    fields = list(graph.builder.schemas[graph.builder.input_schema])
    if fields == [_ROOT]:
        return {} if input is None else input
    if not fields:  # The graph takes nothing from its caller, and may read `current().message`.
        return {}
    if "messages" in fields and (messages := _as_messages(input)):
        return {"messages": messages}
    if isinstance(input, str):
        with suppress(ValueError, RecursionError):  # The command line gives every input as text.
            input = parsed if isinstance(parsed := json.loads(input), dict) else input
    if input is None or (isinstance(input, dict) and (not input or input.keys() & fields)):
        return input or {}
    if len(fields) == 1 and not isinstance(input, dict):
        return {fields[0]: input}
    raise Invalid(f"the input does not fit {name}", f"Give a JSON object with some of the keys {', '.join(fields)}.")


def _as_messages(input: Any) -> list[BaseMessage]:
    if isinstance(input, str):
        return [HumanMessage(input)]
    items = input if isinstance(input, list) else [input]
    return items if all(isinstance(each, BaseMessage) for each in items) else []
