"""Reads a payload for derived tags. An answer of None means that it cannot be told."""

import json
import logging
import operator
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NoReturn

from pinfold.model.caching import cached_property
from pinfold.model.deferring import deferred
from pinfold.model.matcher_process import TooSlow, in_process
from pinfold.model.patterns import QUICK_STEPS, found_in_any, steps_per_character
from pinfold.model.tags import TagSource

Answer = bool | None
MATCHING_SECONDS = 10.0
"""Of processor time, for all the patterns that read one payload."""

logger = logging.getLogger("pinfold")
_UNREADABLE = object()
_LONGEST_QUICK = 2048
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]{1,9})?")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')
_MOST_ESCAPINGS = 6
_ORDERS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}


def all_of(answers: Iterable[Answer]) -> Answer:
    given = set(answers)
    return False if False in given else None if None in given else True


def any_of(answers: Iterable[Answer]) -> Answer:
    given = set(answers)
    return True if True in given else None if None in given else False


class Reading:
    """A payload as it was written, parsed at most once. Text that is JSON from end to end is read as JSON."""

    def __init__(self, written: str) -> None:
        self._written = written
        self.answers: dict[TagSource, Answer] = {}
        self._seconds_left = MATCHING_SECONDS

    def meets(self, source: TagSource) -> Answer:
        if source not in self.answers:
            self.answers[source] = self._meets(source)
        return self.answers[source]

    def prepare(self, sources: Iterable[TagSource], sender: str) -> None:
        """Has these entries answered with no lock held, unless that is certain to be quick. Raises `Deferred`."""
        unread = tuple(source for source in sources if source not in self.answers)
        if unread and not self._is_quick(unread):
            self.answers |= deferred(
                (self._written, unread), lambda: {each: self.meets(each) for each in unread}, sender
            )

    def _is_quick(self, sources: Iterable[TagSource]) -> bool:
        steps = sum(steps_per_character(source.matches) for source in sources if source.matches)
        return len(self._written) <= _LONGEST_QUICK and steps * len(self._written) <= QUICK_STEPS

    def _meets(self, source: TagSource) -> Answer:
        if source.field is None:
            return self._found(source.matches, *self._texts) if source.matches else True
        value = self._parsed
        for key in source.field.split("."):
            value = value.get(key, _UNREADABLE) if isinstance(value, dict) else _UNREADABLE
        answers = list(_comparisons(source, value))
        if source.matches:
            answers.append(self._found(source.matches, {value}, set()) if isinstance(value, str) else None)
        return all_of(answers)

    def _found(self, pattern: str, certain: set[str], doubtful: set[str]) -> Answer:
        if steps_per_character(pattern) * len(self._written) <= QUICK_STEPS:
            return _found(pattern, certain, doubtful)
        # Half, so that one slow pattern leaves time for the others.
        seconds = self._seconds_left / 2
        try:
            answer, seconds = in_process(_found, pattern, certain, doubtful, seconds=seconds)
        except TooSlow:
            logger.warning("The pattern %r took over %.1fs on a payload, so its tag is undecided", pattern, seconds)
            answer = None
        self._seconds_left -= seconds
        return answer

    @cached_property
    def _parsed(self) -> Any:
        try:
            return json.loads(
                self._written,
                parse_int=Decimal,
                parse_float=Decimal,
                parse_constant=_refuse,
                object_pairs_hook=_without_repeats,
            )
        except (ValueError, ArithmeticError, RecursionError):
            return _UNREADABLE

    @cached_property
    def _texts(self) -> tuple[set[str], set[str]]:
        """The texts that every reader would see in it, and those that only some would."""
        whole = {self._written}
        if self._parsed is not _UNREADABLE:
            parts = _parts(self._parsed)
            return (parts, whole) if "\\" in self._written else (parts | whole, set())
        try:
            leniently = json.loads(self._written, parse_int=str, parse_float=str, object_pairs_hook=list)
        except (ValueError, RecursionError):
            return whole, set()
        return set(), whole | _parts(leniently)


def _parts(parsed: Any) -> set[str]:
    """Each key and value by itself."""
    texts, waiting = set(), [parsed]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | Decimal):
            texts.add(str(value))
        elif isinstance(value, dict | list | tuple):
            waiting.extend(value.items() if isinstance(value, dict) else value)
    return texts


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers differ on which of a repeated key's values counts."""
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _comparisons(source: TagSource, value: Any) -> Iterator[Answer]:
    for name, holds in _ORDERS.items():
        if (limit := getattr(source, name)) is not None:
            yield None if (number := _number(value)) is None else holds(number, limit)
    if source.equals is not None:
        yield _equal(value, source.equals)


def _number(value: Any) -> Decimal | None:
    """Text counts, since that is how a Decimal is written in JSON."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return Decimal(value)
    return value if isinstance(value, Decimal) else None


def _equal(value: Any, wanted: str) -> Answer:
    if value == wanted:
        return True
    if wanted.lower() in ("true", "false"):
        return value is (wanted.lower() == "true") if isinstance(value, bool) else None
    if (number := _number(wanted)) is None:
        return False if isinstance(value, str) else None
    if (given := _number(value)) is None:
        return None
    # The text "1.10" may be the number 1.1, or another version.
    return None if given == number and isinstance(value, str) else given == number


def _found(pattern: str, certain: set[str], doubtful: set[str]) -> Answer:
    """A match that shows only once escapes are undone depends on whether the recipient undoes them."""
    if found_in_any(pattern, certain):
        return True
    texts = doubtful | _plainer(certain)
    for _ in range(_MOST_ESCAPINGS):
        if found_in_any(pattern, texts):
            return None
        if not (texts := _plainer(texts)):
            return False
    return None


def _plainer(texts: set[str]) -> set[str]:
    return {plainer for text in texts if (plainer := _ESCAPES.sub(_unescaped, text)) != text}


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"'))
