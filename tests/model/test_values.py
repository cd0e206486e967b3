"""Durations, rates, hours, scopes, content and settings, as people type them."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold import Invalid, Scope
from pinfold.app.grants import terms
from pinfold.model.capability import Caveats
from pinfold.model.content import plain_json
from pinfold.model.settings import Settings
from pinfold.model.times import LONGEST, duration, format_duration, parse_duration

SPELLINGS = {
    90: ["90s", "90 s", "90sec", "90 Seconds", "1m30s", "1 min, 30 secs", "1.5m", " 1.5 MINUTES ", "PT90S", "pt1m30s"],
    5400: ["1h30m", "1.5 Hours", "1hr 30mins", "PT1H30M", "PT1.5H", timedelta(minutes=90)],
    14 * 86400: ["2w", "2 weeks", "14d", "14 days", "1wk 7day", "P2W", "P14D", "P13DT24H"],
    0.25: ["250ms", "0.25s", "250 milliseconds", "250000us", "PT0.25S"],
    0: ["0s", "PT0S", timedelta(0)],
}
NOT_DURATIONS = [
    *["", "5", 5, 1.5, True, None, "s", "-5s", "5 minuets", "1mo", "1y", "P1M", "P1Y", "P", "PT", "1h30", "1e3s"],
    *["1,5s", "1:30", "36501d", "9" * 5000 + "s", "1s " * 50_000 + "!", timedelta(seconds=-1), timedelta.max],
]


@pytest.mark.parametrize("seconds", SPELLINGS)
def test_every_spelling_of_a_duration_means_the_same(seconds):
    assert {parse_duration(spelling) for spelling in SPELLINGS[seconds]} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize("typed", NOT_DURATIONS, ids=lambda typed: str(typed)[:12])
def test_what_is_not_a_duration_is_refused_briefly(typed):
    with pytest.raises(Invalid, match=r"^expires: .*duration") as refusal:
        duration(typed, "expires")
    assert len(str(refusal.value)) < 200


def test_a_long_duration_that_is_out_of_range_is_refused_briefly():
    with pytest.raises(Invalid, match="not between") as refusal:
        duration("999d" * 1000, "expires")
    assert len(str(refusal.value)) < 200


@given(st.timedeltas(timedelta(0), LONGEST))
def test_a_duration_survives_being_written(span):
    assert parse_duration(format_duration(span)) == span


def test_rates_and_hours_are_read_from_text():
    rates = {Caveats(rate=text).rate for text in ("5/1m", "5/m", "5 / minute", "5/60s", "5/PT1M")}
    assert [(rate.count, rate.per) for rate in rates] == [(5, timedelta(minutes=1))]
    assert str(Caveats(hours="9:00 - 24:00 Europe/Paris").hours) == "09:00-00:00 Europe/Paris"


@pytest.mark.parametrize(
    "options",
    [
        *({"rate": text} for text in ("5", "0/1m", "-1/1m", "5/0s", "five/1m", "5/60", "1.5/1m")),
        *({"hours": text} for text in ("9-17", "09:00-09:00", "25:00-26:00", "9:00-17:00 Mars", "9:00-17:00 Europe")),
        {"only_if_tagged": "verified"},
        {"never_if_tagged": [""]},
        {"not_before": datetime(2030, 1, 1)},
        {"not_before": datetime.max.replace(tzinfo=UTC), "expires": "1d"},
    ],
    ids=str,
)
def test_a_caveat_that_would_not_mean_what_it_says_is_refused(options):
    with pytest.raises(Invalid, match=next(iter(options))):
        terms("alice", Scope.for_action("envelope.send"), options)


def test_a_scope_tells_no_limit_from_nothing_and_refuses_slips():
    assert Scope.for_action("a").recipients is None
    assert Scope.for_action("a", recipients=[]).recipients == ()
    assert Scope.for_action("a", max={"amount": 100.01}).bounds[0].max == Decimal("100.01")
    with pytest.raises(Invalid, match=r"did you mean 'envelope\.send'"):
        Scope.for_action("envelope.sent")
    for slip in ({"recipients": "bob"}, {"max": {"amount": float("inf")}}, {"max": {"amount": "lots"}}):
        with pytest.raises(Invalid, match="the scope is not valid"):
            Scope.for_action("a", **slip)


def test_a_users_value_becomes_plain_json():
    value = {"price": Decimal("1.10"), "on": datetime(2030, 1, 1, tzinfo=UTC), "pair": (1, 2)}
    assert plain_json(value, "it", Settings()) == {"price": "1.10", "on": "2030-01-01T00:00:00Z", "pair": [1, 2]}


@pytest.mark.parametrize(
    "value",
    [object(), float("nan"), [float("inf")], "\ud800", {"a": "\ud800"}, b"\xff"],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_json_cannot_hold_is_refused(value):
    with pytest.raises(Invalid, match=r"^the payload cannot be written"):
        plain_json(value, "the payload", Settings())


@pytest.mark.parametrize(
    ("name", "typed"),
    [("max_tags", "0"), ("max_tags", "many"), ("max_policy_depth", "5000"), ("tool_timeout", "30")],
)
def test_a_bad_setting_is_named(monkeypatch, name, typed):
    monkeypatch.setenv(f"PINFOLD_{name.upper()}", typed)
    with pytest.raises(Invalid, match=name):
        Settings.load()
