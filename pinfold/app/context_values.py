"""The values in a context whose types no annotation tells: in its JSON, each is an object with the one key `$pinfold`.

A context passes through Temporal unsealed, so only Python's standard values are built from it, and no class by name.
"""

import json
from collections import defaultdict
from typing import Any

from pinfold.model.errors import Invalid
from pinfold.model.values import STANDARD_TAGS, Codec, is_json

MARK = "$pinfold"
_FACTORIES = {None: None} | {f"builtins:{kind.__name__}": kind for kind in (list, dict, set, int, float, str)}


class _StandardCodec(Codec):
    def _write_object(self, value: Any) -> Any:
        return self._write_other(value)

    def _read_tagged(self, tag: str, value: Any, data: dict[str, Any]) -> Any:
        if tag == "defaultdict":
            return defaultdict(_FACTORIES[value[0]], value[1])
        if tag not in STANDARD_TAGS:
            raise KeyError(tag)
        return super()._read_tagged(tag, value, data)


_CODEC = _StandardCodec()


def marked(value: Any) -> Any:
    """The value as JSON. Raises `Invalid` for one that `unmarked` could not give back, such as a model or an enum."""
    try:
        return _marked(value)
    except RecursionError:
        raise Invalid("the context is nested too deeply, or holds itself") from None


def unmarked(data: Any) -> Any:
    """A new value. Raises `Invalid`."""
    if isinstance(data, list):
        return [unmarked(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.keys() != {MARK}:
        return {key: unmarked(item) for key, item in data.items()}
    try:
        return _CODEC.read(json.loads(data[MARK]))
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
        raise Invalid(f"the context has an object with the key {MARK!r}, which is Pinfold's own") from None


def _marked(value: Any) -> Any:
    if type(value) is list:
        return [_marked(item) for item in value]
    if type(value) is dict and MARK not in value and all(type(key) is str for key in value):
        return {key: _marked(item) for key, item in value.items()}
    if type(value) is not dict and is_json(value):
        return value
    try:
        # As text, so that the changes of steps that run at once are never mixed within one value.
        unmarked(data := {MARK: json.dumps(_CODEC.written(value, "the value"))})
    except Invalid:
        raise Invalid(
            f"the context is not plain JSON, and no annotation says how to read back its {type(value).__name__}",
            "Give the context a class with `App(context=...)`, and the value a field of its exact type. "
            "A secret belongs in a resource.",
        ) from None
    return data
