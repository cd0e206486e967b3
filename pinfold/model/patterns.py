"""Regular expressions that match in linear time, by the Rust engine inside pydantic-core."""

import math
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator
from pydantic_core import SchemaError, SchemaValidator, core_schema

LONGEST_PATTERN = 1000
QUICK_STEPS = 5_000_000
"""A match of at most so many `steps_per_character` in all takes some milliseconds at worst."""
_BETWEEN_SLASHES = re.compile(r"/.+/[gimsux]*")
_COUNTS = re.compile(r"(?s)(?<=(.))\{([^{}]*)\}")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@lru_cache(maxsize=1024)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Says whether the pattern is found anywhere in a text."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


def found_in_any(pattern: str, texts: Iterable[str]) -> bool:
    search = searcher(pattern)
    # The engine finds nothing at all in a text with half a surrogate pair.
    return any(search(_HALF_CHARACTER.sub("\ufffd", text)) for text in texts)


@lru_cache(maxsize=1024)
def steps_per_character(pattern: str) -> int:
    """Returns at least the length of the pattern with its counted repeats written out.

    The engine is linear in the text, but at worst each character costs a step for each part of the pattern.
    """
    of_one_item, of_groups = [1], list[int]()
    for before, inside in _COUNTS.findall(pattern):
        count = max((int(digits[-10:]) for digits in re.findall("[0-9]+", inside)), default=1) or 1
        # Only a repeat of a group, or of another repeat, multiplies the repeats before it.
        (of_groups if before in ")}?*+" or before.isspace() else of_one_item).append(count)
    return len(pattern) * max(of_one_item) * math.prod(of_groups)


def _usable(pattern: str) -> str:
    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"the pattern has more than {LONGEST_PATTERN:,} characters; split it among several entries")
    if not pattern or any(character < " " and character not in "\t\n\r" for character in pattern):
        # In YAML's double quotes, \b is a backspace, and such a pattern would never match.
        raise ValueError("the pattern is empty or holds a control character; put it in single quotes")
    if _BETWEEN_SLASHES.fullmatch(pattern):
        raise ValueError("a pattern has no slashes around it; write (?i) to ignore case, and [/] for a first slash")
    try:
        searcher(pattern)
    except SchemaError as error:
        why = str(error).splitlines()[-1].strip().removeprefix("SchemaError: ").removeprefix("error: ")
        raise ValueError(f"the pattern cannot be used: {why}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_usable)]
