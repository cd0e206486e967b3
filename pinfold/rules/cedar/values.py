"""Turns a tool's arguments into Cedar values, and notes the ones that Cedar cannot hold."""

from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any

from pinfold.rules.cedar.shapes import Record, Scalar, SetOf, Shape, Untyped
from pinfold.rules.cedar.signatures import is_encodable

Path = tuple[str, ...]
"""The attributes that lead from `context` to a value."""

_LONG = range(-(2**63), 2**63)
_LAST_PLACE = Decimal("0.0001")
_LEAST, _GREATEST = Decimal("-922337203685477.5808"), Decimal("922337203685477.5807")
_EXACTLY = Context(prec=19, traps=[Inexact, InvalidOperation])


def cedar_value(shape: Shape, value: Any, path: Path, unreadable: list[Path]) -> Any:
    """The value in Cedar's JSON, or None if Cedar cannot hold it. Adds the path of each such part to `unreadable`."""
    converted: Any = None
    if isinstance(shape, Scalar):
        converted = _scalar(shape, value)
    elif isinstance(shape, Record) and isinstance(value, dict):
        converted = _record(shape, value, path, unreadable)
    elif isinstance(shape, SetOf) and isinstance(value, list | tuple):
        # A rule can only use a set whole, so one bad item spoils it.
        spoilt: list[Path] = []
        items = [cedar_value(shape.element, item, path, spoilt) for item in value]
        converted = None if spoilt else items
    if converted is None:
        unreadable.append(path)
    return converted


def cedar_decimal(number: Decimal | float | str) -> dict[str, Any] | None:
    try:
        # A float counts as its shortest spelling, which is what its sender wrote.
        exact = Decimal(repr(number) if isinstance(number, float) else number).quantize(_LAST_PLACE, context=_EXACTLY)
    except ArithmeticError:
        return None
    if exact.is_nan() or not _LEAST <= exact <= _GREATEST:
        return None
    return {"__extn": {"fn": "decimal", "arg": f"{exact:f}"}}


def _record(shape: Record, value: dict[str, Any], path: Path, unreadable: list[Path]) -> dict[str, Any]:
    converted = {}
    for name, field in shape.fields.items():
        part = value.get(name)
        is_absent = part is None and (name in shape.optional or isinstance(field, Untyped))
        if not is_absent and (held := cedar_value(field, part, (*path, name), unreadable)) is not None:
            converted[name] = held
    # An undeclared key is the agent's own text, and must be fit to store.
    unreadable.extend(
        (*path, str(name).encode(errors="replace").decode())
        for name, part in value.items()
        if name not in shape.fields and part is not None
    )
    return converted


def _scalar(shape: Scalar, value: Any) -> Any:
    if isinstance(value, bool):
        return value if shape.name == "Boolean" else None
    if shape.name == "String":
        return value if isinstance(value, str) and is_encodable(value) else None
    if shape.name == "Long":
        # JSON Schema counts 3.0 as an integer.
        whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
        return int(value) if whole and int(value) in _LONG else None
    is_number = isinstance(value, int | float) or (shape.from_text and isinstance(value, str))
    return cedar_decimal(value) if shape.name == "decimal" and is_number else None
