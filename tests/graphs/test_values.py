"""A graph's values come back from the journal as they were."""

import functools
import json
import math
import re
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from ipaddress import ip_address
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, create_model, field_validator

import pinfold
from pinfold.adapters.langgraph import values
from pinfold.model import values as codec

T = TypeVar("T")


def local_values():
    class Colour(StrEnum):
        RED = "red"

    class Pair(NamedTuple):
        left: int
        right: Colour

    @dataclass(frozen=True, slots=True)
    class Point:
        at: Pair

    class Box(BaseModel, Generic[T]):
        model_config = ConfigDict(extra="allow")
        sender: T = Field(alias="from")
        cents: int = 0
        ticket: str = Field(default_factory=lambda: uuid4().hex)
        messages: list[AnyMessage] = []

        @field_validator("cents")
        @classmethod
        def from_whole(cls, cents):
            return 100 * cents

    class Names(RootModel[list[str]]):
        pass

    box = Box[str](**{"from": "a"}, cents=2, other=None, messages=[AIMessage("Hello.")])
    return [Point(Pair(1, Colour.RED)), box, Names(["a"])]


VALUES = [
    *local_values(),
    {"b": [1, 2**70, None, True], "a": 0.1, (1, 2): {frozenset("a")}},
    {"$type": "tuple", "value": ["from a model"]},
    {"\ud800": ["half a pair: \udc00", "é"]},
    [math.inf, b"\xff", Decimal("1.10"), datetime(2030, 1, 2, tzinfo=UTC), uuid4()],
    [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), deque([1], 3), range(1, 9, 2), Fraction(1, 3)],
    [
        datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        date(2030, 1, 2),
        time(3),
        timedelta(-1, 5),
    ],
    [Path("a/b"), HttpUrl("https://example.com/a"), ip_address("192.0.2.1"), re.compile("a+"), bytearray(b"a"), 1j],
    AIMessage("", tool_calls=[{"name": "a", "args": {"$type": "os:system"}, "id": "1"}]),
    Command(update={"messages": Overwrite([RemoveMessage("1")])}, goto=[Send("a", (Document("Text."),))]),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_is_the_same_in_a_process_that_did_not_write_it(value, monkeypatch):
    text = json.dumps(values.written(value, "it"), allow_nan=False, ensure_ascii=False).encode()
    monkeypatch.setattr(codec, "_classes", {})

    again = values.read(json.loads(text))

    assert (again, repr(again)) == (value, repr(value))
    assert getattr(again, "model_fields_set", None) == getattr(value, "model_fields_set", None)


def test_a_class_that_is_gone_is_named():
    with pytest.raises(pinfold.Invalid, match="holds a Invoice of billing, and this process has no such class"):
        values.read({"$type": "billing:Invoice", "value": {}})


@pytest.mark.parametrize("depth", [101, 5000])
def test_a_value_too_deep_for_the_way_to_the_client_is_refused(depth):
    value = functools.reduce(lambda inner, _: [inner], range(depth), None)

    with pytest.raises(pinfold.Invalid, match="the state cannot be stored: it is nested too deeply"):
        values.written(value, "the state")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_classes_that_a_factory_gave_one_name_are_told_apart(monkeypatch, elsewhere):
    grade, route = create_model("Output", score=(int, ...)), create_model("Output", next=(str, ...))
    data = values.written(state := [grade(score=1), route(next="end")], "the state")
    if elsewhere:
        monkeypatch.setattr(codec, "_classes", {})

    assert [each.model_dump() for each in values.read(data)] == [each.model_dump() for each in state]
