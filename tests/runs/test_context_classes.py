"""Classes that people do write, on their way from a client to a tool and back."""

from __future__ import annotations

import enum
import sqlite3
from dataclasses import InitVar, dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Generic, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field

from pinfold import Invalid
from pinfold.app.contexts import Contexts
from pinfold.app.resources import OutOfReach
from pinfold.model.changes import changes_between
from pinfold.model.settings import Settings

if TYPE_CHECKING:
    from psycopg import Connection

T = TypeVar("T")
SETTINGS = Settings()


@dataclass(frozen=True, slots=True)
class Frozen(Generic[T]):
    log: list[T]
    db: Connection | None = None


@dataclass
class Varied:
    class Size(enum.Enum):
        SMALL = 1

    sizes: dict[int, Size]
    seen: set[int] = field(default_factory=set)


@dataclass
class Inherits(Varied):
    groups: dict[str, list[Varied]] = field(default_factory=dict)


@dataclass
class Hooked:
    log: list[str]
    db: InitVar[str] = ""

    def __post_init__(self, db):
        if "bad" in self.log:
            raise ValueError("no bad ones")
        self.log.append("made")


@pydantic.dataclasses.dataclass(config=ConfigDict(arbitrary_types_allowed=True))
class Validated:
    log: list[str] = Field(default_factory=list)
    db: sqlite3.Connection | None = None


class Line(BaseModel, extra="forbid"):
    count: int = Field(0, serialization_alias="Count")
    note: str = Field("", validation_alias="Note")

    @computed_field
    def double(self) -> int:
        return 2 * self.count


class Open(BaseModel, extra="allow"):
    pass


class Order(BaseModel):
    line: Line = Field(alias="Line")
    more: Open = Open()


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: Frozen([1]), lambda it: it.log.append(2)),
        (lambda: Inherits({1: Varied.Size.SMALL}, {8}), lambda it: (it.sizes.pop(1), it.seen.add(0))),
        (lambda: Hooked([]), lambda it: it.log.append("once")),
        (Validated, lambda it: it.log.append("once")),
        (lambda: Order(Line=Line(count=1, Note="n")), lambda it: setattr(it.line, "count", 5)),
        (lambda: Order(Line=Line()), lambda it: setattr(it.more, "gift", True)),
    ],
)
def test_a_tool_s_change_comes_to_what_it_would_in_one_process(make, change):
    expected = make()
    contexts = Contexts({"a": type(expected)}, ["db"])
    data = contexts.given("a", expected, SETTINGS)
    kept, copy = contexts.read("a", data, OutOfReach), contexts.read("a", data, OutOfReach)

    change(copy)
    change(expected)
    contexts.change(kept, tuple(changes_between(data, contexts.written(copy, SETTINGS))), lambda _: None, SETTINGS)

    assert [getattr(kept, name) for name in data] == [getattr(expected, name) for name in data]


def test_equal_sets_are_written_alike_so_that_an_idempotency_key_knows_them():
    contexts = Contexts({"a": Inherits}, ())
    one, other = (Inherits({}, set(each), {"g": [Varied({}, set(each))]}) for each in ([0, 8], [8, 0]))

    assert list(one.seen) != list(other.seen)
    assert contexts.given("a", one, SETTINGS) == contexts.given("a", other, SETTINGS)


@dataclass
class Login:
    token: SecretStr
    day: date | None = None


@pytest.mark.parametrize(
    ("kind", "context", "words"),
    [
        (None, {"token": SecretStr("hunter2")}, "not plain JSON"),
        (None, {1: "one"}, "not plain JSON"),
        (Login, {"day": date(2027, 1, 1), "token": SecretStr("hunter2")}, "token of the context would not be"),
        (Open, Open(gift=True), "gift of the context would not be"),
        (Hooked, {"log": ["bad"]}, "does not fit Hooked: ValueError: no bad ones"),
    ],
)
def test_nothing_is_lost_in_silence(kind, context, words):
    with pytest.raises(Invalid, match=words):
        Contexts({"a": kind} if kind else {}, ()).given("a", context, SETTINGS)


def test_a_class_that_needs_more_than_its_fields_is_refused_at_once():
    @dataclass
    class Parsed:
        raw: InitVar[str]

    with pytest.raises(Invalid, match="also needs 'raw'"):
        Contexts({"a": Parsed}, ())
