"""The steps of a run whose framework runs outside the workflow: those that wait their turn, and how each ended."""

from datetime import timedelta
from typing import Any, Literal

from pinfold.model.base import Frozen
from pinfold.model.changes import Changes
from pinfold.model.raised import Raised
from pinfold.model.times import Time


class Wait(Frozen):
    """Something that only the workflow can wait for without holding a worker."""

    kind: Literal["sleep", "reply", "person", "approval"]
    agent: str
    span: timedelta | None = None
    question: Any = None
    """The id of an envelope or an approval, or what a person is asked."""
    answer_schema: dict[str, Any] | None = None
    """The JSON Schema that a person's answer must fit."""


class Parked(Frozen):
    """A step that the framework has reached, and may not take until the workflow says so."""

    id: str
    what: str = ""
    wait: Wait | None = None


class Entry(Frozen):
    """How a step ended."""

    value: Any = None
    raised: Raised | None = None
    interrupted_by: Parked | None = None
    """The step met a wait, and runs again after it."""
    changes: Changes | None = None
    """To the run's context."""
    setback: str | None = None
    """For a call or a send whose value is a refusal or a tool's error: its words."""
    failed_at: Time | None = None
    """By the store's clock, if it has a `failure`. A retry tells by this which errors the run got past."""

    @property
    def failure(self) -> str | None:
        """The words of its error."""
        return (self.raised.text or self.raised.kinds[0][1]) if self.raised else self.setback

    def result(self) -> Any:
        if self.raised:
            raise self.raised.error()
        return self.value
