"""A moment as people type it. Whatever could mean two moments is refused."""

import re
from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator

from pinfold.model.times import Time

_MOMENT = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?"
    r"(?:(?P<utc>Z|UTC|GMT)|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d|\d(?!\d))(?::?(?P<minutes>[0-5]\d))?|"
    r"(?P<place>[A-Z]+/[\w/+-]+))",
    re.ASCII | re.IGNORECASE,
)


def _read(typed: object) -> object:
    if not isinstance(typed, str):
        return typed
    parts = _MOMENT.fullmatch(" ".join(typed.split()))
    if parts is None:
        raise ValueError(
            f"{typed[:60]!r} is not one certain moment; write the date, the time and the zone, "
            "as in 2027-03-01T12:00:00Z, 2027-03-01 13:00 +01:00 or 2027-03-01 13:00 Europe/Berlin"
        )
    offset = f"{parts['sign']}{parts['hours']:0>2}:{parts['minutes'] or '00'}" if parts["sign"] else ""
    time = datetime.fromisoformat(f"{parts['day']}T{parts['hour']:0>2}{parts['rest']}{offset}")
    if parts["place"]:
        return _at_place(time, parts["place"])
    return time.replace(tzinfo=UTC) if parts["utc"] else time


def _at_place(time: datetime, place: str) -> datetime:
    try:
        local = time.replace(tzinfo=ZoneInfo(place))
    except (KeyError, ValueError, OSError):
        raise ValueError(f"there is no time zone {place[:60]!r}; name one such as Europe/Berlin") from None
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise ValueError(f"the clocks of {place} skip or repeat {time}; give an offset such as +01:00")
    return local


Deadline = Annotated[Time, BeforeValidator(_read)]
