"""A model that needs no provider, in terms that every adapter can translate."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class Turn:
    """What a model is shown."""

    agent: str
    instructions: str
    """The agent's instructions, followed by any coaching."""
    input: str
    """The user's latest message."""
    results: tuple[str, ...]
    """The answers to tool calls and handoffs since that message, oldest first."""
    step: int
    """How many times this agent has answered since that message."""


@dataclass(frozen=True)
class CallTool:
    tool: str
    arguments: str


@dataclass(frozen=True)
class HandOff:
    agent: str
    arguments: str = "{}"


Move = str | tuple[CallTool | HandOff, ...]
"""The final answer, or what to do first."""


@runtime_checkable
class StandIn(Protocol):
    async def move(self, turn: Turn) -> Move: ...
