"""The types of the values that rules read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Scalar:
    name: Literal["String", "Long", "Boolean", "decimal"]
    choices: tuple[str, ...] = ()
    """All the strings that it can be, where Pinfold itself fixes them."""
    from_text: bool = False
    """A decimal that may arrive as a string."""


@dataclass(frozen=True)
class SetOf:
    element: "Shape"


@dataclass(frozen=True)
class Record:
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Untyped:
    """A field that Cedar has no type for. It is left out of the schema."""

    because: str


Shape = Scalar | SetOf | Record | Untyped

STRING = Scalar("String")
LONG = Scalar("Long")
BOOLEAN = Scalar("Boolean")
DECIMAL = Scalar("decimal")
DECIMAL_OR_TEXT = Scalar("decimal", from_text=True)
STRINGS = SetOf(STRING)


def cedar_type(shape: Scalar | SetOf | Record) -> dict[str, Any]:
    """The shape in Cedar's JSON schema format, where a name needs no quoting."""
    if isinstance(shape, Scalar):
        return {"type": "Extension", "name": "decimal"} if shape.name == "decimal" else {"type": shape.name}
    if isinstance(shape, SetOf):
        assert not isinstance(shape.element, Untyped)
        return {"type": "Set", "element": cedar_type(shape.element)}
    attributes = {
        name: cedar_type(each) | ({"required": False} if name in shape.optional else {})
        for name, each in shape.fields.items()
        if not isinstance(each, Untyped)
    }
    return {"type": "Record", "attributes": attributes}
