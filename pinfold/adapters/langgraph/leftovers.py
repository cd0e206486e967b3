"""Telling a new turn what the tools did in a step that it leaves unfinished.

LangGraph drops that step with all its results. The model would not know of a refund that was paid, and providers refuse
a conversation in which a tool call has no answer.
"""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.tools.base import _stringify
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.pregel._checkpoint import achannels_from_checkpoint
from langgraph.types import Command

from pinfold.adapters.langgraph.deeds import Record
from pinfold.adapters.langgraph.endings import COMMAND, kind_of
from pinfold.adapters.langgraph.places import Graph
from pinfold.adapters.langgraph.saver import TurnSaver
from pinfold.adapters.langgraph.values import read, shown
from pinfold.model.errors import PinfoldError

_KEY = "messages"
_DONE = "Done."
_NOT_MADE = "This call was not made, since its turn ended first."


async def with_leftovers(graph: Graph, saver: TurnSaver, head: CheckpointTuple, input: Any) -> Any:
    """The input, with messages about that step before its own."""
    channel = graph.channels.get(_KEY)
    if not (isinstance(channel, BinaryOperatorAggregate | DeltaChannel) and isinstance(input, dict) and _KEY in input):
        return input
    channels, _ = await achannels_from_checkpoint({_KEY: channel}, head.checkpoint, saver=saver, config=head.config)
    history = channels[_KEY].get() if channels[_KEY].is_available() else []
    given = input[_KEY] if isinstance(input[_KEY], list) else [input[_KEY]]
    unanswered = _unanswered(history)
    calls = [record for record in saver.deeds.earlier if record.kind == "call" and record.outcome]
    if not (unanswered or calls):
        return input
    try:
        new = convert_to_messages(given)
    except (ValueError, NotImplementedError):  # Such as an `Overwrite`, which replaces the conversation.
        return input
    answered = {each.tool_call_id for each in (*history, *new) if isinstance(each, ToolMessage)}
    by_id = {record.details["id"]: record for record in sorted(calls, key=lambda record: record.took_effect)}
    told: list[BaseMessage] = [
        _answer(by_id.get(id), id, name) for id, name in unanswered.items() if id not in answered
    ]
    # What a subgraph or a node's own code called is in none of this graph's messages.
    aside: list[BaseMessage] = []
    for record in calls:
        is_told = record.details["id"] in answered or record.details["id"] in unanswered
        if record.took_effect and not (is_told or record.details["repeatable"]):
            arguments = {} if record.details["kind"] == "action" else record.details["arguments"]
            id = f"call_{record.call!s:.32}"
            call = {"id": id, "name": record.what, "args": arguments}
            aside += [AIMessage("", tool_calls=[call]), _answer(record, id, record.what)]
    own_answers = next((at for at, each in enumerate(new) if each.type != "tool"), len(given))
    return {**input, _KEY: [*told, *given[:own_answers], *aside, *given[own_answers:]]}


def _unanswered(history: Any) -> dict[str, str]:
    """The id and tool of each call with which the conversation ends."""
    answered = set()
    for message in reversed(history) if isinstance(history, list) else ():
        if isinstance(message, AIMessage):
            return {str(call["id"]): call["name"] for call in message.tool_calls if call["id"] not in answered}
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return {}


def _answer(record: Record | None, id: str, tool: str) -> ToolMessage:
    if not (record and record.outcome):
        return ToolMessage(_NOT_MADE, tool_call_id=id, name=tool, status="error")
    try:
        result = record.outcome.result()
    except PinfoldError as error:
        return ToolMessage(str(error), tool_call_id=id, name=tool, status="error")
    if record.details["kind"] == "action":  # It takes and gives state, which may not be for the model.
        result = _DONE
    elif record.details["kind"] == "tool":
        result = read(result["value"] if kind_of(result) == COMMAND else result)
    return ToolMessage(_text_of(result), tool_call_id=id, name=tool)


def _text_of(result: Any) -> str:
    if isinstance(result, tuple) and len(result) == 2:  # The second is an artifact, which is not for the model.
        result = result[0]
    if isinstance(result, Command):  # Nor is its update of the state, which is dropped with the step.
        updated = result.update.get(_KEY, ()) if isinstance(result.update, dict) else ()
        result = next((each for each in reversed(updated) if isinstance(each, ToolMessage)), _DONE)
    if isinstance(result, BaseMessage):
        return str(result.text)
    return result if isinstance(result, str) else _stringify(shown(result))
