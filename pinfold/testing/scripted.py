"""A model that follows a script."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from pinfold.app.stand_in import CallTool, HandOff, Move, Turn
from pinfold.model.errors import Invalid, nearest

Line = str | CallTool | HandOff | Sequence[CallTool | HandOff]
Improvised = Callable[[Turn], Line | Awaitable[Line]]


def calls(tool: str, /, **arguments: Any) -> CallTool:
    return CallTool(tool, to_json(arguments).decode())


def calls_raw(tool: str, arguments: str) -> CallTool:
    """A call with exactly this text as its arguments, JSON or not."""
    return CallTool(tool, arguments)


def hands_off(agent: str, /, **arguments: Any) -> HandOff:
    return HandOff(agent, to_json(arguments).decode())


class ScriptedModel:
    """Each agent's lines, by its name. A line is the final answer, a call, a handoff, or a list of calls made at once.

    A line, or an agent's whole script, may also be a function of the `Turn`. The model finds its place from the
    conversation alone, so it carries on after a restart and serves any number of runs at once.
    """

    def __init__(self, scripts: Mapping[str, Sequence[Line | Improvised] | Improvised]) -> None:
        self.turns: list[Turn] = []
        """All that it has been shown in this process."""
        self._scripts = scripts

    async def move(self, turn: Turn) -> Move:
        self.turns.append(turn)
        if (script := self._scripts.get(turn.agent)) is None:
            raise Invalid(f"the script has no lines for {turn.agent!r}", nearest(turn.agent, self._scripts))
        lines = [script] if isinstance(script, str) else script
        if not callable(lines) and turn.step >= len(lines):
            raise Invalid(f"{turn.agent} was asked for line {turn.step + 1}, and its script has {len(lines)}")
        chosen = lines if callable(lines) else lines[turn.step]
        made = chosen(turn) if callable(chosen) else chosen
        line = await made if inspect.isawaitable(made) else made
        if isinstance(line, str):
            return line
        return (line,) if isinstance(line, CallTool | HandOff) else tuple(line)
