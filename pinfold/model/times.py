"""Times and durations, as people type them and as documents hold them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, PlainSerializer, PlainValidator

from pinfold.model.errors import Invalid

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# Keeps any time plus any duration inside what Cedar's Long holds as nanoseconds.
LONGEST = timedelta(days=36_500)
# Leaves room to add any duration.
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)

_UNITS = {
    timedelta(weeks=1): "w wk wks week weeks",
    timedelta(days=1): "d day days",
    timedelta(hours=1): "h hr hrs hour hours",
    timedelta(minutes=1): "m min mins minute minutes",
    timedelta(seconds=1): "s sec secs second seconds",
    timedelta(milliseconds=1): "ms msec millisecond milliseconds",
    MICROSECOND: "us microsecond microseconds",
}
_UNIT_BY_NAME = {name: unit for unit, names in _UNITS.items() for name in names.split()}
_PART = r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([a-z]+)"
_PARTS = re.compile(rf"{_PART}(?:,?\s*{_PART})*")
_ISO_8601 = re.compile(r"p((?:[0-9.]+[wd])*)(?:t((?:[0-9.]+[hms])+))?")


def parse_duration(value: object) -> timedelta:
    """Reads `90s`, `1h30m`, `1.5 Hours` or `PT90S`. A bare number is refused: its unit would be a guess."""
    microseconds = value // MICROSECOND if isinstance(value, timedelta) else _microseconds(str(value))
    if not 0 <= microseconds <= LONGEST // MICROSECOND:
        raise ValueError(f"the duration {str(value)[:60]} is not between 0s and {LONGEST.days}d")
    return microseconds * MICROSECOND


def _microseconds(typed: str) -> int:
    text = typed.strip().lower()
    if iso := _ISO_8601.fullmatch(text):
        text = iso[1] + (iso[2] or "")
    parts = re.findall(_PART, text) if _PARTS.fullmatch(text) else []
    if not parts or any(unit not in _UNIT_BY_NAME for _, unit in parts):
        raise ValueError(f"{typed[:60]!r} is not a duration; write a number and a unit, such as 90s, 5m, 2h or 30d")
    return int(sum(Decimal(number) * (_UNIT_BY_NAME[unit] // MICROSECOND) for number, unit in parts))


def duration(value: str | timedelta, what: str) -> timedelta:
    """`parse_duration` for a function's argument, which `what` names in the error."""
    try:
        return parse_duration(value)
    except ValueError as error:
        raise Invalid(f"{what}: {error}") from None


def format_duration(span: timedelta) -> str:
    """The one spelling that documents hold, such as `1h30m`."""
    parts = []
    for name in ("d", "h", "m", "s", "ms", "us"):
        count, span = divmod(span, _UNIT_BY_NAME[name])
        if count:
            parts.append(f"{count}{name}")
    return "".join(parts) or "0s"


def format_time(time: datetime) -> str:
    """RFC 3339 in UTC at a fixed width, so that times sort as text."""
    return _format_utc(time.astimezone(UTC))


# A request writes its one reading of the clock a dozen times.
@lru_cache(maxsize=64)
def _format_utc(time: datetime) -> str:
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")


def _in_utc(time: datetime) -> datetime:
    if not EPOCH <= time < _LATEST:
        raise ValueError(f"must be between the years {EPOCH.year} and {_LATEST.year}")
    return time.astimezone(UTC)


Duration = Annotated[timedelta, PlainValidator(parse_duration), PlainSerializer(format_duration, when_used="json")]
Time = Annotated[AwareDatetime, AfterValidator(_in_utc), PlainSerializer(format_time, when_used="json")]
