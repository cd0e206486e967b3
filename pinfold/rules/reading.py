"""Reads a payload for derived tags. An answer of None means that it cannot be told."""

import json
import operator
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NoReturn

from pinfold.model.caching import cached_property
from pinfold.model.patterns import searcher
from pinfold.model.tags import TagSource

Answer = bool | None

_UNREADABLE = object()
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]{1,9})?")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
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

    def meets(self, source: TagSource) -> Answer:
        if source not in self.answers:
            self.answers[source] = self._meets(source)
        return self.answers[source]

    def _meets(self, source: TagSource) -> Answer:
        if source.field is None:
            return _found(source.matches, *self._texts) if source.matches else True
        value = self._parsed
        for key in source.field.split("."):
            value = value.get(key, _UNREADABLE) if isinstance(value, dict) else _UNREADABLE
        return all_of(_comparisons(source, value))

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
    if source.matches:
        yield _found(source.matches, {value}, set()) if isinstance(value, str) else None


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
    if _in_any(pattern, certain):
        return True
    texts = doubtful | _plainer(certain)
    for _ in range(_MOST_ESCAPINGS):
        if _in_any(pattern, texts):
            return None
        if not (texts := _plainer(texts)):
            return False
    return None


def _in_any(pattern: str, texts: set[str]) -> bool:
    search = searcher(pattern)
    # The engine finds nothing at all in a text with half a surrogate pair.
    return any(search(_HALF_CHARACTER.sub("\ufffd", text)) for text in texts)


def _plainer(texts: set[str]) -> set[str]:
    return {plainer for text in texts if (plainer := _ESCAPES.sub(_unescaped, text)) != text}


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"'))
