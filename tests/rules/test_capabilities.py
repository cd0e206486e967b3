"""The boundaries of scopes and caveats."""

from datetime import UTC, datetime, timedelta

import pytest

from pinfold import ActionDescriptor, Capability, Scope
from pinfold.model.capability import Caveats
from pinfold.rules.capabilities import Link, check_narrowing, check_use

NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)
HOUR, INSTANT = timedelta(hours=1), timedelta(microseconds=1)
HEADER = {"swarm": "s", "signer": "operator", "key_id": "k", "nonce": "n", "time": NOON, "request_id": "0" * 64}


def capability(actions=("act",), recipients=None, tools=None, max=None, **fields):
    scope = Scope.for_action(*actions, recipients=recipients, tools=tools, max=max)
    return Capability(**HEADER, subject="alice", scope=scope, **fields)


def covers(held, now=NOON, **asked):
    return check_use([Link("id", held)], "alice", ActionDescriptor(action="act", **asked), now, 1) is None


def test_an_empty_scope_covers_nothing_and_no_limit_everything():
    asked = {"recipients": ["bob"], "tool": "pay"}
    assert covers(capability(), **asked)
    for empty in ("actions", "recipients", "tools"):
        assert not covers(capability(**{empty: []}), **asked)


@pytest.mark.parametrize("total", [100, 100.0, 99.999, "100.00", "1e2", 0, -5])
def test_a_bound_passes_a_number_up_to_it(total):
    assert covers(capability(max={"bid.total": "100.00"}), values={"bid": {"total": total}})


@pytest.mark.parametrize(
    "total",
    [
        101,
        100.01,
        "100.000000000000000000000000000001",
        10**40,
        True,
        None,
        [1],
        {},
        "",
        "a",
        "NaN",
        "sNaN",
        "-Infinity",
    ],
)
def test_a_bound_refuses_anything_else(total):
    assert not covers(capability(max={"bid.total": "100.00"}), values={"bid": {"total": total}})


@pytest.mark.parametrize("values", [{}, {"bid": 1}, {"bid": {}}, {"bid.total": 1}, {"bid": [{"total": 1}]}], ids=str)
def test_a_bound_on_a_missing_field_refuses(values):
    assert not covers(capability(max={"bid.total": 100}), values=values)


def test_a_window_holds_its_start_and_not_its_end():
    held = capability(not_before=NOON, expires_at=NOON + HOUR)
    times = [NOON - INSTANT, NOON, NOON + HOUR - INSTANT, NOON + HOUR]
    assert [covers(held, time) for time in times] == [False, True, True, False]


@pytest.mark.parametrize(
    ("hours", "day", "open_in_utc"),
    [
        ("09:00-12:00", "2030-01-07", [9, 10, 11]),
        ("22:00-02:00", "2030-01-07", [0, 1, 22, 23]),
        ("22:00-24:00", "2030-01-07", [22, 23]),
        ("09:00-11:00 Europe/Paris", "2030-01-07", [8, 9]),
        ("09:00-11:00 Europe/Paris", "2030-07-07", [7, 8]),
    ],
)
def test_hours_follow_midnight_and_summer_time(hours, day, open_in_utc):
    held, midnight = capability(caveats=Caveats(hours=hours)), datetime.fromisoformat(f"{day}T00:00Z")
    assert [hour for hour in range(24) if covers(held, midnight + hour * HOUR)] == open_in_utc


@pytest.mark.parametrize(
    ("child", "excess"),
    [
        ({"recipients": ["bob"], "tools": [], "max": {"amount": 5, "count": 9}}, None),
        ({"actions": ["act", "other"]}, "adds other to the actions"),
        ({"recipients": ["bob", "eve"]}, "adds eve to the recipients"),
        ({"tools": ["wire"]}, "adds wire to the tools"),
        ({"max": {"amount": "5.01"}}, "raises the bound on amount above 5"),
        ({"not_before": NOON + HOUR}, "is valid only at times when its parent is not"),
    ],
    ids=str,
)
def test_asking_for_more_than_any_ancestor_has_is_refused(child, excess):
    root = capability(recipients=["bob", "carol"], tools=["pay"], max={"amount": 5}, expires_at=NOON + HOUR)
    denial = check_narrowing([Link("middle", capability()), Link("root", root)], capability(**child), "alice", NOON, 8)
    expected = excess and f"The new capability {excess}. It can only be narrower than its parent."
    assert (denial and denial.message) == expected
