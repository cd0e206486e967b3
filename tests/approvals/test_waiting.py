"""What a pending request leaves behind, what an approval covers, and what is judged again."""

import json
from datetime import timedelta
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

import pinfold
from pinfold import Recipient
from pinfold.model.calls import Claim
from pinfold.store import streams, tables
from tests.approvals.support import ASKING, PAY, ask, outcome
from tests.facts.support import REFUND, Desk
from tests.gate.rig import CALLING, PERMIT, POLICY, forbid, kinds, on_sqlite, rule

ANY_DENIAL = rule(trigger="", quarantine="escalate_after: 0s")
ONE_PAYMENT = "budgets:\n  payments: {count: calls, tools: [pay], per: swarm, limit: 1}"


def test_a_request_waits_without_a_trace_and_runs_once_approved(office):
    rig = office.rig
    first = office.pay()
    before = rig.everything()

    assert (outcome(first), first.expires_in, kinds(first)) == ("pending", timedelta(days=14), ["approval.request"])
    assert [office.pay().id for _ in range(2)] == [first.id] * 2
    assert rig.everything() == before
    assert before["calls"] == []
    assert {answer.verdict.outcome for answer in before["answers"]} == {"allow"}
    (event,) = rig.read(lambda tx: streams.read(tx, office.run, 0, 10))
    assert (event.kind, event.tool, event.data["for"], event.data["approval"]) == ("wait", "pay", "approval", first.id)

    office.dana.approve(first.id)
    (call,) = office.pay().receipts

    assert rig.wakeups("reply") == [office.run]
    assert (call.kind, call.evidence["approval"], call.evidence["approved_by"]) == ("tool.call", first.id, ["dana"])
    assert rig.receipts("approval.grant")[0].id in rig.receipts("tool.call")[0].causes
    assert office.swarm.approval(first.id).state == "used"
    assert outcome(office.pay(step="the same again")) == "pending"


@on_sqlite
def test_waiting_charges_nothing_and_a_spent_budget_asks_nobody(office):
    office.govern(engine=ONE_PAYMENT)
    office.rig.issue(scope=CALLING, rate="1/1h")
    waiting = [office.pay(step=step, automatic=True) for step in "ab"]
    assert list(map(outcome, waiting)) == ["pending", "pending"]
    for verdict in waiting:
        office.dana.approve(verdict.id)

    paid = office.pay(step="a", automatic=True)
    assert outcome(paid) == "allow"
    office.rig.report(Claim(verdict=paid))
    office.rig.wait("2h")
    assert outcome(office.pay(step="b", automatic=True)) == "budget_exceeded"
    assert outcome(office.pay(step="c", automatic=True)) == "budget_exceeded"
    assert len(office.rig.receipts("approval.request")) == 2


@on_sqlite
def test_no_wait_or_end_of_one_counts_towards_a_chain(office):
    office.govern(rules=ANY_DENIAL)
    office.dana.reject(office.pay(step="rejected").id, "Ask for the invoice.")
    office.pay(step="expired")
    office.rig.wait("14d")

    rejected, expired, inside = office.pay(step="rejected"), office.pay(step="expired"), office.pay(cannot_wait=True)

    assert (outcome(rejected), rejected.denial.rule_ids) == ("approval_rejected", ("big",))
    assert rejected.denial.message.endswith("Their reason: Ask for the invoice.")
    assert (outcome(expired), kinds(expired)) == ("approval_expired", ["approval.expire", "constitution.evaluate.deny"])
    assert outcome(inside) == "approval_cannot_wait"
    assert "put the approval on the tool" in inside.denial.message
    assert office.rig.receipts("enforcement.detect") == []
    assert office.pay(step="rejected") == rejected
    written = json.dumps([receipt.to_json() for receipt in office.rig.receipts()])
    assert "invoice" not in written
    assert "ann@example.com" not in written


@on_sqlite
def test_other_arguments_under_the_same_request_never_ride_on_an_approval(office):
    small = office.dana.approve(office.pay(50).id)

    large = office.pay(5000)

    assert (outcome(large), office.waiting()) == ("pending", [large.id])
    assert office.swarm.approval(small.id).state == "withdrawn"
    office.dana.approve(large.id)
    assert outcome(office.pay(5000, resumable=True)) == "allow"
    assert outcome(office.pay(9000, resumable=True)) == "outcome_unknown"


@on_sqlite
def test_an_approval_covers_the_whole_envelope_and_its_recipients(office):
    staff = Recipient.for_role("staff")
    changes = [{"payload": {"n": True}}, {"to": "bob"}, {"tags": ["public", "x"]}, {"performative": "commit"}]
    for change in [*changes, {"lifetime": "1h"}, {"payload_schema_id": "v2"}, {"purpose": "question"}]:
        approved = {"to": staff, "payload": {"n": 1}, "step": str(change)}
        office.dana.approve(office.announce(**approved).id)
        assert outcome(office.announce(**approved | change)) == "pending", change

    office.dana.approve(office.announce(staff, lifetime="1h").id)
    office.swarm.add_agent("dave", roles=["staff"])
    again = office.swarm.approval(office.announce(staff, lifetime="1h").id)
    assert again.recipients == ("bob", "carol", "dave")
    office.rig.assert_nothing_happened()

    office.dana.approve(again)
    office.rig.wait("2h")
    assert office.announce(staff, lifetime="1h") == office.announce(staff, lifetime="1h")
    assert office.rig.mail("dave") == ["news"]


@on_sqlite
def test_labels_and_derived_tags_are_shown_and_may_change_while_it_waits(office):
    tags = "tags: {late: {after: 2030-01-01T00:00:00Z}, later: {after: 2030-01-08T00:00:00Z}}"
    office.govern(engine=f"{tags}\nlabels: {{web: {{tools: [look]}}, paid: {{tools: [pay]}}}}")
    office.rig.claim("look", run=office.run)
    approval = office.dana.approve(office.announce().id)
    office.pay(5)
    office.rig.wait("1d")

    assert (approval.labels, approval.derived_tags, approval.details["tags"]) == (("web",), ("late",), ["public"])
    assert outcome(office.announce()) == "allow"


@on_sqlite
def test_an_approved_request_is_judged_again(office):
    capability = office.rig.issue(scope=CALLING)
    for step in ("tightened", "revoked", "quarantined"):
        office.dana.approve(office.pay(step=step, automatic=True).id)

    office.govern(forbid("frozen", "true", PAY) + ASKING)
    assert outcome(office.pay(step="tightened", automatic=True)) == "forbid_rule_matched"
    office.govern()
    assert outcome(office.pay(step="tightened", automatic=True)) == "forbid_rule_matched"
    office.swarm.revoke_capability(capability)
    assert outcome(office.pay(step="revoked", capability=capability)) == "capability_revoked"
    office.rig.quarantine()
    assert outcome(office.pay(step="quarantined", automatic=True)) == "subject_quarantined"
    assert office.rig.read(tables.calls.all) == []


@on_sqlite
async def test_facts_are_asked_again(bare):
    disputed = set()

    def is_disputed(order: str) -> bool:
        return order in disputed

    policy = ask("all", "finance", "true", REFUND) + forbid("disputed", "context.facts.is_disputed", REFUND) + PERMIT
    desk = Desk(bare, is_disputed, policy=policy)
    bare.swarm.add_person("dana", ["finance"])
    with pytest.raises(pinfold.ApprovalPending) as pending:
        await desk.call(step="refund", order="A1")
    bare.swarm.person("dana").approve(pending.value.approval)
    disputed.add("A1")

    assert await desk.call(step="refund", order="A1") == "forbid_rule_matched"


def test_an_approval_reopens_when_its_approvers_are_no_longer_enough(office):
    approval = office.dana.approve(office.pay().id).id

    office.govern(engine="approvals: {finance: {quorum: 2}}")
    assert (office.pay().id, office.swarm.approval(approval).missing) == (approval, {"finance": 1})
    office.erin.approve(approval)

    office.swarm.add_person("erin", ["sales"])
    assert (office.pay().id, office.waiting()) == (approval, [approval])
    office.enrol("fay", "finance").approve(approval)

    office.swarm.revoke_person("dana")
    dana = office.enrol("dana", "finance")
    assert outcome(office.pay()) == "pending", "what her old key signed no longer counts"
    dana.approve(approval)
    assert office.pay().receipts[0].evidence["approved_by"] == ["dana", "fay"]


@on_sqlite
def test_a_rejection_outlasts_its_rule_and_a_wait_does_not(office):
    office.dana.reject(office.pay(step="rejected").id)
    office.pay(step="unanswered")
    office.govern(POLICY)

    assert outcome(office.pay(step="rejected")) == "approval_rejected"
    assert outcome(office.pay(step="unanswered")) == "allow"
    assert office.waiting() == []


@on_sqlite
def test_an_approval_lapses_at_the_earliest_expiry_of_its_roles_even_if_granted(office):
    terms = "approvals: {finance: {expires_after: 30d}, approver: {expires_after: 1h}}"
    office.govern(engine=terms)
    approval = office.pay(needs_approval=True).id
    office.dana.approve(approval)
    assert office.enrol("al", "approver").approve(approval).state == "granted"

    office.rig.wait("1h")

    assert office.swarm.approval(approval).state == "expired"
    assert outcome(office.pay(needs_approval=True)) == "approval_expired"


@on_sqlite
def test_a_frameworks_flag_asks_the_default_role_unless_a_rule_refuses(office):
    approval = office.swarm.approval(office.pay(5, needs_approval=True).id)

    assert (approval.needs, approval.rule_ids) == ({"approver": 1}, ())
    assert office.pay(5).id == approval.id, "dropping the flag does not end the wait"
    office.govern(forbid("frozen", "true", PAY) + ASKING)
    assert outcome(office.pay(5, step="other", needs_approval=True)) == "forbid_rule_matched"


@on_sqlite
async def test_a_default_that_varies_keeps_the_value_that_was_approved(bare):
    class Parcel(BaseModel):
        weight: int
        reference: str = Field(default_factory=lambda: uuid4().hex)

    shipped = []

    def ship(parcels: list[Parcel]) -> None:
        shipped.extend(parcel.model_dump() for parcel in parcels)

    desk = Desk(bare, policy=ask("all", "post", "true", '== Yutha::Action::"tool:ship"') + PERMIT, tools=[ship])
    bare.swarm.add_person("dana", ["post"])
    for weight in (1, 2):
        with pytest.raises(pinfold.ApprovalPending) as pending:
            await desk.call("ship", "step", parcels=[{"weight": weight}])
        approval = bare.swarm.person("dana").approve(pending.value.approval)

    assert await desk.call("ship", "step", parcels=[{"weight": 2}]) == "allow"
    assert shipped == approval.content["parcels"]


@on_sqlite
def test_a_request_that_changed_escapes_neither_its_rejection_nor_its_expiry(office):
    staff = Recipient.for_role("staff")
    office.dana.reject(office.announce(staff).id)
    office.pay(50)
    office.swarm.add_agent("dave", roles=["staff"])
    office.govern(POLICY)

    assert outcome(office.announce(staff)) == "approval_rejected"
    office.rig.wait("14d")
    assert outcome(office.pay(60)) == "approval_expired"
    office.rig.assert_nothing_happened()


@on_sqlite
def test_a_rejection_stays_on_show_when_something_else_refuses_first(office):
    rejected = office.dana.reject(office.pay().id)
    office.rig.quarantine()

    assert outcome(office.pay()) == "subject_quarantined"
    assert office.swarm.approval(rejected.id).state == "rejected"


@on_sqlite
def test_an_approver_who_has_the_role_back_can_end_the_wait(office):
    approval = office.dana.approve(office.pay().id)
    office.swarm.add_person("dana", ["sales"])
    assert outcome(office.pay()) == "pending"
    office.swarm.add_person("dana", ["finance"])

    assert office.dana.approve(approval).state == "granted"
    assert (office.rig.wakeups("reply"), outcome(office.pay())) == ([office.run] * 2, "allow")


@on_sqlite
def test_a_rule_that_came_during_the_wait_refuses_without_blame(office):
    office.dana.approve(office.pay().id)
    office.govern(forbid("frozen", "true", PAY) + ASKING, rules=ANY_DENIAL)

    assert kinds(office.pay()) == ["constitution.evaluate.deny"]
    assert "enforcement.detect" in kinds(office.pay(step="chosen under the new rule"))
