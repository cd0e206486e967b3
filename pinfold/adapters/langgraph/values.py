"""A graph's values as JSON and back.

LangGraph's own serialiser would turn tuples into lists and a function's local classes into dicts, which a graph that
has no checkpointer never sees. It is used only for what Pinfold's codec does not know, such as arrays.
"""

import base64
from dataclasses import is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pinfold.model.canonical import fingerprint
from pinfold.model.values import TAG, Codec, Unwritable

__all__ = ["ATOMS", "TAG", "InputCodec", "Unwritable", "digest", "essence", "is_record", "read", "shown", "written"]

ATOMS = frozenset({str, int, float, bool, type(None)})
_LEAVES = JsonPlusSerializer(allowed_msgpack_modules=True)


class InputCodec(Codec):
    """Without LangGraph's serialiser, which would write a `SecretStr` into the store."""

    def _write_other(self, value: Any) -> Any:
        if isinstance(value, Send):
            return self._tagged("send", [value.node, value.arg, value.timeout])
        return super()._write_other(value)

    def _read_tagged(self, tag: str, value: Any, data: dict[str, Any]) -> Any:
        return Send(value[0], value[1], timeout=value[2]) if tag == "send" else super()._read_tagged(tag, value, data)


class _StateCodec(InputCodec):
    def _write_other(self, value: Any) -> Any:
        if isinstance(value, Send):
            return super()._write_other(value)
        try:
            encoding, body = _LEAVES.dumps_typed(value)
        except TypeError:
            return super()._write_other(value)
        return self._tagged("leaf", [encoding, base64.b64encode(body).decode()])

    def _read_tagged(self, tag: str, value: Any, data: dict[str, Any]) -> Any:
        if tag == "leaf":
            return _LEAVES.loads_typed((value[0], base64.b64decode(value[1])))
        return super()._read_tagged(tag, value, data)


_CODEC = _StateCodec()
written, read = _CODEC.written, _CODEC.read


def shown(value: Any) -> Any:
    """Plain JSON for a person or another agent, which need not be read back."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64")


def digest(value: Any) -> str:
    """For the name of a step, so the same in every process: without ids, addresses or the order of a set."""
    return fingerprint(essence(value))


def is_record(value: Any) -> bool:
    """A model or dataclass other than a message."""
    is_data = isinstance(value, BaseModel) or is_dataclass(type(value))
    return is_data and hasattr(value, "__dict__") and not isinstance(value, BaseMessage)


def essence(value: Any) -> Any:
    """The JSON that a digest is made of."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, BaseMessage):
        return essence([value.type, value.content])
    if isinstance(value, type):
        return value.__name__
    if is_record(value):
        return essence(vars(value))
    if isinstance(value, dict):
        return {str(key): essence(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, list | tuple):
        return [essence(item) for item in value]
    return to_jsonable_python(value, fallback=lambda each: type(each).__name__, bytes_mode="base64")
