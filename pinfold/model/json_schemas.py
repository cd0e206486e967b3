"""Checks arguments against a JSON Schema, in a bounded time."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from pinfold.model.deferring import deferred
from pinfold.model.matcher_process import TooSlow, in_process

# Python's `re` can take for ever on 40 characters, and `uniqueItems` compares each object with every other.
_SLOW_KEYWORDS = ('"pattern"', '"patternProperties"', '"uniqueItems"')
LEAST_SECONDS = 1.0
_SECONDS_PER_CHARACTER = 4 / 2**20


def schema_fault(schema: Mapping[str, Any], arguments: Any) -> str | None:
    """Returns what is wrong with the arguments, in words for a model, or None. Raises `Deferred`."""
    schema_text = json.dumps(schema, default=str)
    if not any(keyword in schema_text for keyword in _SLOW_KEYWORDS):
        return _fault(schema, arguments)
    text = json.dumps(arguments)
    return deferred((schema_text, text), partial(_fault_in_time, schema_text, text))


def _fault_in_time(schema: str, arguments: str) -> str | None:
    seconds = LEAST_SECONDS + len(arguments) * _SECONDS_PER_CHARACTER
    try:
        return in_process(_fault, json.loads(schema), json.loads(arguments), seconds=seconds)[0]
    except TooSlow:
        return "the arguments take too long to check against the schema's patterns; give shorter values that fit them"


def _fault(schema: Mapping[str, Any], arguments: Any) -> str | None:
    # An empty registry, so that no `$ref` is fetched from the network.
    fault = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(arguments))
    return f"{fault.json_path}: {fault.message[:300]}" if fault else None
