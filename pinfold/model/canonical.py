"""Canonical bytes, and the hashes made from them."""

import hashlib
import json
from typing import Any

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":"))
_ASCII_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def canonical(value: Any) -> bytes:
    """RFC 8785 JSON, for values with ASCII keys, small integers and no floats, as every document is.

    For any other JSON value the bytes are still the same every time.
    """
    return _ENCODER.encode(value).encode()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*parts: Any) -> str:
    """An id that derives from JSON values and from nothing else."""
    return sha256(_ASCII_ENCODER.encode(parts).encode())
