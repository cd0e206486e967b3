"""Others' text as it is shown to a person, in a terminal or on a page: nothing in it hides, or moves its neighbours."""

import json
import re
from datetime import datetime
from typing import Any

_SHOWN_ID_LENGTH = 12
# Control characters, line separators, lone surrogates, and the marks that reorder text.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NOT_ASCII = re.compile(r"[^\x00-\x7e]")
# Variation selectors and fillers count as printable, and show as nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def escaped(text: str, keep: str = "") -> str:
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def exactly(value: Any, indent: int | None = None) -> str:
    """As JSON, so that text cannot pass for a number or another field. What would not show is spelt out."""

    def visible(found: re.Match[str]) -> str:
        return found[0] if found[0].isprintable() and not _BLANK.match(found[0]) else json.dumps(found[0])[1:-1]

    return _NOT_ASCII.sub(visible, json.dumps(value, ensure_ascii=False, indent=indent))


def short(full_id: str) -> str:
    return full_id[:_SHOWN_ID_LENGTH]


def when(time: datetime) -> str:
    """In this machine's zone."""
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def counted(count: int, thing: str, things: str = "") -> str:
    return f"{count:,} {thing if count == 1 else things or thing + 's'}"
