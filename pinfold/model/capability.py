"""Capabilities: signed, narrowable authority to act."""

import difflib
import re
from collections.abc import Iterable, Mapping
from datetime import time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pinfold.model.base import Count, Digest, Frozen, Label, Name, Names, Tags
from pinfold.model.documents import Request
from pinfold.model.times import Duration, Time

SEND = "envelope.send"
CALL = "tool.call"
GATED_ACTIONS = (SEND, CALL)


class Bound(Frozen):
    """The most that a number in the arguments or payload may be. A dot in `field` reaches into an object."""

    field: Name
    max: Decimal = Field(allow_inf_nan=False, max_digits=40)


def _bounds_from_mapping(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [{"field": field, "max": most} for field, most in sorted(value.items())]
    return value


class Scope(Frozen):
    """What a capability covers. None means no limit; an empty tuple means nothing."""

    actions: Names
    recipients: Names | None = None
    tools: Names | None = None
    bounds: Annotated[tuple[Bound, ...], BeforeValidator(_bounds_from_mapping)] = ()

    @field_validator("actions")
    @classmethod
    def _not_misspelt(cls, actions: tuple[str, ...]) -> tuple[str, ...]:
        # Applications may name actions of their own, but a near miss would leave the real action unguarded.
        for action in set(actions).difference(GATED_ACTIONS):
            if close := difflib.get_close_matches(action.lower(), GATED_ACTIONS, n=1, cutoff=0.85):
                raise ValueError(f"{action!r} is not an action; did you mean {close[0]!r}?")
        return actions

    @classmethod
    def for_action(
        cls,
        *actions: str,
        recipients: Iterable[str] | None = None,
        tools: Iterable[str] | None = None,
        max: Mapping[str, Decimal | float | str] | None = None,
    ) -> Self:
        return cls.checked("the scope", actions=actions, recipients=recipients, tools=tools, bounds=max or ())


class Rate(Frozen):
    """At most `count` uses in any span of `per`. Also read from text such as `5/1m` or `5/minute`."""

    count: Count
    per: Duration

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        count, slash, per = (part.strip() for part in value.partition("/"))
        if not slash:
            raise ValueError(f"{value[:60]!r} is not a rate; write a count and a duration, such as 5/1m")
        return {"count": count, "per": f"1{per}" if per.isalpha() else per}

    @field_validator("per")
    @classmethod
    def _not_empty(cls, per: timedelta) -> timedelta:
        if not per:
            raise ValueError("a rate over no time would limit nothing")
        return per


class Hours(Frozen):
    """From `start` until just before `end`, over midnight if need be. Also read from `09:00-17:00 Europe/Paris`."""

    start: time
    end: time
    zone: Name = "UTC"

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (parts := re.fullmatch(r"(\d\d?:\d\d)\s*-\s*(\d\d?:\d\d)(?:\s+(\S+))?", value.strip())):
            raise ValueError(f"{value[:60]!r} is not a time of day; write 09:00-17:00 or 09:00-17:00 Europe/Paris")
        end = "00:00" if parts[2] == "24:00" else parts[2].zfill(5)
        return {"start": parts[1].zfill(5), "end": end, "zone": parts[3] or "UTC"}

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if self.start.tzinfo or self.end.tzinfo:
            raise ValueError("give the time zone as `zone`, not as an offset")
        if self.start == self.end:
            raise ValueError("the hours start and end at the same time; leave them out to allow the whole day")
        try:
            ZoneInfo(self.zone)
        except (KeyError, OSError, ValueError):
            raise ValueError(f"{self.zone!r} is not a time zone; use a name such as Europe/Paris") from None
        return self

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{self.end:%H:%M} {self.zone}"


class Caveats(Frozen):
    """Conditions on each use."""

    only_if_tagged: Tags = ()
    never_if_tagged: Tags = ()
    rate: Rate | None = None
    hours: Hours | None = None
    min_constitution_version: Count | None = None
    max_constitution_version: Count | None = None
    uses: Count | None = None
    """In all, by the capability and all that derives from it."""
    total: Annotated[tuple[Bound, ...], BeforeValidator(_bounds_from_mapping)] | None = None
    """The most that each of these numbers may add up to, over those same uses."""

    @field_validator("total")
    @classmethod
    def _can_be_spent(cls, total: tuple[Bound, ...] | None) -> tuple[Bound, ...] | None:
        if any(each.max < 0 for each in total or ()):
            raise ValueError("a total cannot be negative")
        if total and len({each.field for each in total}) < len(total):
            raise ValueError("a field has two totals")
        return total or None


class Terms(Frozen):
    """A capability before it is signed."""

    subject: Name
    scope: Scope
    caveats: Caveats = Caveats()
    delegable: bool = False
    name: Name | None = None
    not_before: Time | None = None
    lifetime: Duration | None = None


class Capability(Request):
    """Signed by its issuer: the operator or the subject for a root, the parent's subject for any other."""

    type: Literal["pinfold.capability"] = "pinfold.capability"
    subject: Name
    scope: Scope
    caveats: Caveats = Caveats()
    delegable: bool = False
    not_before: Time | None = None
    expires_at: Time | None = None
    parent: Digest | None = None
    name: Name | None = None
    app: Name | None = None
    """The app that declares it, under `name`."""


def capability_fields(terms: Terms, now: Time) -> dict[str, Any]:
    """The fields of the capability that `terms` describe, if it is signed at `now`."""
    fields = dict(terms)
    lifetime = fields.pop("lifetime")
    return {**fields, "time": now, "expires_at": None if lifetime is None else (terms.not_before or now) + lifetime}


class CapabilityRevocation(Request):
    type: Literal["pinfold.capability_revocation"] = "pinfold.capability_revocation"
    capability: Digest
    reason: Label | None = None
    superseded: bool = False
    """Its app no longer declares it. Only then may a later apply issue that name again."""


class ActionDescriptor(Frozen):
    """An action to hold against a capability. What is None is not asked about."""

    action: Name
    tags: Tags = ()
    recipients: Names | None = None
    tool: Name | None = None
    values: dict[str, Any] | None = None
    """The arguments or payload, for the scope's bounds."""


class CapabilityCheck(Request):
    """Asks whether a capability would cover an action. It uses up no allowance."""

    type: Literal["pinfold.capability_check"] = "pinfold.capability_check"
    capability: Name
    action: Name
    tags: Tags = ()
    recipients: Names | None = None
    tool: Name | None = None
    values_digest: Digest | None = None
