"""A graph's values as JSON and back. JSON stays as it is, and anything else is tagged with its type.

LangGraph's own serialiser would turn tuples into lists and a function's local classes into dicts, which a graph that
has no checkpointer never sees. It is used only for what has no parts: dates, decimals, bytes, arrays and the like.
"""

import base64
import importlib
import json
import math
import re
import sys
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import reduce
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pinfold.model.canonical import fingerprint
from pinfold.model.content import is_deeper
from pinfold.model.errors import Invalid
from pinfold.model.raised import Raised
from pinfold.model.settings import MAX_SAFE_DEPTH

TAG = "$type"
_COLLECTIONS: dict[str, type[Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LEAVES = JsonPlusSerializer(allowed_msgpack_modules=True)
_classes: dict[str, type[Any]] = {}


class Unwritable(Invalid):
    """A value that could not be rebuilt in another process."""


def written(value: Any, what: str) -> Any:
    """`what` names the value in errors."""
    try:
        if is_deeper(data := _write(value), MAX_SAFE_DEPTH):
            raise RecursionError
        return data
    except (TypeError, RecursionError) as error:
        fault = "it is nested too deeply, or holds itself" if isinstance(error, RecursionError) else error
        advice = "Keep plain data, messages, models and dataclasses in the state, and live objects outside it."
        raise Unwritable(f"{what} cannot be stored: {fault}", advice) from None


def read(data: Any) -> Any:
    if isinstance(data, list):
        return [read(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TAG not in data:
        return {key: read(item) for key, item in data.items()}
    kind, value = data[TAG], read(data["value"])
    match kind:
        case "dict":
            return dict(value)
        case "float":
            return float(value)
        case "text":
            return json.loads(value)
        case "send":
            return Send(value[0], value[1], timeout=value[2])
        case "error":
            return Raised(**value).error()
        case "leaf":
            return _LEAVES.loads_typed((value[0], base64.b64decode(value[1])))
    return (
        _COLLECTIONS[kind](value) if kind in _COLLECTIONS else _build(_class_named(kind), value, data.get("unset", ()))
    )


def shown(value: Any) -> Any:
    """Plain JSON for a person or another agent, which need not be read back."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64")


def digest(value: Any) -> str:
    """For the name of a step, so the same in every process: without ids, addresses or the order of a set."""
    return fingerprint(_essence(value))


def is_record(value: Any) -> bool:
    """A model or dataclass other than a message."""
    is_data = isinstance(value, BaseModel) or is_dataclass(type(value))
    return is_data and hasattr(value, "__dict__") and not isinstance(value, BaseMessage)


def _essence(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return _essence([value.type, value.content])
    if isinstance(value, type):
        return value.__name__
    if is_record(value):
        return _essence(vars(value))
    if isinstance(value, dict):
        return {str(key): _essence(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, list | tuple):
        return [_essence(item) for item in value]
    return to_jsonable_python(value, fallback=lambda each: type(each).__name__, bytes_mode="base64")


def _write(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is str and value.isascii():
        return value
    if isinstance(value, Enum):
        return _tagged(_name_of(kind), value.value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else _tagged("float", str(value))
    if isinstance(value, str):
        return str(value) if _is_unicode(value) else _tagged("text", json.dumps(value))
    if isinstance(value, list):
        return [_write(item) for item in value]
    if isinstance(value, dict):
        if TAG in value or not all(type(key) is str and _is_unicode(key) for key in value):
            return _tagged("dict", [list(pair) for pair in value.items()])
        return {key: _write(item) for key, item in value.items()}
    if kind in _COLLECTIONS.values():
        return _tagged(kind.__name__, list(value))
    return _write_object(value)


def _write_object(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, BaseModel):
        defaults = {name: field.default for name, field in kind.model_fields.items()}
        given = value.model_fields_set
        kept = {name: item for name, item in value if name in given or item is not defaults.get(name)}
        return _tagged(_name_of(kind), kept) | {"unset": [name for name in kept if name not in given]}
    if is_dataclass(kind):
        return _tagged(_name_of(kind), {field.name: getattr(value, field.name) for field in fields(kind)})
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _tagged(_name_of(kind), list(value))
    if isinstance(value, Send):
        return _tagged("send", [value.node, value.arg, value.timeout])
    if isinstance(value, Exception):
        return _tagged("error", Raised.of(value).model_dump(mode="json"))
    try:
        encoding, body = _LEAVES.dumps_typed(value)
    except TypeError:
        raise TypeError(f"it holds a {kind.__name__}") from None
    return _tagged("leaf", [encoding, base64.b64encode(body).decode()])


def _is_unicode(text: str) -> bool:
    """A model can write half of a surrogate pair, which Python holds and UTF-8 does not."""
    return text.isascii() or not _SURROGATE.search(text)


def _tagged(kind: str, value: Any) -> dict[str, Any]:
    return {TAG: kind, "value": _write(value)}


def _build(kind: type[Any], value: Any, unset: list[str]) -> Any:
    """No validator or `__post_init__` runs: each has had its say, and might say something else now."""
    if issubclass(kind, BaseModel):
        if kind.__pydantic_root_model__:
            return kind.model_construct(value["root"])
        return kind.model_construct(value.keys() - set(unset), **value)
    if issubclass(kind, Enum):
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
        f"the run's state holds a {path} of {module}, and this process has no such class",
        "Define it at the top of a module that the app imports, and keep it while runs that use it are open.",
    )
