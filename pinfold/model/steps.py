"""What a run's journal holds: how each step ended, and the events that give the steps their order."""

from typing import Any, Literal

from pydantic import Field

from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint
from pinfold.model.changes import Changes
from pinfold.model.raised import Raised
from pinfold.model.receipt import Stub

ShownAs = Literal["call_tool", "send", "hand_off", "attest", "trip_guardrail", "ask_person", "step"]
"""The name of a step's activity in Temporal's history."""


class Entry(Frozen):
    """How a step ended."""

    value: Any = None
    raised: Raised | None = None
    changes: Changes | None = None
    """To a context that the run's events do not follow: that of a nested run, or one inside a tool."""

    def result(self) -> Any:
        if self.raised:
            raise self.raised.error()
        return self.value


class Event(Frozen):
    """Something that happened to a step. A run that resumes goes through its events in order."""

    position: int
    """Counts the run's events as they are written."""
    before: float | None = None
    """For a step that new code took in the middle of a replay: its place among the earlier positions."""
    kind: Literal["begin", "effect", "context", "end", "abandoned", "cancel"]
    """`effect` is written with the gate's verdict. `abandoned` ends a step whose caller stopped waiting for it."""
    step: str
    parents: tuple[str, ...] = ()
    """The steps around it, the outermost first."""
    gap: float = 0
    """The seconds from the event before until the code came to this step. For an abandoned step, how long it waited."""
    changes: Changes = ()
    """To the run's context, since the event before."""
    since: int | None = None
    """The code that led here ran beside the events after this position, which may hold some of its changes."""
    timers: dict[float, int] = Field(default_factory=dict)
    """How many of the agent's own timers have fired since then, by their length in seconds."""
    what: str = ""
    """Such as "clerk calls pay". It holds no content."""
    shown_as: ShownAs | None = None
    made: str | None = None
    """Of an effect: the gate's id for the call or the envelope."""
    is_excused: bool = False
    """The run need not come to this effect again."""
    stands_for: str | None = None
    """On the operator's word, this effect answers a changed one with that `what`."""
    verdict: str = ""
    receipts: tuple[str, ...] = ()

    @property
    def order(self) -> tuple[float, int]:
        return self.position if self.before is None else self.before, self.position


class Taken(Frozen):
    """A step that has ended, for Temporal's history."""

    position: int
    shown_as: ShownAs
    what: str
    verdict: str
    receipts: tuple[Stub, ...] = ()


class Divergence(Frozen):
    """Where a run left its record."""

    recorded: str
    """The id of the first effect that it did not come to again."""
    changed: str | None = None
    """The `what` of the effect that it came to instead, if that is of the same kind: a call, or a send."""


def note_id(name: str) -> str:
    """The id of the entry that holds a named value."""
    return fingerprint("remember", name)


def word_name(step: str) -> str:
    """Of the note on an earlier run's effect that a run missed. It is the `what` that it stands for, or ""."""
    return f"word {step}"


def deadline_name(step: str) -> str:
    """Of the note that says when a wait ends."""
    return f"deadline {step}"
