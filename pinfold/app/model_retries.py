"""Whether a model call that failed is tried again, and after what pause. The provider's own word comes first."""

import math
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Self

from pinfold.model.errors import PinfoldError

LONGEST_RETRY_AFTER_SECONDS = 600
"""A provider that asks for a longer wait has run out of quota or is shut, so the call fails at once."""
_LONGEST_BACKOFF_SECONDS = 30
_PASSING_CLIENT_ERRORS = (408, 409, 429)
_DEEPEST_CAUSE = 8


@dataclass(frozen=True)
class Rejection:
    """What the provider answered to a failed attempt, as far as that is known."""

    status: int | None
    headers: Mapping[str, str]
    """With names in lower case."""

    @classmethod
    def of(cls, status: int | None, headers: Any) -> Self:
        items = headers.items() if hasattr(headers, "items") else ()
        return cls(status, {str(name).lower(): str(value).strip() for name, value in items})

    @classmethod
    def behind(cls, error: BaseException, seen: "Rejection | None" = None) -> "Rejection":
        """`seen` is the HTTP answer itself, since frameworks reword errors and drop their headers."""
        known = [*filter(None, [seen]), *_held_by(error)]
        status = next((each.status for each in known if each.status), None)
        return cls(status, next((each.headers for each in known if each.headers), {}))

    @property
    def retry_after(self) -> float | None:
        """The seconds that the provider asks to wait. None if it names no time that is still to come."""
        for name, seconds_in_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if 0 < (seconds := float(self.headers[name]) * seconds_in_unit) < math.inf:
                    return seconds
        with suppress(ValueError, OverflowError):
            if (date := parsedate_tz(self.headers.get("retry-after"))) and (left := mktime_tz(date) - time.time()) > 0:
                return left
        return None

    @property
    def asks_too_long_a_wait(self) -> bool:
        return (self.retry_after or 0) > LONGEST_RETRY_AFTER_SECONDS

    def pause(self, error: Exception, attempts: int) -> float | None:
        """The seconds to wait after so many failed `attempts`, or None if another cannot help."""
        told = self.headers.get("x-should-retry", "").lower()
        is_refused = self.status is not None and 400 <= self.status < 500 and self.status not in _PASSING_CLIENT_ERRORS
        if isinstance(error, PinfoldError) or told == "false" or (is_refused and told != "true"):
            return None
        if self.asks_too_long_a_wait:
            return None
        pause = self.retry_after or min(1 << min(attempts - 1, 10), _LONGEST_BACKOFF_SECONDS)
        return pause * random.uniform(1, 1.1)  # So that runs which failed together do not come back together.


def _held_by(error: BaseException) -> Iterator[Rejection]:
    """Each provider's client keeps the status and the headers elsewhere."""
    each: BaseException | None = error
    for _ in range(_DEEPEST_CAUSE):
        if each is None:
            return
        response = _attribute(each, "response")
        if isinstance(response, dict) and isinstance(aws := response.get("ResponseMetadata"), dict):
            yield Rejection.of(_as_status(aws.get("HTTPStatusCode")), aws.get("HTTPHeaders"))
        for holder in (each, response):
            yield Rejection.of(_as_status(_attribute(holder, "status_code")), _attribute(holder, "headers"))
        each = each.__cause__


def _as_status(value: Any) -> int | None:
    return int(value) if isinstance(value, int) and 400 <= value < 600 else None


def _attribute(holder: object, name: str) -> Any:
    with suppress(Exception):  # It may be a property that raises.
        return getattr(holder, name)
    return None
