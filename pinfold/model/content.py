"""Payloads, arguments and results. Documents hold only a salted digest, so the content can be erased."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic_core import to_jsonable_python

from pinfold.model.caching import cached_property
from pinfold.model.canonical import sha256
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.settings import Settings

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _in_order(value: Any) -> bytes:
    """Keys stay in the user's order. The digest is of the stored bytes, so they need not be canonical."""
    return _ENCODER.encode(value).encode()


@dataclass(frozen=True)
class Content:
    encoding: Literal["text", "json", "bytes"]
    body: bytes
    salt: str = field(default_factory=lambda: os.urandom(16).hex())

    @classmethod
    def of(cls, value: Any, what: str) -> Self:
        """Holds text as it is and any other value as JSON. `what` names the value in errors."""
        try:
            return cls("text", value.encode()) if isinstance(value, str) else cls("json", _in_order(value))
        except (ValueError, TypeError, RecursionError) as error:
            raise Invalid(f"{what} cannot be written as UTF-8 JSON: {error}") from None

    @cached_property
    def digest(self) -> str:
        return sha256(f"{self.salt}\n{self.encoding}\n".encode() + self.body)

    @property
    def value(self) -> Any:
        return json.loads(self.body) if self.encoding == "json" else self.body.decode()

    def checked_value(self, what: str, settings: Settings) -> Any:
        """The value, if it is within the limits."""
        check_size(len(self.body), what, settings)
        try:
            value = self.value
            if self.encoding == "json":
                _in_order(value)  # Python reads NaN, 1e999 and lone surrogates, which no recipient could be handed.
        except RecursionError:
            raise _too_deep(what, settings) from None
        except ValueError as error:
            raise Invalid(f"{what} is not {self.encoding}: {error}") from None
        check_depth(value, what, settings)
        return value


def plain_json(value: Any, what: str, settings: Settings) -> Any:
    """A user's value (a model, a dataclass, a Decimal, ...) as plain JSON within the limits."""
    check_depth(value, what, settings)
    try:
        plain = value if isinstance(value, str) else to_jsonable_python(value)
    except ValueError as error:
        raise Invalid(f"{what} cannot be written as JSON: {error}") from None
    return Content.of(plain, what).checked_value(what, settings)


def check_size(size: int, what: str, settings: Settings) -> None:
    if size > settings.max_content_bytes:
        raise LimitExceeded.of(f"{what} has {size:,} bytes", "max_content_bytes", settings.max_content_bytes)


def check_depth(value: Any, what: str, settings: Settings) -> None:
    if is_deeper(value, settings.max_json_depth):
        raise _too_deep(what, settings)


def is_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth + 1):
        # By identity, so that a value which holds itself many times over cannot multiply.
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return False
        level = [item for each in containers.values() for item in (each.values() if isinstance(each, dict) else each)]
    return True


def check_tags(tags: Sequence[str], settings: Settings) -> None:
    if len(tags) > settings.max_tags:
        raise LimitExceeded.of(f"there are {len(tags):,} tags", "max_tags", settings.max_tags)
    for tag in tags:
        if (size := len(tag.encode())) > settings.max_tag_bytes:
            raise LimitExceeded.of(
                f"the tag {tag[:20]!r}... has {size:,} bytes", "max_tag_bytes", settings.max_tag_bytes
            )


def _too_deep(what: str, settings: Settings) -> LimitExceeded:
    return LimitExceeded.of(f"{what} has too many levels of nesting", "max_json_depth", settings.max_json_depth)
