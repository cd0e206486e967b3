"""Use counts and totals on capabilities."""

from decimal import Decimal

import pytest

from pinfold import ActionDescriptor, CapabilityDenied, Invalid
from tests.budgets.support import buy, pay, paying
from tests.gate.rig import CALLING, cases, forbid, on_sqlite, reason

SPENT = "capability_spent"


def left(rig, capability):
    info = rig.swarm.capability(capability)
    return info.status, info.uses_left, info.total_left


def test_all_that_is_delegated_shares_the_count_and_the_total(rig):
    root = rig.issue("alice", CALLING, uses=4, total={"amount": 100}, delegable=True)
    bobs = rig.narrow(root, to="bob", scope=CALLING, uses=1).id
    carols = rig.narrow(root, to="carol", scope=CALLING).id
    assert paying(rig, 60, agent="bob", capability=bobs).receipts[-1].evidence["charged_capabilities"] == [bobs, root]
    assert pay(rig, 1, agent="bob", capability=bobs) == SPENT
    assert left(rig, carols) == ("active", 3, {"amount": 40})
    assert [pay(rig, n, agent="carol", capability=carols) for n in (41, -50, 41, 40)] == [SPENT, "allow"] * 2
    rig.reopen()
    assert [pay(rig, n, capability=root) for n in (1, 0, 0)] == [SPENT, "allow", SPENT]
    assert left(rig, carols) == ("spent", 0, {"amount": 0})


@on_sqlite
@cases("wider", {"uses": {"uses": 3}, "total": {"total": {"amount": "10.01"}}})
def test_delegation_cannot_raise_them(rig, wider):
    root = rig.issue("alice", CALLING, uses=2, total={"amount": 10}, delegable=True)
    silent = rig.narrow(root, scope=CALLING, delegable=True).id
    assert reason(rig.narrow(silent, to="bob", scope=CALLING, **wider)) == "out_of_scope"


@on_sqlite
def test_a_total_reaches_into_objects_and_payloads_and_needs_its_number(rig):
    calls, sends = rig.issue("alice", CALLING, total={"basket.price": 0.3}), rig.issue(total={"n": 1})
    prices = (None, "many", 0.1, 0.2, "1e-9")
    assert [buy(rig, each, capability=calls) for each in prices] == [*["out_of_scope"] * 2, "allow", "allow", SPENT]
    sent = [reason(rig.send(payload=each, capability=sends)) for each in ("one", {"n": 1}, {"n": 1})]
    assert sent == ["out_of_scope", "allow", SPENT]


@on_sqlite
@pytest.mark.asyncio
async def test_a_check_a_refusal_and_a_repeat_use_up_nothing(rig):
    rig.budget(forbid("no-spam", 'context.tags.contains("spam")'))
    held, sending = rig.issue(uses=1), ActionDescriptor(action="envelope.send")
    await rig.swarm.agent("alice").check(held, sending)
    assert reason(rig.send(capability=held, tags=["spam"])) == "forbid_rule_matched"
    assert [reason(rig.send(capability=held, step=step)) for step in "aab"] == ["allow", "allow", SPENT]
    with pytest.raises(CapabilityDenied, match="uses are spent"):
        await rig.swarm.agent("alice").check(held, sending)


@on_sqlite
def test_applying_an_app_again_refills_only_a_grant_that_changed(rig):
    def apply(**options):
        app = rig.app()
        app.grant("alice", "paying", CALLING, **options)
        rig.swarm.apply(app)
        return [pay(rig, capability="paying") for _ in range(2)]

    assert apply(uses=1, total={"amount": 5.5}) == ["allow", SPENT]
    assert apply(uses=1, total={"amount": Decimal("5.50")}) == [SPENT, SPENT]
    assert apply(uses=2) == ["allow", "allow"]


@on_sqlite
def test_the_gate_goes_on_to_another_capability_when_one_is_spent(rig):
    rig.issue("alice", CALLING, uses=1), rig.issue("alice", CALLING, uses=1)
    assert [pay(rig, automatic=True) for _ in range(3)] == ["allow", "allow", SPENT]


@on_sqlite
def test_an_allowance_that_makes_no_sense_is_refused(rig):
    for options in ({"uses": 0}, {"uses": 1.5}, {"total": {"n": -1}}, {"total": {"n": "NaN"}}, {"total": 1000}):
        with pytest.raises(Invalid, match=next(iter(options))):
            rig.issue(**options)
