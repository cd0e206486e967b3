"""Why something happened, as plain data. Any string here may hold an agent's text, so show each as text."""

from typing import Literal

from pinfold.model.base import Frozen
from pinfold.model.receipt import ReceiptKind
from pinfold.model.times import Time


class Moment(Frozen):
    """One receipt, in a line."""

    id: str
    kind: ReceiptKind
    time: Time
    words: str


class Detail(Frozen):
    """A part of a request."""

    name: str
    value: str


class Check(Frozen):
    """One of the gate's steps."""

    name: Literal["signature", "standing", "capability", "request", "constitution", "budgets", "approval"]
    outcome: Literal["passed", "refused", "waiting", "skipped"]
    words: str


class RuleText(Frozen):
    """A Cedar rule or an entry of the engine's file, as it stood in the constitution that was then in force."""

    id: str
    part: str
    """What it did, such as `forbade it`."""
    version: int
    file: str
    line: int
    text: str
    """Of several lines."""


class Fact(Frozen):
    """A value that the decision rested on."""

    name: str
    value: str
    source: str
    receipt: str | None = None
    """The id of the receipt that it came from."""


class Remedy(Frozen):
    words: str
    command: str | None = None
    """Quoted for a POSIX shell."""


class Story(Frozen):
    about: Literal["receipt", "run", "agent"]
    id: str
    """The whole id, or the agent's name."""
    headline: str
    agent: str | None = None
    run: str | None = None
    end_user: str | None = None
    now: tuple[str, ...] = ()
    """How things stand at present."""
    remedies: tuple[Remedy, ...] = ()
    """What would lift whatever still holds, in the order in which to do it."""
    decision: Moment | None = None
    """The receipt that the next four fields are about. Behind a quarantine, say, it is the latest offence."""
    request: tuple[Detail, ...] = ()
    checks: tuple[Check, ...] = ()
    rules: tuple[RuleText, ...] = ()
    facts: tuple[Fact, ...] = ()
    before: tuple[Moment, ...] = ()
    """What led to the decision, oldest first."""
    after: tuple[Moment, ...] = ()
    """What followed it, oldest first."""
    notes: tuple[str, ...] = ()
    """What the story leaves out, and why."""
