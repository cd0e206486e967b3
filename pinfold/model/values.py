"""Python values as JSON and back. JSON stays as it is, and anything else is tagged with its type.

A tag can name any class, so read only what Pinfold itself wrote: a journal, a run's ending, or a sealed input.
"""

import base64
import importlib
import ipaddress
import json
import math
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import reduce
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, BaseModel

from pinfold.model.content import is_deeper
from pinfold.model.errors import Invalid
from pinfold.model.raised import Raised
from pinfold.model.settings import MAX_SAFE_DEPTH

TAG = "$type"
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# The tags are in stored journals, so none may be renamed.
_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": lambda parts: deque(*parts),
    "range": lambda parts: range(*parts),
    "dict": dict,
    "OrderedDict": OrderedDict,
    "Counter": Counter,
    "defaultdict": lambda parts: defaultdict(parts[0] and _class_named(parts[0]), parts[1]),
    "float": float,
    "text": json.loads,
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "Decimal": Decimal,
    "Fraction": Fraction,
    "complex": complex,
    "UUID": UUID,
    "date": date.fromisoformat,
    "time": lambda parts: time.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2]),
    "datetime": lambda parts: datetime.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2]),
    "timedelta": lambda parts: timedelta(*parts),
    "timezone": timezone,
    "ZoneInfo": ZoneInfo,
    "error": lambda raised: Raised(**raised).error(),
}
STANDARD_TAGS = frozenset(_READERS) - {"defaultdict", "error"}
"""Those whose values name no class."""
_MADE_FROM_TEXT = (PurePath, AnyUrl, ipaddress.IPv4Address, ipaddress.IPv6Address)
_classes: dict[str, type[Any]] = {}


class Unwritable(Invalid):
    """A value that could not be rebuilt in another process."""


class Codec:
    """A subclass adds a framework's own types."""

    def written(self, value: Any, what: str) -> Any:
        """Raises `Unwritable`, in which `what` names the value."""
        try:
            if is_deeper(data := self._write(value), MAX_SAFE_DEPTH):
                raise RecursionError
            return data
        except (TypeError, RecursionError) as error:
            fault = "it is nested too deeply, or holds itself" if isinstance(error, RecursionError) else error
            advice = "Keep to plain data, messages, models and dataclasses. Live objects and secrets are resources."
            raise Unwritable(f"{what} cannot be stored: {fault}", advice) from None

    def read(self, data: Any) -> Any:
        """Raises `Invalid` if this process lacks one of the classes."""
        if isinstance(data, list):
            return [self.read(item) for item in data]
        if not isinstance(data, dict):
            return data
        if TAG not in data:
            return {key: self.read(item) for key, item in data.items()}
        return self._read_tagged(data[TAG], self.read(data["value"]), data)

    def _read_tagged(self, tag: str, value: Any, data: dict[str, Any]) -> Any:
        if tag in _READERS:
            return _READERS[tag](value)
        made = _build(_class_named(tag), value, data.get("unset", ()))
        for name, item in self.read(data.get("private", {})).items():
            setattr(made, name, item)
        return made

    def _write(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is str and value.isascii():
            return value
        if isinstance(value, Enum):
            return self._tagged(_name_of(kind), value.value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else self._tagged("float", str(value))
        if isinstance(value, str):
            return str(value) if _is_unicode(value) else self._tagged("text", json.dumps(value))
        if isinstance(value, list):
            return [self._write(item) for item in value]
        if isinstance(value, dict):
            return self._write_dict(value)
        if kind in (set, frozenset):  # Sorted, so that equal inputs are equal under an idempotency key.
            return {TAG: kind.__name__, "value": sorted(map(self._write, value), key=json.dumps)}
        if (parts := _standard_parts(value)) is not None:
            return self._tagged(kind.__name__, parts)
        return self._write_object(value)

    def _write_dict(self, value: dict[Any, Any]) -> Any:
        if type(value) in (OrderedDict, Counter):
            return self._tagged(type(value).__name__, dict(value))
        if type(value) is defaultdict and isinstance(factory := value.default_factory, type | None):
            return self._tagged("defaultdict", [factory and _name_of(factory), dict(value)])
        if TAG in value or not all(type(key) is str and _is_unicode(key) for key in value):
            return self._tagged("dict", [list(pair) for pair in value.items()])
        return {key: self._write(item) for key, item in value.items()}

    def _write_object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, BaseModel):
            return self._write_model(value)
        if is_dataclass(kind):
            declared = {field.name: self._write(getattr(value, field.name)) for field in fields(kind)}
            others = {name: item for name, item in getattr(value, "__dict__", {}).items() if name not in declared}
            return {TAG: _name_of(kind), "value": declared | self._those_writable(others)}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self._tagged(_name_of(kind), list(value))
        if isinstance(value, _MADE_FROM_TEXT):
            return self._tagged(_name_of(kind), str(value))
        if isinstance(value, Exception):
            return self._tagged("error", Raised.of(value).model_dump(mode="json"))
        return self._write_other(value)

    def _write_model(self, value: BaseModel) -> Any:
        kind, given = type(value), value.model_fields_set
        defaults = {name: field.default for name, field in kind.model_fields.items()}
        kept = {name: item for name, item in value if name in given or item is not defaults.get(name)}
        data = self._tagged(_name_of(kind), kept) | {"unset": [name for name in kept if name not in given]}
        private = self._those_writable(value.__pydantic_private__ or {})
        return data | {"private": private} if private else data

    def _write_other(self, value: Any) -> Any:
        raise TypeError(f"it holds a {type(value).__name__}")

    def _those_writable(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Of the attributes that are no fields. A lock or a client among them is no part of the value."""
        found = {}
        for name, item in attributes.items():
            with suppress(TypeError, RecursionError):
                found[name] = self._write(item)
        return found

    def _tagged(self, tag: str, value: Any) -> dict[str, Any]:
        return {TAG: tag, "value": self._write(value)}


def is_json(value: Any) -> bool:
    """Whether JSON gives the value back with the same types. It must not hold itself."""
    if type(value) is dict:
        return all(type(key) is str and is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(is_json, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or (isinstance(value, str | int) and not isinstance(value, Enum))


def _standard_parts(value: Any) -> Any:
    """What `_READERS` makes the value from. None unless its very class is there."""
    kind = type(value)
    if kind is tuple:
        return list(value)
    if kind in (Decimal, Fraction, complex, UUID, date, ZoneInfo):
        return str(value)
    if kind in (bytes, bytearray):
        return base64.b64encode(value).decode()
    if kind in (datetime, time):
        offset, zone = value.utcoffset(), value.tzinfo
        if not (type(zone) is ZoneInfo and zone.key):
            zone = None if offset is None else timezone(offset)
        return [value.replace(tzinfo=None).isoformat(), zone, value.fold]
    if kind is timedelta:
        return [value.days, value.seconds, value.microseconds]
    if kind is timezone:
        return value.utcoffset(None)
    if kind is deque:
        return [list(value), value.maxlen]
    return [value.start, value.stop, value.step] if kind is range else None


def _is_unicode(text: str) -> bool:
    """A model can write half of a surrogate pair, which Python holds and UTF-8 does not."""
    return text.isascii() or not _SURROGATE.search(text)


def _build(kind: type[Any], value: Any, unset: list[str]) -> Any:
    """No validator or `__post_init__` runs: each has had its say, and might say something else now."""
    if issubclass(kind, BaseModel):
        if kind.__pydantic_root_model__:
            return kind.model_construct(value["root"])
        return kind.model_construct(value.keys() - set(unset), **value)
    if issubclass(kind, (Enum, *_MADE_FROM_TEXT)):
        return kind(value)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, value)
    instance = object.__new__(kind)
    for name, item in value.items():
        object.__setattr__(instance, name, item)
    return instance


def _name_of(kind: type[Any]) -> str:
    """With the fields of one that cannot be imported, since a factory may give many classes the same name."""
    name = f"{kind.__module__}:{kind.__qualname__}"
    if getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is not kind:
        name += f":{_shape(kind)}"
    _classes[name] = kind
    return name


def _shape(kind: type[Any]) -> str:
    tables = ("__pydantic_fields__", "__dataclass_fields__", "_member_map_", "_fields")
    return ",".join(next((getattr(kind, each) for each in tables if hasattr(kind, each)), ()))


def _class_named(name: str) -> type[Any]:
    if name not in _classes:
        _classes[name] = _find(*name.split(":", 2))
    return _classes[name]


def _find(module: str, path: str, shape: str = "") -> type[Any]:
    with suppress(ImportError, AttributeError):
        found = reduce(getattr, path.split("."), importlib.import_module(module))
        if isinstance(found, type) and shape in ("", _shape(found)):
            return found
    # Defined inside a function, or in a module that another process knows as `__main__`.
    known: list[type[Any]] = [object]
    for kind in known:
        known.extend(child for child in type.__subclasses__(kind) if child.__base__ is kind)
    namesakes = [kind for kind in known if kind.__qualname__ == path]
    if matches := [kind for kind in namesakes if kind.__module__ == module] or [
        kind for kind in namesakes if "__main__" in (kind.__module__, module)
    ]:
        return next((kind for kind in reversed(matches) if _shape(kind) == shape), matches[-1])
    raise Invalid(
        f"the run holds a {path} of {module}, and this process has no such class",
        "Define it at the top of a module that the app imports, and keep it while runs that use it are open.",
    )
