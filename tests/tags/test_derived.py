import json
from itertools import product

import pytest

from pinfold import ActionDescriptor, CapabilityDenied
from pinfold.model import patterns
from pinfold.model.capability import SEND
from pinfold.store import tables
from tests.gate.rig import PERMIT, forbid, on_sqlite, reason
from tests.tags.support import govern, has

pytestmark = on_sqlite

DEADLINES = """
  late:
    - {after: 2030-01-07T13:00Z, tagged: "rfp:1"}
    - {after: 2030-01-07T14:00Z, tagged: "rfp:2"}"""
SIZES = "{high: {field: amount, above: 100}, low: {field: amount, at_most: 100}}"
UNREADABLE = [
    "not JSON",
    'my bid is {"amount": 5}',
    '{"amount": 500, "amount": 5}',
    '{"amount": 5, "\\u0061mount": 500}',
    {"price": 5},
    {"amount": [5]},
    {"amount": None},
    {"amount": True},
    {"amount": "5 thousand"},
    [{"amount": 5}],
]


@pytest.fixture
def rig(bare):
    return bare.populate()


def test_each_deadline_binds_the_envelopes_with_its_tag(rig):
    govern(rig, forbid("on-time", has("late")) + PERMIT, DEADLINES)

    def reasons():
        return [reason(rig.send(tags=[tag])) for tag in ("rfp:1", "RFP:1", "rfp:2", "chat")]

    rig.wait("1h")
    assert reasons() == ["allow"] * 4
    rig.wait("1us")
    assert reasons() == ["forbid_rule_matched"] * 2 + ["allow"] * 2
    rig.wait("1h")
    assert reasons() == ["forbid_rule_matched"] * 3 + ["allow"]
    assert rig.receipts("constitution.evaluate.deny")[0].evidence["derived_tags"] == ["late"]


def test_recipient_and_receipt_get_derived_tags_and_the_signature_stays_over_the_claimed(rig):
    govern(rig, PERMIT, SIZES)
    rig.send(payload={"amount": 101}, tags=["bid"])

    (sent,) = rig.receipts("envelope.send")
    assert rig.swarm.inbox("bob")[0].tags == ("bid", "high")
    assert (sent.evidence["derived_tags"], sent.request["tags"]) == (["high"], ["bid"])


def test_to_claim_a_derived_tag_is_harmless_if_it_holds_and_an_offence_if_not(rig):
    govern(rig, forbid("small-change", has("low")) + PERMIT, SIZES)
    assert rig.send(payload={"amount": 101}, tags=["high"]).allowed
    for payload, claimed in (({"amount": 101}, "low"), ({"amount": 5}, "high"), ("prose", "low")):
        denial = rig.send(payload=payload, tags=[claimed]).denial
        assert (denial.deny_reason, denial.rule_ids) == ("tag_reserved", ("small-change",))


def test_unreadable_content_escapes_no_rule(rig):
    policies = [
        forbid("r", has("high")) + PERMIT,
        forbid("r", f"!{has('low')}") + PERMIT,
        forbid("r", 'context.tags.containsAny(["high", "other"])') + PERMIT,
        forbid("r", 'context.tags != ["low"]') + PERMIT,
        f"permit (principal, action, resource) when {{ {has('low')} }};",
        f"permit (principal, action, resource) unless {{ {has('high')} }};",
    ]
    for policy in policies:
        govern(rig, policy, SIZES)
        assert rig.send(payload={"amount": 100}).allowed
        assert not rig.send(payload='{"amount": 100.000000000000000001}').allowed
        for payload in UNREADABLE:
            verdict = rig.send(payload=payload)
            assert reason(verdict) in ("forbid_rule_matched", "no_permit"), (policy, payload)
            assert "could not tell from the content" in verdict.denial.message
            assert verdict.receipts[0].evidence["undecided_tags"] == ["high", "low"]


async def test_derived_tags_reach_caveats_and_unreadable_content_escapes_none(rig):
    govern(rig, PERMIT, SIZES[:-1] + ", late: {after: 2030-01-07T13:00Z}}")
    never, only = rig.issue(never_if_tagged=["high"]), rig.issue(only_if_tagged=["low"])
    on_time = rig.issue(never_if_tagged=["late"])
    for capability in (never, only):
        assert rig.send(payload={"amount": 5}, capability=capability).allowed
        for payload in ({"amount": 500}, "prose"):
            assert reason(rig.send(payload=payload, capability=capability)) == "caveat_unmet"
    assert rig.send(payload="prose", automatic=True).receipts[0].evidence["capability"] == on_time

    rig.wait("2h")
    assert reason(rig.send(capability=on_time)) == "caveat_unmet"
    with pytest.raises(CapabilityDenied, match="never applies with the tag late"):
        await rig.swarm.agent("alice").check(on_time, ActionDescriptor(action=SEND))


def test_unreadable_content_hinders_nothing_that_no_rule_concerns(rig):
    names = [f"t{number}" for number in range(30)]
    policy = "".join(forbid(name, f"{has(name)} && {has('bid')}") for name in names) + PERMIT
    govern(rig, policy, json.dumps({name: {"field": name, "above": 1} for name in names}))

    verdict = rig.send(payload="prose")

    assert verdict.allowed
    assert rig.swarm.inbox("bob")[0].tags == ()
    asked = rig.read(lambda tx: tables.get_content(tx, verdict.receipts[0].evidence["input_digest"])).value
    assert len(asked) == 31
    assert reason(rig.send(payload="prose", tags=["bid"])) == "forbid_rule_matched"


def test_a_rule_on_too_many_undecided_tags_refuses(rig):
    names = [f"t{number}" for number in range(9)]
    tags = {name: {"field": name, "above": 1, "tagged": "bid"} for name in names}
    govern(rig, forbid("r", f"context.tags.containsAll({json.dumps(names)})") + PERMIT, json.dumps(tags))
    assert rig.send(payload="prose").allowed
    assert rig.send(payload={"t0": 0}, tags=["bid"]).allowed
    assert reason(rig.send(payload="prose", tags=["bid"])) == "evaluation_error"


def test_a_send_passes_exactly_if_it_would_with_any_value_in_each_missing_field(rig):
    a, b, c = map(has, "abc")
    policy = forbid("r", f"{a} && !{b} && {c}") + "".join(
        f"permit (principal, action, resource) when {{ {condition} }};" for condition in (a, f"!{b}", f"{b} && {c}")
    )
    govern(rig, policy, json.dumps({name: {"field": name, "equals": True} for name in "abc"}))
    passes = {
        values: rig.send(payload=dict(zip("abc", values, strict=True))).allowed
        for values in product([True, False, None], repeat=3)
    }
    assert set(passes.values()) == {True, False}
    for values, allowed in passes.items():
        filled = product(*([True, False] if value is None else [value] for value in values))
        assert allowed == all(passes[each] for each in filled), values


def test_unreadable_content_does_not_get_past_the_people_whom_a_rule_asks(rig):
    govern(rig, '@approval("buyer") ' + forbid("large", has("high")) + PERMIT, SIZES)
    outcomes = [rig.send(payload=payload).outcome for payload in ({"amount": 5}, {"amount": 500}, "prose")]
    assert outcomes == ["allow", "pending", "pending"]


def test_a_long_payload_is_read_with_no_lock_held_and_judged_by_the_rules_of_afterwards(rig, monkeypatch):
    policy, searcher, searched = forbid("r", has("secret")) + PERMIT, patterns.searcher, []
    govern(rig, policy, "{secret: {matches: first}}")

    def writing_meanwhile(pattern):
        if pattern not in searched:
            assert not rig.core.database._writer._turn.locked()
            searched.append(pattern)
            govern(rig, policy, "{secret: [{matches: first}, {matches: second}]}")
        return searcher(pattern)

    monkeypatch.setattr(patterns, "searcher", writing_meanwhile)

    assert reason(rig.send(payload="." * 3000 + "second")) == "forbid_rule_matched"
    assert searched == ["first", "second"]
    assert len(rig.receipts("constitution.evaluate.deny")) == 1
