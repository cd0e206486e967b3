"""Reads the JSON Schema of a tool's arguments as Cedar types."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from pinfold.rules.cedar.shapes import BOOLEAN, DECIMAL, DECIMAL_OR_TEXT, LONG, STRING, Record, SetOf, Shape, Untyped

# Cedar's types cannot refer to each other, so references are written out, which can multiply. A signature that grows
# past `_MOST_PARTS` is read again to a smaller depth.
_DEPTHS = (12, 6, 3)
_MOST_PARTS = 5_000
_MOST_REPEATS = 3
_MOST_INDIRECTIONS = 48
# Cedar's JSON would read an object with one of these keys as an entity or a function call.
_ESCAPES = frozenset({"__entity", "__extn", "__expr"})
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SCALARS = {"string": STRING, "integer": LONG, "number": DECIMAL, "boolean": BOOLEAN}
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_ANY = Untyped("it may hold any value")
_MIXED = Untyped("it may hold values of several types")
_TOO_DEEP = Untyped("it lies too deep in the signature")

Alternatives = list[Shape | None]
"""Each type that a value may have. None stands for null."""


def argument_shape(parameters: Mapping[str, Any]) -> Record:
    for depth in _DEPTHS:
        with suppress(_TooLarge):
            return _Reader(parameters, depth).arguments()
    return _Reader(parameters, 1).arguments()


@lru_cache(maxsize=1024)
def recorded_shape(schema: str) -> Record:
    return argument_shape(json.loads(schema))


def listed_strings(parameters: Mapping[str, Any], path: Sequence[str]) -> set[str] | None:
    """Returns the only texts that an argument may be: none if there is no such argument, and None if it may be any."""
    reader, listed = _Reader(parameters, 1), set[str]()
    waiting: list[tuple[Any, int, int]] = [(parameters, 0, 0)]
    for schema, depth, indirections in waiting:
        if not isinstance(schema, Mapping) or indirections > _MOST_INDIRECTIONS or len(waiting) > _MOST_PARTS:
            return None
        others = [each for keyword in ("allOf", "anyOf", "oneOf") for each in _listed(schema.get(keyword))]
        others += [reader.resolve(reference)] if isinstance(reference := schema.get("$ref"), str) else []
        waiting += [(each, depth, indirections + 1) for each in others]
        if depth < len(path):
            if isinstance(properties := schema.get("properties"), Mapping) and path[depth] in properties:
                waiting.append((properties[path[depth]], depth + 1, indirections))
        elif values := [schema["const"]] if "const" in schema else _listed(schema.get("enum")):
            listed.update(value for value in values if isinstance(value, str))
        elif not others and schema.get("type") != "null":
            return None
    return listed


def is_encodable(text: str) -> bool:
    return text.isascii() or not _SURROGATE.search(text)


class _TooLarge(Exception):
    pass


class _Reader:
    def __init__(self, root: Mapping[str, Any], deepest: int) -> None:
        self.root = root
        self.deepest = deepest
        self.parts = 0

    def arguments(self) -> Record:
        shape = _merge(self.read(self.root, 0, ()))
        return shape if isinstance(shape, Record) else Record()

    def read(self, schema: Any, depth: int, trail: tuple[str, ...]) -> Alternatives:
        """`trail` holds each reference and combinator that led here."""
        self.parts += 1
        if self.parts > _MOST_PARTS and self.deepest > 1:
            raise _TooLarge
        if not isinstance(schema, Mapping):
            return [_ANY]
        if len(trail) > _MOST_INDIRECTIONS or self.parts > 10 * _MOST_PARTS:
            return [_TOO_DEEP]
        alternatives = self._read_own(schema, depth, trail)
        for further in self._read_combined(schema, depth, trail):
            alternatives = _intersect(alternatives, further)
        return [*alternatives, None] if schema.get("nullable") is True else alternatives

    def _read_combined(self, schema: Mapping[str, Any], depth: int, trail: tuple[str, ...]) -> list[Alternatives]:
        combined = [self.read(part, depth, (*trail, "allOf")) for part in _listed(schema.get("allOf"))]
        if isinstance(reference := schema.get("$ref"), str):
            if trail.count(reference) < _MOST_REPEATS:
                combined.append(self.read(self.resolve(reference), depth, (*trail, reference)))
            else:
                combined.append([Untyped(f"a type that holds itself is followed for only {_MOST_REPEATS} levels")])
        for keyword in ("anyOf", "oneOf"):
            if options := _listed(schema.get(keyword)):
                combined.append([each for option in options for each in self.read(option, depth, (*trail, keyword))])
        return combined

    def _read_own(self, schema: Mapping[str, Any], depth: int, trail: tuple[str, ...]) -> Alternatives:
        alternatives: Alternatives = []
        for name in _type_names(schema):
            if name == "null":
                alternatives.append(None)
            elif name == "string" and schema.get("format") == "decimal":
                alternatives.append(DECIMAL_OR_TEXT)
            elif name not in ("array", "object"):
                alternatives.append(_SCALARS.get(name, _ANY))
            elif depth >= self.deepest:
                alternatives.append(_TOO_DEEP)
            else:
                alternatives.append((self._set if name == "array" else self._record)(schema, depth + 1, trail))
        return alternatives or [_ANY]

    def _set(self, schema: Mapping[str, Any], depth: int, trail: tuple[str, ...]) -> Shape:
        items = schema.get("items")
        places = [*_listed(schema.get("prefixItems")), *([items] if isinstance(items, Mapping) else _listed(items))]
        element = _merge([each for place in places for each in self.read(place, depth, trail)])
        return (
            Untyped(f"it is a list, and of each item: {element.because}")
            if isinstance(element, Untyped)
            else SetOf(element)
        )

    def _record(self, schema: Mapping[str, Any], depth: int, trail: tuple[str, ...]) -> Shape:
        if not isinstance(properties := schema.get("properties"), Mapping):
            return Untyped("it is an object whose keys are not declared")
        required = {name for name in _listed(schema.get("required")) if isinstance(name, str)}
        fields: dict[str, Shape] = {}
        optional = set()
        for name, part in properties.items():
            if not is_encodable(name):
                continue
            alternatives = self.read(part, depth, trail)
            fields[name] = Untyped("Cedar reserves that name") if name in _ESCAPES else _merge(alternatives)
            # Defaults are filled in before a call is judged.
            has_default = isinstance(part, Mapping) and part.get("default") is not None
            if None in alternatives or not (name in required or has_default):
                optional.add(name)
        return Record(fields, frozenset(optional))

    def resolve(self, reference: str) -> Any:
        document, *steps = reference.split("/")
        target: Any = self.root if document == "#" else None
        for step in steps:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, Mapping) else None
        return target


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else ()


def _type_names(schema: Mapping[str, Any]) -> list[str]:
    declared = schema.get("type")
    if names := [name for name in _listed(declared) or [declared] if isinstance(name, str)]:
        return list(dict.fromkeys(names))
    if values := [schema["const"]] if "const" in schema else _listed(schema.get("enum")):
        return list(dict.fromkeys(_TYPE_NAMES.get(type(value), "any") for value in values))
    return ["object"] if "properties" in schema else ["array"] if "items" in schema else []


def _merge(alternatives: Alternatives) -> Shape:
    """The one type that holds all the alternatives, null apart."""
    shapes = [shape for shape in alternatives if shape is not None]
    if not shapes:
        return _ANY
    if untyped := [shape for shape in shapes if isinstance(shape, Untyped)]:
        return untyped[0]
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    if all(shape in (DECIMAL, LONG) for shape in shapes):
        return DECIMAL
    # A number or a string is how pydantic describes a Decimal.
    has_fractions = DECIMAL in shapes or DECIMAL_OR_TEXT in shapes
    if has_fractions and all(shape in (DECIMAL, DECIMAL_OR_TEXT, LONG, STRING) for shape in shapes):
        return DECIMAL_OR_TEXT
    records = [shape for shape in shapes if isinstance(shape, Record)]
    if len(records) < len(shapes):
        return _MIXED
    by_name: dict[str, Alternatives] = {}
    for record in records:
        for name, shape in record.fields.items():
            by_name.setdefault(name, []).append(shape)
    optional = frozenset(name for name, found in by_name.items() if len(found) < len(records))
    fields = {name: _merge(found) for name, found in by_name.items()}
    return Record(fields, optional.union(*(record.optional for record in records)))


def _intersect(first: Alternatives, second: Alternatives) -> Alternatives:
    """For a value that two schemas describe. Values are checked against the result, so a loose one stays safe."""
    one, other = _merge(first), _merge(second)
    if isinstance(one, Untyped):
        return first if other is _ANY and None not in second else second
    if not (isinstance(one, Record) and isinstance(other, Record)):
        return first
    fields = {**other.fields, **one.fields}
    fields |= {name: shape for name, shape in other.fields.items() if isinstance(fields[name], Untyped)}
    required = (one.fields.keys() - one.optional) | (other.fields.keys() - other.optional)
    both = Record(fields, frozenset(fields.keys() - required))
    return [both, None] if None in first and None in second else [both]
