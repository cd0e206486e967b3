"""Canonical bytes, and the hashes made from them."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson
import rfc8785

_ASCII_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
# In outline, a float is digits around a point or an exponent, between two separators. That is quick to search for.
_OUTLINE = bytes.maketrans(b":[]}e123456789+-\xf1\xf2\xf3\xf4", b",,,,.00000000000\xf0\xf0\xf0\xf0")
_FLOAT = re.compile(rb",0++\.[0.]++,")
_sorted = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)
Writer = Callable[[Any], bytes]


def canonical(value: Any) -> bytes:
    """RFC 8785 JSON. orjson is far faster, and differs only in floats and in the order of keys beyond U+FFFF."""
    return canonical_and_writer(value)[0]


def canonical_and_writer(value: Any) -> tuple[bytes, Writer]:
    """The writer does what `canonical` does, for any part of this value, and mostly in a quarter of the time."""
    text = _sorted(value)
    outline = b",%b," % text.translate(_OUTLINE)
    if _FLOAT.search(outline) or 0xF0 in outline:
        return rfc8785.dumps(orjson.loads(text)), canonical
    return text, _sorted


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*parts: Any) -> str:
    """An id that derives from JSON values and from nothing else."""
    return sha256(_ASCII_ENCODER.encode(parts).encode())
