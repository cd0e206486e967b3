"""What a run tells whoever is watching it."""

from typing import Any, Literal

from pydantic import Field

from pinfold.model.base import Frozen
from pinfold.model.times import Time

EventKind = Literal[
    "model",
    "text",
    "retry",
    "tool_call",
    "tool_result",
    "handoff",
    "send",
    "denial",
    "guardrail",
    "wait",
    "reopened",
    "finished",
]
Streaming = bool | Literal["unchecked"]
"""Whether models' text is told as it comes. "unchecked" includes text that an output guardrail has yet to judge."""


class Happening(Frozen):
    kind: EventKind
    agent: str | None = None
    text: str = ""
    """A model's next words, the reason for a denial, or how the run ended."""
    tool: str | None = None
    call: str | None = None
    """The same in all events of one model call, tool call or wait."""
    data: dict[str, Any] = Field(default_factory=dict)


class Event(Happening):
    id: int
    """Counts from 1 in each run. Give the last one that was seen as `after`, to carry on from there."""
    time: Time

    @property
    def public(self) -> dict[str, Any]:
        """The part that an end user may see: the agent's words, and nothing of tools, rules or errors."""
        if self.kind == "finished":
            return {"status": self.data["status"], "output": self.data["output"]}
        return {"call": self.call, "text": self.text} if self.kind in ("model", "text", "retry") else {}
