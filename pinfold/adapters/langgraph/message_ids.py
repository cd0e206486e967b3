"""Messages get random ids, and later steps refer to them. One made outside a step must get the same on a replay."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langgraph.constants import START
from langgraph.pregel._messages import ensure_message_ids
from langgraph.types import Command

from pinfold.adapters.langgraph.places import Graph
from pinfold.adapters.langgraph.values import is_record
from pinfold.app.stepping import Stepping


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
    if messages := list(_messages_in(value)):
        first = await now.remember(now.steps.name("ids"), [message.id for message in messages])
        if len(first) == len(messages):
            for message, id in zip(messages, first, strict=True):
                message.id = id


def _messages_in(value: Any) -> Iterator[BaseMessage]:
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, list | tuple | dict) or is_record(value):
        items = value if isinstance(value, list | tuple | dict) else vars(value)
        for item in items.values() if isinstance(items, dict) else items:
            yield from _messages_in(item)
