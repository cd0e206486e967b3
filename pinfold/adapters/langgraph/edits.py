"""Changes that a node makes to its state in place, as in `state["log"].append(line)`.

LangGraph shares those objects between nodes, so such a change lasts although the node never returns it. It must then
be journalled with the node, and taken back before the node runs again.
"""

import copy
from operator import is_
from typing import Any

from langchain_core.messages import BaseMessage

from pinfold.adapters.langgraph.message_ids import messages_in
from pinfold.adapters.langgraph.values import ATOMS, is_record


class Edits:
    def __init__(self, state: Any) -> None:
        self._values = _values(state)
        self._before = {key: _snapshot(value) for key, value in self._values.items()}

    def made(self) -> dict[Any, Any]:
        return {key: value for key, value in self._values.items() if not _same(value, self._before[key])}

    def undo(self) -> None:
        for key, value in self.made().items():
            _become(value, _snapshot(self._before[key]))


class MessageEdits:
    """Such as `message.content = masked(message.content)`. They are never taken back, since that could unmask."""

    def __init__(self, state: Any) -> None:
        self._before = [(message, _snapshot(vars(message))) for message in messages_in(state)]

    def made(self) -> list[list[Any]]:
        """Each changed message, after its position among those of the state."""
        return [[at, each] for at, (each, before) in enumerate(self._before) if not _same(vars(each), before)]


def apply_message_edits(state: Any, edits: list[list[Any]]) -> None:
    messages = list(messages_in(state)) if edits else []
    for at, edited in edits:
        vars(messages[at]).update(vars(edited))


def apply_edits(state: Any, edits: dict[Any, Any]) -> None:
    values = _values(state)
    for key, edited in edits.items():
        if key in values:
            _become(values[key], edited)


def _values(state: Any) -> dict[Any, Any]:
    fields = state if isinstance(state, dict) else vars(state) if is_record(state) else {}
    return {key: value for key, value in fields.items() if isinstance(value, list | dict | set) or is_record(value)}


def _snapshot(value: Any) -> Any:
    """It runs over the whole state for each node, so the common cases come first and take no call."""
    if type(value) is list:
        return [item if type(item) in ATOMS else _snapshot(item) for item in value]
    if isinstance(value, dict):
        return {key: item if type(item) in ATOMS else _snapshot(item) for key, item in value.items()}
    if isinstance(value, str | int | float | BaseMessage):  # A message is left to `MessageEdits`.
        return value
    if is_record(value):
        vars(twin := copy.copy(value)).update(_snapshot(vars(value)))
        return twin
    return copy.copy(value) if isinstance(value, list | set) else value


def _same(value: Any, before: Any) -> bool:
    """By identity at the leaves, since `==` on an array or a data frame gives no truth value."""
    if value is before:
        return True
    if isinstance(value, list) and isinstance(before, list):
        return len(value) == len(before) and (all(map(is_, value, before)) or all(map(_same, value, before)))
    if isinstance(value, dict) and isinstance(before, dict):
        others = (key for key, item in value.items() if item is not before[key])
        return value.keys() == before.keys() and all(_same(value[key], before[key]) for key in others)
    if isinstance(value, set):
        return bool(value == before)
    return is_record(value) and type(value) is type(before) and _same(vars(value), vars(before))


def _become(value: Any, other: Any) -> None:
    if isinstance(value, list):
        value[:] = other
    elif isinstance(value, dict | set):
        value.clear()
        value.update(other)
    else:
        vars(value).update(vars(other))
