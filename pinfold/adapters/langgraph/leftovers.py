"""Telling a new turn what the tools did in a step that it leaves unfinished.

LangGraph drops that step with all its results. The model would not know of a refund that was paid, and providers refuse
a conversation in which a tool call has no answer.

The records hold what the tools themselves got and gave, which middleware or a later node may be there to mask. So the
model is told how each call ended, and gets arguments, results and errors only if it would have read them anyway.
"""

from collections import Counter
from dataclasses import dataclass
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
from pinfold.adapters.langgraph.tool_nodes import MESSAGES
from pinfold.adapters.langgraph.values import read, shown
from pinfold.model.errors import PinfoldError
from pinfold.model.verdict import DenyReason

_DONE = "Done."
_NOT_MADE = "This call was not made, since its turn ended first."
_UNSURE = "Its turn ended first. This call may be among those that follow, which took effect. Do not try it again."
_BARE = {
    "returned": "This call took effect. Its result was lost, since its turn ended first.",
    "failed": "This call failed.",
    "denied": "This call was denied.",
    "unknown": "This call was cut off, and may or may not have taken effect. Do not try it again.",
}


@dataclass
class _Asked:
    """One of the calls with which the conversation ends."""

    id: str
    tool: str
    twin: int | None
    """Which it is of several with this id."""
    is_answered: bool

    def is_made_by(self, record: Record) -> bool:
        about = record.details
        if self.is_answered and about.get("is_nested"):
            return False
        return (about["id"], record.what) == (self.id, self.tool) and self.twin in (None, about.get("twin"))


async def with_leftovers(graph: Graph, saver: TurnSaver, head: CheckpointTuple, input: Any) -> Any:
    """The input, with messages about that step before its own."""
    channel = graph.channels.get(MESSAGES)
    fields = input if isinstance(input, dict) else _fields_of(input, graph)
    if not (isinstance(channel, BinaryOperatorAggregate | DeltaChannel) and MESSAGES in fields):
        _leave_untold(saver)
        return input
    channels, _ = await achannels_from_checkpoint({MESSAGES: channel}, head.checkpoint, saver=saver, config=head.config)
    history = channels[MESSAGES].get() if channels[MESSAGES].is_available() else []
    given = fields[MESSAGES] if isinstance(fields[MESSAGES], list) else [fields[MESSAGES]]
    calls = [record for record in saver.deeds.earlier if record.kind == "call" and record.outcome]
    if not (calls or any(not each.is_answered for each in _asked(history, []))):
        return input
    try:
        new = convert_to_messages(given)
    except (ValueError, NotImplementedError):  # Such as an `Overwrite`, which replaces the conversation.
        _leave_untold(saver)
        return input
    if saver.began_in_format_1:
        told, untold = _as_in_format_1(history, new, calls)
    else:
        told, untold = _answers(_asked(history, new), calls, _written_answers(head))
    # What a subgraph or a node's own code called is in none of this graph's messages.
    aside: list[BaseMessage] = []
    for record in untold:
        is_whole = saver.began_in_format_1 or record.details.get("sight") == "tool"
        arguments = record.details["arguments"] if is_whole and record.details["kind"] != "action" else {}
        call = {"id": (id := f"call_{record.call!s:.32}"), "name": record.what, "args": arguments}
        aside += [AIMessage("", tool_calls=[call]), _answer(record, id, record.what, is_whole)]
    own_answers = next((at for at, each in enumerate(new) if each.type != "tool"), len(given))
    return {**fields, MESSAGES: [*told, *given[:own_answers], *aside, *given[own_answers:]]}


def _leave_untold(saver: TurnSaver) -> None:
    """Nothing can tell the graph of that step's effects, so the same calls and sends are answered from the records."""
    if not saver.began_in_format_1:
        saver.deeds.untold = list(filter(_is_effect, saver.deeds.earlier))


def _fields_of(input: Any, graph: Graph) -> dict[str, Any]:
    """Of an input that is a model or a dataclass."""
    return {key: getattr(input, key) for key in graph.channels if key in getattr(input, "__dict__", ())}


def _asked(history: Any, new: list[BaseMessage]) -> list[_Asked]:
    """Only the answers that follow the calls count, since an earlier turn may have had the same ids."""
    answers = Counter(each.tool_call_id for each in new if isinstance(each, ToolMessage))
    for message in reversed(history) if isinstance(history, list) else ():
        if isinstance(message, AIMessage):
            counts, met, asked = Counter(str(call["id"]) for call in message.tool_calls), Counter[str](), []
            for call in message.tool_calls:
                id = str(call["id"])
                asked.append(_Asked(id, call["name"], met[id] if counts[id] > 1 else None, met[id] < answers[id]))
                met[id] += 1
            return asked
        if not isinstance(message, ToolMessage):
            break
        answers[message.tool_call_id] += 1
    return []


def _answers(
    asked: list[_Asked], calls: list[Record], written: dict[str, ToolMessage]
) -> tuple[list[BaseMessage], list[Record]]:
    """One for each call that lacks it, and the records of effects that none of those calls accounts for."""
    untold = [record for record in calls if _is_effect(record) and not any(each.is_made_by(record) for each in asked)]
    told: list[BaseMessage] = []
    for each in (each for each in asked if not each.is_answered):
        record = max(reversed(list(filter(each.is_made_by, calls))), key=lambda made: made.took_effect, default=None)
        if record is None:
            text = _UNSURE if any(other.what == each.tool for other in untold) else _NOT_MADE
            told.append(ToolMessage(text, tool_call_id=each.id, name=each.tool, status="error"))
        elif record.details.get("sight") == "node" and each.twin is None and each.id in written:
            told.append(written[each.id])
        else:
            told.append(_answer(record, each.id, each.tool, record.details.get("sight") == "tool"))
    return told, untold


def _as_in_format_1(history: Any, new: list[BaseMessage], calls: list[Record]) -> tuple[list[Any], list[Record]]:
    """For a run that is open since then. Its model has read these, and the names of its steps derive from them."""
    unanswered = {each.id: each.tool for each in _asked(history, []) if not each.is_answered}
    answered = {each.tool_call_id for each in (*history, *new) if isinstance(each, ToolMessage)}
    by_id = {record.details["id"]: record for record in sorted(calls, key=lambda record: record.took_effect)}
    told = [_answer(by_id.get(id), id, tool, True) for id, tool in unanswered.items() if id not in answered]
    return told, [each for each in calls if _is_effect(each) and each.details["id"] not in {*answered, *unanswered}]


def _is_effect(record: Record) -> bool:
    return record.took_effect and not record.details.get("repeatable")


def _written_answers(head: CheckpointTuple) -> dict[str, ToolMessage]:
    """Those of the step's tasks that finished, as middleware left them."""
    writes = (value for _, channel, value in head.pending_writes or () if channel == MESSAGES)
    messages = (each for value in writes for each in (value if isinstance(value, list) else [value]))
    return {each.tool_call_id: each for each in messages if isinstance(each, ToolMessage)}


def _answer(record: Record | None, id: str, tool: str, is_whole: bool) -> ToolMessage:
    if not (record and (outcome := record.outcome)):
        return ToolMessage(_NOT_MADE, tool_call_id=id, name=tool, status="error")
    if not is_whole and not (record.details["kind"] == "action" and outcome.status == "returned"):
        is_unknown = outcome.status == "denied" and outcome.value["deny_reason"] == DenyReason.OUTCOME_UNKNOWN
        status = "success" if outcome.status == "returned" else "error"
        return ToolMessage(
            _BARE["unknown" if is_unknown else outcome.status], tool_call_id=id, name=tool, status=status
        )
    try:
        result = outcome.result()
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
        updated = result.update.get(MESSAGES, ()) if isinstance(result.update, dict) else ()
        result = next((each for each in reversed(updated) if isinstance(each, ToolMessage)), _DONE)
    if isinstance(result, BaseMessage):
        return str(result.text)
    return result if isinstance(result, str) else _stringify(shown(result))
