"""Finds arguments on which the `pattern` of a pydantic field would stop the event loop.

The model itself must be validated in this process. So a match that could be slow is first timed in another.
"""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from pydantic import BaseModel

from pinfold.model.deferring import deferred
from pinfold.model.matcher_process import TooSlow, in_process
from pinfold.model.patterns import QUICK_STEPS, searcher, steps_per_character

MATCHING_SECONDS = 0.5
# The keys of a core schema that hold other schemas for the same value.
_WRAPPED = ("schema", "json_schema", "lax_schema", "strict_schema", "steps", "choices")

Match = tuple[str | re.Pattern[str], str]
"""A pattern, compiled if Python's engine is to match it, and a text."""


def check_pattern_time(model: type[BaseModel], arguments: str | dict[str, Any]) -> None:
    """Raises `ValueError` if the model's patterns take too long on the arguments or their JSON, or else `Deferred`."""
    if not _has_patterns(model):
        return
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    matches = tuple(_matches(model.__pydantic_core_schema__, parsed))
    # Python's engine backtracks, so no text is short enough to be certain.
    steps = (
        steps_per_character(pattern) * len(text) if isinstance(pattern, str) else math.inf for pattern, text in matches
    )
    if sum(steps) <= QUICK_STEPS:
        return
    if not deferred(matches, partial(_ends_in_time, matches)):
        raise ValueError("the arguments take too long to check against their patterns; give shorter values that fit")


@lru_cache(maxsize=1024)
def _has_patterns(model: type[BaseModel]) -> bool:
    waiting: list[Any] = [model.__pydantic_core_schema__]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            if isinstance(part.get("pattern"), str | re.Pattern):
                return True
            waiting.extend(part.values())
        elif isinstance(part, list | tuple):
            waiting.extend(part)
    return False


def _matches(root: Any, arguments: Any) -> Iterator[Match]:
    """Those that validation may make, in every branch of a union."""
    definitions = {each["ref"]: each for each in root.get("definitions", ())}
    waiting, seen = [(root, arguments, "rust-regex")], set()
    while waiting:
        schema, value, engine = waiting.pop()
        if not isinstance(value, str | list | dict) or (id(schema), id(value)) in seen:
            continue
        seen.add((id(schema), id(value)))
        engine = schema.get("regex_engine") or schema.get("config", {}).get("regex_engine", engine)
        if isinstance(value, str) and (pattern := schema.get("pattern")):
            yield re.compile(pattern) if engine == "python-re" else pattern, value
        if referred := definitions.get(schema.get("schema_ref")):
            waiting.append((referred, value, engine))
        waiting.extend((inner, part, engine) for held, part in _parts(schema, value) for inner in _schemas(held))


def _parts(schema: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any]]:
    """What the schema holds for the value, or for a part of it, each with that part."""
    yield from ((schema[key], value) for key in _WRAPPED if key in schema)
    if isinstance(value, list) and "items_schema" in schema:
        yield from ((schema["items_schema"], item) for item in value)
    elif isinstance(value, dict):
        fields = schema.get("fields", {})
        for name, field in fields.items() if isinstance(fields, dict) else ((each["name"], each) for each in fields):
            keys = (name, field.get("validation_alias"))
            yield from ((field, value.get(key)) for key in keys if isinstance(key, str))
        for key, part in value.items():
            yield schema.get("keys_schema"), key
            yield schema.get("values_schema") or (None if key in fields else schema.get("extras_schema")), part


def _schemas(held: Any) -> list[dict[str, Any]]:
    """Of one schema, a list of them with or without labels, or a tagged union's mapping."""
    if isinstance(held, dict) and isinstance(held.get("type"), str):
        return [held]
    several = held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else ()
    return [schema for each in several for schema in _schemas(each)]


def _ends_in_time(matches: tuple[Match, ...]) -> bool:
    try:
        in_process(_match_all, matches, seconds=MATCHING_SECONDS)
    except TooSlow:
        return False
    return True


def _match_all(matches: tuple[Match, ...]) -> None:
    for pattern, text in matches:
        (searcher(pattern) if isinstance(pattern, str) else pattern.search)(text)
