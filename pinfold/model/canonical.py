"""Canonical bytes, and the hashes made from them."""

import hashlib
import json
from typing import Any

import orjson
import rfc8785

_ASCII_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
# Without its digits, a float is a point or an exponent between two separators. A pattern would take five times as long.
_OUTLINE = bytes.maketrans(b":[]}e\xf1\xf2\xf3\xf4", b",,,,.\xf0\xf0\xf0\xf0")


def canonical(value: Any) -> bytes:
    """RFC 8785 JSON. orjson is far faster, and differs only in floats and in the order of keys beyond U+FFFF."""
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    outline = b",%b," % text.translate(_OUTLINE, b"0123456789+-")
    if b",.," in outline or b",..," in outline or b"\xf0" in outline:
        return rfc8785.dumps(orjson.loads(text))
    return text


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*parts: Any) -> str:
    """An id that derives from JSON values and from nothing else."""
    return sha256(_ASCII_ENCODER.encode(parts).encode())
