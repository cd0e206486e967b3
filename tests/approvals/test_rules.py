"""When a policy asks first, what activation refuses, and when enough people have approved."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold import Invalid, Recipient
from pinfold.model.calls import ToolOffer
from pinfold.model.constitution import Source
from pinfold.model.settings import Settings
from pinfold.rules.approvals import seated
from pinfold.rules.constitution import check_constitution
from tests.approvals.support import BIG, PAY, PUBLIC, ask, outcome
from tests.gate.rig import ERRING, PERMIT, cases, forbid, kinds, on_sqlite, rule

ASK = ask("all", "finance", "true")
EVERYTHING = "(principal, action, resource);"
TO_CAROL = 'resource == Yutha::Agent::"carol"'


@on_sqlite
def test_people_are_asked_only_when_nothing_else_refuses(office):
    only_pay = f"permit (principal, action {PAY}, resource);"
    table = [
        (BIG + only_pay, 5, "allow", None),
        (BIG + only_pay, 50, "pending", None),
        (BIG, 50, "no_permit", ()),
        (BIG + only_pay.replace(";", " when { context.args.amount < 20 };"), 50, "no_permit", ()),
        (BIG + forbid("huge", "context.args.amount > 20", PAY) + PERMIT, 50, "forbid_rule_matched", ("huge",)),
        (BIG + forbid("errs", ERRING, PAY) + PERMIT, 50, "evaluation_error", ("errs",)),
        (ask("errs", "finance", ERRING, PAY) + PERMIT, 50, "evaluation_error", ("errs",)),
    ]
    for step, (policy, amount, expected, rule_ids) in enumerate(table):
        office.govern(policy, rules="")
        verdict = office.rig.claim("pay", {"amount": amount, "memo": ""}, step=f"pay {step}").verdict

        assert (outcome(verdict), verdict.denial and verdict.denial.rule_ids) == (expected, rule_ids), policy
    assert len(office.waiting()) == 1


@on_sqlite
def test_a_broadcast_asks_every_role_that_any_recipient_needs_unless_one_is_refused(office):
    staff = Recipient.for_role("staff")
    office.govern(PUBLIC + forbid("not-carol", TO_CAROL) + PERMIT, rules="")
    assert office.announce(staff, step="forbidden").denial.rule_ids == ("not-carol",)

    office.govern(PUBLIC + PERMIT.replace(";", f" unless {{ {TO_CAROL} }};"), rules="")
    assert outcome(office.announce(staff, step="not permitted")) == "no_permit"

    office.govern(ask("bob", "finance", f"!({TO_CAROL})") + ask("carol", "legal", TO_CAROL) + PERMIT, rules="")
    approval = office.swarm.approval(office.announce(staff).id)
    assert (approval.needs, approval.rule_ids) == ({"finance": 1, "legal": 1}, ("bob", "carol"))
    assert approval.recipients == ("bob", "carol")


@on_sqlite
def test_what_cannot_wait_is_refused_under_a_rule_for_every_action(office):
    capability = office.rig.issue(delegable=True)
    office.govern(f'@id("all") @approval("finance") forbid {EVERYTHING}{PERMIT}', rules="")

    denial = office.rig.narrow(capability).denial

    assert (denial.deny_reason, denial.rule_ids) == ("approval_cannot_wait", ("all",))
    call, content = office.rig.call_request()
    tool = {name: getattr(call, name) for name in ("tool", "parameters_digest", "arguments_digest")}
    offer = office.rig.core.actor("alice").submit(ToolOffer, None, content, **tool)
    assert (outcome(offer), kinds(offer)) == ("approval_cannot_wait", ["tool.withhold"])
    assert office.waiting() == []


def check(policy, engine=""):
    return check_constitution(Source("rules.cedar", policy), Source("engine.yaml", engine), {}, Settings())


@cases(
    ("policy", "message"),
    {
        "on a permit": (f'@id("a")\n@approval("finance") permit {EVERYTHING}', ":2: @approval is on a permit"),
        "without an id": (f'@approval("finance") forbid {EVERYTHING}', ":1: a rule with @approval needs an @id"),
        "without a role": (f'@id("a") @approval forbid {EVERYTHING}', "names no role"),
        "with an empty role": (ask("a", "", "true"), "names no role"),
        "with a list of roles": (ask("a", "finance, legal", "true"), "names one role"),
        "twice": (f'@approval("legal") {ASK}', "duplicate"),
        "on capabilities": (ask("a", "finance", "true", '== Yutha::Action::"IssueCapability"'), "cannot wait"),
        **{
            name: (f'@id("a")\n@{name}("finance") permit {EVERYTHING}', f":2: @{name} means nothing")
            for name in ("aproval", "Approval", "approve", "approvals", "require_approval", "needsApproval")
        },
    },
)
def test_a_misused_annotation_is_refused(policy, message):
    with pytest.raises(Invalid, match=message):
        check(policy)


def test_other_annotations_stay_free():
    assert check(f'@id("a") @approved_by("legal") @advice("No.") forbid {EVERYTHING}').rule_ids == ("a",)


@cases(
    ("engine", "message"),
    {
        "misspelt role": ("approvals:\n  finanse: {quorum: 2}", r":2: no @approval .*Did you mean 'finance'"),
        "misspelt key": ("approvals:\n  finance:\n    quorom: 2", r":3: there is no key .*Did you mean 'quorum'"),
        "no quorum": ("approvals:\n  finance: {quorum: 0}", ":2: quorum"),
        "no time": ("approvals:\n  finance: {expires_after: 0s}", ":2: nobody can answer"),
        "no unit": ("approvals:\n  finance: {expires_after: 7}", "not a duration"),
        "waiting as an offence": (f"enforcement_rules:\n{rule(trigger='', kind='approval.request')}", "no offence"),
        "an asking rule as an offence": (f"enforcement_rules:\n{rule(trigger='forbid_rule_id: all')}", "@approval"),
    },
)
def test_a_bad_engine_file_is_refused(engine, message):
    with pytest.raises(Invalid, match=f"(?s){message}"):
        check(ASK, engine)


ROLES = st.sampled_from("abc")


@settings(max_examples=60, deadline=None)
@given(st.dictionaries(ROLES, st.integers(1, 2), min_size=1), st.lists(st.lists(ROLES, unique=True), max_size=5))
def test_as_many_seats_are_filled_as_by_trying_every_way(quorums, roles):
    ways = product(*([None, *held] for held in roles))
    best = max(sum(min(way.count(role), quorum) for role, quorum in quorums.items()) for way in ways)

    seats = seated(quorums, dict(enumerate(roles)))

    assert len(seats) == best
    assert all(role in roles[person] for person, role in seats.items())
    assert all(list(seats.values()).count(role) <= quorum for role, quorum in quorums.items())
