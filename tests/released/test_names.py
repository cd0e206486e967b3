"""A rename fails here, if what users have stored has the old name."""

import math
from decimal import Decimal

import pytest
from langgraph.types import Send

import pinfold
from pinfold.adapters.langgraph import values
from tests.released import names


@pytest.fixture(scope="module")
def present():
    return names.present()


@pytest.mark.parametrize("group", names.WHY)
def test_no_stored_name_is_gone(group, present):
    owners, now = names.pinned()[group], present[group]
    gone = {owner: sorted(each - now[owner]) for owner, each in owners.items() if owner not in now or each - now[owner]}

    assert owners
    assert gone == {}, f"{names.WHY[group]} Keep the name, or migrate the data and then take it out of names.json."


@pytest.mark.parametrize(
    ("tag", "stored", "value"),
    [
        ("tuple", [1], (1,)),
        ("set", [2], {2}),
        ("frozenset", [3], frozenset({3})),
        ("dict", [[4, 5]], {4: 5}),
        ("float", "inf", math.inf),
        ("text", '"\\ud800"', "\ud800"),
        ("leaf", ["msgpack", "xxYAk6dkZWNpbWFsp0RlY2ltYWykMS41MA=="], Decimal("1.50")),
        ("send", ["pay", 6, None], Send("pay", 6)),
        ("pinfold.model.envelope:Performative", "query", pinfold.Performative.QUERY),
    ],
    ids=lambda each: ascii(each)[:20],
)
def test_a_graphs_stored_value_is_read_with_its_type(tag, stored, value):
    found = values.read({"$type": tag, "value": stored})

    assert (type(found), found) == (type(value), value), "Open runs' journals hold values in this form."


def test_a_stored_error_is_caught_as_before():
    stored = {"kinds": [["pinfold.model.errors", "NoReply"]], "text": "late", "attributes": {"advice": "Wait."}}

    error = values.read({"$type": "error", "value": stored})

    assert isinstance(error, pinfold.NoReply), "Open runs' journals hold errors in this form."
    assert (str(error), error.advice) == ("late", "Wait.")
