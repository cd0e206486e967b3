"""Column types that mean the same on both databases."""

import json
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import BaseModel
from sqlalchemy import BigInteger, Boolean, Integer, LargeBinary, Text
from sqlalchemy.types import TypeDecorator

from pinfold.model.times import EPOCH, MICROSECOND

# SQLite numbers only a column that is declared INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")


class Coded(TypeDecorator[Any]):
    """A column whose values the store converts on the way in and out. NULL stays None."""

    impl: Any = Text
    cache_ok = True
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


class Instant(Coded):
    """Microseconds since 1970."""

    impl = BigInteger

    def encode(self, time: datetime) -> int:
        return (time - EPOCH) // MICROSECOND

    def decode(self, microseconds: int) -> datetime:
        return EPOCH + microseconds * MICROSECOND


class Flag(Coded):
    impl = Boolean
    encode = decode = bool


class Blob(Coded):
    impl = LargeBinary
    encode = decode = bytes


class Strings(Coded):
    def encode(self, strings: tuple[str, ...]) -> str:
        return json.dumps(strings)

    def decode(self, text: str) -> tuple[str, ...]:
        return tuple(json.loads(text))


class Choice(Coded):
    def __init__(self, choices: type[StrEnum]) -> None:
        super().__init__()
        self.encode = str
        self.decode = choices


class Model(Coded):
    """A frozen model as JSON."""

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__()
        self.decode = model.model_validate_json

    def encode(self, model: BaseModel) -> str:
        return model.model_dump_json()
