"""Turns what is typed in a file of cases into the values that a tool or a provider would have."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pinfold.rules.cedar.shapes import Record, Scalar, SetOf, Shape
from pinfold.rules.yaml_file import Bare

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,39})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_TRUTHS = {"true": True, "false": False}


def typed(value: Any, shape: Shape | None = None) -> Any:
    """A scalar without quotes is a number or a truth value if it looks like one, unless `shape` wants text."""
    if isinstance(value, dict):
        fields = shape.fields if isinstance(shape, Record) else {}
        return {name: typed(part, fields.get(name)) for name, part in value.items()}
    if isinstance(value, list):
        return [typed(item, shape.element if isinstance(shape, SetOf) else None) for item in value]
    if not isinstance(value, Bare):
        return value
    if isinstance(shape, Scalar) and (shape.name == "String" or shape.from_text):
        return str(value)
    return json.loads(value) if _NUMBER.fullmatch(value) else _TRUTHS.get(value.lower(), str(value))


def with_defaults(value: Any, schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    """As far as the JSON Schema records them."""
    if reference := schema.get("$ref"):
        schema = root.get("$defs", {}).get(reference.rpartition("/")[2], {})
    for option in schema.get("anyOf", ()):
        value = with_defaults(value, option, root)
    if isinstance(value, list) and isinstance(schema.get("items"), dict):
        return [with_defaults(item, schema["items"], root) for item in value]
    if not isinstance(value, dict):
        return value
    properties = {name: each for name, each in schema.get("properties", {}).items() if isinstance(each, dict)}
    defaults = {name: each["default"] for name, each in properties.items() if "default" in each}
    return defaults | {name: with_defaults(part, properties.get(name, {}), root) for name, part in value.items()}
