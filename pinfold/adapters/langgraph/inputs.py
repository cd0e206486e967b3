"""A run's input on its way from the client to the graph."""

import json
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, get_type_hints

from langchain_core.messages import BaseMessage, HumanMessage, messages_from_dict
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from pinfold.adapters.langgraph.places import Graph
from pinfold.adapters.langgraph.values import InputCodec, Unwritable, read, written
from pinfold.app.stepping import Stepping
from pinfold.model.errors import Invalid, describe
from pinfold.model.values import is_json
from pinfold.swarm.typed_values import given

_CODEC = InputCodec()
_FORMAT_1 = "$langgraph"
_ROOT = "__root__"
_JSON_TYPES = (Any, object, str, int, float, bool, list, dict)


def written_input(value: Any) -> Any:
    """Raises `Invalid` for what cannot be carried."""
    if isinstance(value, Command) and value.graph is not None:
        raise Invalid("the input is a `Command` to another graph", "Leave out its `graph`.")
    return _CODEC.written(value, "the input")


def read_input(now: Stepping, input: Any) -> Any:
    """Plain JSON, such as an end user's object or an agent's payload, stays data and is never a command."""
    if not now.caller.is_written or now.caller.is_typed:
        return given(input).value(_CODEC)
    try:
        return _read_format_1(input)
    except (LookupError, TypeError, ValueError):
        raise Invalid("the input is not in the notation that `is_written` claims", "Leave that out.") from None


def fitted(name: str, graph: Graph, input: Any) -> Any:
    """What the graph's `invoke` takes for this input. Raises `Invalid`."""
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
    if (isinstance(input, BaseModel) or is_dataclass(input)) and any(hasattr(input, each) for each in fields):
        return input
    if len(fields) == 1 and not isinstance(input, dict):
        return {fields[0]: input}
    raise Invalid(f"the input does not fit {name}", f"Give a JSON object with some of the keys {', '.join(fields)}.")


async def as_declared(now: Stepping, name: str, graph: Graph, input: Any) -> Any:
    """Mail and text can bring only JSON. This gives each field the type that the input schema declares for it.

    Raises `Invalid`. A pydantic schema does the same by itself.
    """
    schema = graph.builder.input_schema if isinstance(graph, CompiledStateGraph) else None
    if not (isinstance(input, dict) and (is_typeddict(schema) or is_dataclass(schema))):
        return input
    typed = {}
    for key, hint in get_type_hints(schema).items():
        if key in input and key != "messages" and "langchain_core.messages" not in repr(hint):
            with suppress(PydanticUserError, Unwritable):  # Then no JSON stands for that type.
                if not is_json(value := _validated(name, key, hint, input[key])):
                    typed[key] = written(value, key)
    # A model's defaults may be drawn by chance.
    return input | read(await now.remember("declared input", typed)) if typed else input


def _validated(name: str, key: str, hint: Any, value: Any) -> Any:
    try:
        return TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        # LangGraph does not check a state's annotations, so those that describe plain JSON may well be loose.
        if value is None or not isinstance(hint, type) or hint in _JSON_TYPES or is_typeddict(hint):
            return value
        raise Invalid(f"the input does not fit {name}: {key}: {describe(error)}") from None


def _as_messages(input: Any) -> list[BaseMessage]:
    if isinstance(input, str):
        return [HumanMessage(input)]
    items = list(input) if isinstance(input, list | tuple) else [input]
    return items if all(isinstance(each, BaseMessage) for each in items) else []


def _read_format_1(data: Any) -> Any:
    """For runs that are open since then. It builds only messages, `Command` and `Send`, so anyone may give it."""
    if isinstance(data, list):
        return [_read_format_1(item) for item in data]
    if not isinstance(data, dict):
        return data
    if _FORMAT_1 not in data:
        return {key: _read_format_1(item) for key, item in data.items()}
    match data[_FORMAT_1]:
        case "message":
            return messages_from_dict([data["value"]])[0]
        case "command":
            return Command(**_read_format_1(data["value"]))
        case "send":
            return Send(*_read_format_1(data["value"]))
    return dict(_read_format_1(data["value"]))
