"""Canonical bytes, and the hashes made from them."""

import hashlib
import json
from typing import Any

import orjson

_ASCII_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def canonical(value: Any) -> bytes:
    """RFC 8785 JSON, for values with ASCII keys, small integers and no floats, as every document is."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*parts: Any) -> str:
    """An id that derives from JSON values and from nothing else."""
    return sha256(_ASCII_ENCODER.encode(parts).encode())
