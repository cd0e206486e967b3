"""Regular expressions that match in linear time, by the Rust engine inside pydantic-core."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator
from pydantic_core import SchemaError, SchemaValidator, core_schema

LONGEST_PATTERN = 1000
_BETWEEN_SLASHES = re.compile(r"/.+/[gimsux]*")


@lru_cache(maxsize=1024)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Says whether the pattern is found anywhere in a text."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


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
