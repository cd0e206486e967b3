"""Later steps refer to messages and tool calls by their ids. So each needs its own, and the same on a replay."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatResult
from langgraph.constants import START
from langgraph.pregel._messages import ensure_message_ids
from langgraph.types import Command

from pinfold.adapters.langgraph.places import Graph, first_value
from pinfold.adapters.langgraph.values import ATOMS, is_record
from pinfold.app.call_ids import unused_id
from pinfold.app.stepping import Stepping

_CALL_BLOCKS = {"tool_use": "id", "tool_call": "id", "function_call": "call_id"}


def with_ids(now: Stepping, graph: Graph, channel: str, value: Any) -> Any:
    """For messages that are written as text, pairs or dicts, which would get theirs only in the reducer."""
    writes = [(channel, value)]
    ensure_message_ids(graph.channels, writes, input_run_id=UUID(now.steps.name("ids", channel)[:32]))
    return writes[0][1]


def input_with_ids(now: Stepping, graph: Graph, input: Any) -> Any:
    if isinstance(input, Command):
        return replace(input, update=with_ids(now, graph, START, input.update)) if input.update else input
    return input if input is None else with_ids(now, graph, START, input)


async def keep_ids(now: Stepping, value: Any) -> None:
    """For message objects, which get theirs when they are made."""
    if messages := list(messages_in(value)):
        first = await first_value(now, now.steps.name("ids"), [message.id for message in messages])
        if len(first) == len(messages):
            for message, id in zip(messages, first, strict=True):
                message.id = id


def with_distinct_call_ids(result: ChatResult, salt: str) -> ChatResult:
    """Gives a new id to each call that has none, or that of an earlier call in the same answer."""
    for message in (each.message for each in result.generations):
        if not isinstance(message, AIMessage):
            continue
        calls, taken = [*message.tool_calls, *message.invalid_tool_calls], set[str]()
        ids = [unused_id(call.get("id"), taken, salt) for call in calls]
        if ids == [call.get("id") for call in calls]:
            continue
        # The content may list the calls again, and a provider's client then sends that list back.
        blocks = [each for each in message.content if isinstance(each, dict) and each.get("type") in _CALL_BLOCKS]
        for call, id in zip(calls, ids, strict=True):
            if block := next((each for each in blocks if each.get("name") == call["name"]), None):
                blocks.remove(block)
                block[_CALL_BLOCKS[block["type"]]] = id
            call["id"] = id
        message.additional_kwargs.pop("tool_calls", None)  # A raw copy, which is read only if there is no other.
    return result


def messages_in(value: Any) -> Iterator[BaseMessage]:
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, list | tuple | dict) or is_record(value):
        items = value if isinstance(value, list | tuple | dict) else vars(value)
        for item in items.values() if isinstance(items, dict) else items:
            if type(item) not in ATOMS:
                yield from messages_in(item)
