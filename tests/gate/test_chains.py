"""Enforcement chains, stage by stage."""

from datetime import timedelta

import pytest

from pinfold import CapabilityDenied, Invalid, Recipient
from tests.gate.rig import PERMIT, POLICY, cases, forbid, kinds, reason, rule

COACH = 'cooldown: 1m, guidance_template: "Stop it, {agent}: {rule}."'
COMPLYING = "escalate_after: 0s, compliance_check: {no_more_of: no-leaks, for: 5m}"


def after(rig, chain, span):
    """The receipts of the step that is due after `span`, and not a microsecond sooner."""
    rig.wait(span)
    rig.now -= timedelta(microseconds=1)
    early = rig.gate.advance(chain)
    assert (early.receipts, early.due_in) == ((), timedelta(microseconds=1))
    rig.wait("1us")
    return kinds(rig.gate.advance(chain))


@pytest.fixture
def awaiting(rig):
    """Alice's chain, in quarantine, with an eviction in ten minutes that needs a countersignature."""
    rig.swarm.add_agent("sue", tier="supervisor")
    rig.govern(POLICY, rule(quarantine="escalate_after: 0s", evict="escalate_after: 10m"))
    chain = rig.offend()
    rig.gate.advance(chain)
    return chain


def test_a_chain_takes_each_stage_once_and_when_it_is_due(rig):
    evict = "escalate_after: 30d, require_countersign: false"
    rig.govern(POLICY, rule(count=2, coach=COACH, quarantine="escalate_after: 2h", evict=evict))
    run, capability = rig.start().id, rig.issue()
    assert rig.offend(capability=capability) is None
    chain = rig.offend(capability=capability)
    assert (rig.wakeups("chain"), rig.reputation(), rig.gate.advice("alice")) == ([chain], "0.95", [])

    assert after(rig, chain, "1m") == ["enforcement.coach"]
    assert rig.mail("alice") == rig.gate.advice("alice") == ["Stop it, alice: leaks."]
    assert rig.send(capability=capability).allowed

    assert after(rig, chain, "2h") == ["enforcement.quarantine"]
    assert (rig.standing(), rig.reputation()) == ("quarantined", "0.70")
    assert rig.swarm.capability(capability).status == "active"
    with pytest.raises(CapabilityDenied, match="subject_quarantined"):
        rig.gate.advice("alice")

    assert after(rig, chain, "30d") == ["enforcement.evict"]
    assert (rig.standing(), rig.reputation()) == ("evicted", "0.00")
    assert (rig.swarm.capability(capability).status, rig.wakeups("cancel")) == ("revoked", [run])
    ended = rig.gate.advance(chain)
    assert (ended.open, ended.receipts) == (False, ())

    stages = [receipt for receipt in rig.receipts() if receipt.kind.startswith("enforcement.")]
    assert stages[0].causes == tuple(receipt.id for receipt in rig.receipts("constitution.evaluate.deny"))
    assert [receipt.causes for receipt in stages[1:]] == [(receipt.id,) for receipt in stages[:-1]]


def test_a_delay_counts_from_the_previous_stages_receipt(rig):
    rig.govern(POLICY, rule(coach=COACH, quarantine="escalate_after: 1m"))
    chain = rig.offend()
    rig.wait("1d")
    assert kinds(rig.gate.advance(chain)) == ["enforcement.coach"]
    assert after(rig, chain, "1m") == ["enforcement.quarantine"]
    resting = rig.gate.advance(chain)
    assert (resting.open, resting.due_in) == (True, None)


def test_offences_count_for_one_agent_and_rule_within_the_window(rig):
    rig.govern(POLICY, rule(count=2))
    assert [rig.offend(), rig.offend("bob"), rig.offend(tag="spam")] == [None] * 3
    rig.wait("60s1us")
    assert rig.offend() is None
    rig.wait("60s")
    assert rig.offend() is not None


def test_further_offences_join_the_open_chain_and_a_release_resets_the_count(rig):
    rig.govern(POLICY, rule(count=2, coach=COACH))
    assert [bool(rig.offend()) for _ in range(5)] == [False, True, False, False, False]
    rig.swarm.release("alice")
    assert rig.reputation() == "0.95"
    assert [bool(rig.offend()) for _ in range(2)] == [False, True]


def test_a_blameless_denial_counts_only_for_a_trigger_that_names_it(rig):
    rig.govern(POLICY, rule("any", "") + rule("lost", "deny_reason: no_recipient"))
    rig.send(to="nobody")
    assert [chain.rule for chain in rig.swarm.agent_info("alice").chains] == ["lost"]


def test_a_trigger_can_watch_allowed_requests_and_other_chains(rig):
    rig.govern(POLICY, rule("mail", "", kind="envelope.deliver") + rule("caught", "", kind="enforcement.detect"))
    assert rig.send("carol", Recipient.for_swarm()).allowed
    chains = {agent.name: [chain.rule for chain in agent.chains] for agent in rig.swarm.agents()}
    assert chains == {"alice": ["caught", "mail"], "bob": ["caught", "mail"], "carol": []}


def test_a_new_constitution_leaves_an_open_chain_as_it_was(rig):
    chain = rig.offend()
    rig.govern(PERMIT)
    assert kinds(rig.gate.advance(chain)) == ["enforcement.quarantine"]


def test_a_release_lifts_the_quarantine_and_ends_the_chain(rig, awaiting):
    rig.swarm.release("alice")
    assert (rig.standing(), rig.reputation(), reason(rig.send())) == ("active", "0.85", "allow")
    rig.wait("9d")
    assert rig.gate.advance(awaiting).receipts == ()
    assert [receipt.evidence["why"] for receipt in rig.receipts("enforcement.reverse")] == ["release"]
    with pytest.raises(Invalid, match="no open enforcement chain"):
        rig.swarm.release("alice")
    with pytest.raises(Invalid, match="no eviction of alice"):
        rig.countersign(awaiting, "sue")


def test_a_quarantine_expires_and_wins_a_tie_with_eviction(rig):
    evict = "escalate_after: 1h, require_countersign: false"
    rig.govern(POLICY, rule(quarantine="escalate_after: 0s, expires_after: 1h", evict=evict))
    chain = rig.offend()
    rig.gate.advance(chain)
    assert after(rig, chain, "1h") == ["enforcement.reverse"]
    assert (rig.standing(), rig.reputation(), rig.receipts()[-1].evidence["why"]) == ("active", "0.85", "expiry")


def test_a_chain_that_only_coaches_ends_by_itself(rig):
    rig.govern(POLICY, rule(coach=COACH))
    chain = rig.offend()
    after(rig, chain, "1m")
    assert after(rig, chain, "60s") == ["enforcement.reverse"]
    assert rig.gate.advice("alice") == []
    assert rig.offend() not in (None, chain)


@cases(
    ("tag", "remaining"), {"a relapse": ("leak", "5m"), "another offence": ("spam", "1m"), "no offence": ("ok", "1m")}
)
def test_compliance_ends_a_quarantine_after_a_quiet_spell(rig, tag, remaining):
    rig.govern(POLICY, rule(quarantine=COMPLYING))
    chain = rig.offend()
    rig.gate.advance(chain)
    rig.wait("4m")
    assert kinds(rig.send(tags=[tag])) == ["capability.check.deny"]
    assert after(rig, chain, remaining) == ["enforcement.reverse"]
    assert (rig.standing(), rig.receipts()[-1].evidence["why"]) == ("active", "compliance")


def test_compliance_is_judged_with_the_capability_that_the_agent_presents(rig):
    rig.govern(forbid("no-leaks", 'context.capability_id == ""') + PERMIT, rule(quarantine=COMPLYING))
    chain = rig.offend()
    rig.gate.advance(chain)
    capability = rig.issue()
    rig.wait("4m")
    for verdict in (rig.send(capability=capability), rig.send(automatic=True)):
        assert kinds(verdict) == ["capability.check.deny"]
    assert after(rig, chain, "1m") == ["enforcement.reverse"]


def test_an_early_countersignature_does_not_hasten_the_eviction(rig, awaiting):
    signed = rig.countersign(awaiting, "sue")
    assert kinds(signed) == ["enforcement.countersign"]
    assert after(rig, awaiting, "10m") == ["enforcement.evict"]
    assert signed.receipts[0].id in rig.receipts("enforcement.evict")[0].causes


async def test_an_eviction_that_is_due_waits_for_its_countersignature(rig, awaiting):
    rig.wait("1h9m59s")
    assert (rig.gate.advance(awaiting).receipts, rig.standing()) == ((), "quarantined")
    assert await rig.swarm.agent("sue").countersign("alice") == awaiting
    assert rig.standing() == "evicted"


def test_without_a_countersignature_in_an_hour_there_is_no_eviction(rig, awaiting):
    assert after(rig, awaiting, "1h10m") == ["enforcement.evict_timeout"]
    with pytest.raises(Invalid, match="no eviction of alice"):
        rig.countersign(awaiting, "sue")
    rig.wait("99d")
    assert (rig.gate.advance(awaiting).receipts, rig.standing()) == ((), "quarantined")
    rig.swarm.release("alice")
    assert rig.standing() == "active"


def test_a_countersignature_is_too_late_even_if_no_worker_has_noticed(rig, awaiting):
    rig.wait("1h10m")
    with pytest.raises(Invalid, match="no eviction of alice"):
        rig.countersign(awaiting, "sue")


def test_only_another_supervisor_in_good_standing_countersigns(rig, awaiting):
    assert reason(rig.countersign(awaiting, "bob")) == "not_supervisor"
    sues = rig.offend("sue")
    assert reason(rig.countersign(sues, "sue", offender="sue")) == "not_supervisor"
    with pytest.raises(Invalid, match="no eviction of alice"):
        rig.countersign(sues, "sue", offender="alice")
    rig.gate.advance(sues)
    assert reason(rig.countersign(awaiting, "sue")) == "subject_quarantined"
    assert rig.receipts("enforcement.countersign") == []


def test_ending_one_chain_lifts_no_other_chains_quarantine(rig):
    at_once = {"quarantine": "escalate_after: 0s"}
    rig.govern(POLICY, rule(**at_once) + rule("spam", "forbid_rule_id: no-spam", **at_once))
    for chain in [rig.offend(), rig.offend(tag="spam")]:
        rig.gate.advance(chain)
    assert rig.reputation() == "0.40"
    rig.swarm.release("alice", "leaks")
    assert (reason(rig.send()), rig.reputation()) == ("subject_quarantined", "0.55")
    rig.swarm.release("alice", "spam")
    assert (reason(rig.send()), rig.reputation()) == ("allow", "0.70")


def test_an_eviction_ends_the_agents_other_chains(rig):
    leaks, spam = rig.offend(), rig.offend(tag="spam")
    rig.gate.advance(leaks)
    rig.gate.advance(spam)
    assert not rig.gate.advance(leaks).open
    with pytest.raises(Invalid, match="readmit it instead"):
        rig.swarm.release("alice")
    rig.swarm.readmit("alice")
    assert (reason(rig.send()), rig.reputation()) == ("allow", "1.00")


def test_the_constitution_sees_reputation_fall(rig):
    rig.govern(forbid("doubtful", 'principal.reputation.lessThan(decimal("1.0"))') + POLICY, rule())
    assert rig.send().allowed
    rig.offend()
    assert rig.send().denial.rule_ids == ("doubtful",)


def test_advice_that_a_store_could_not_hold_is_refused_at_activation(rig):
    with pytest.raises(Invalid, match=r"engine\.yaml:2: .*NUL"):
        rig.govern(POLICY, rule(coach=r'cooldown: 0s, guidance_template: "a\0b"'))


def test_a_delegate_is_not_blamed_for_its_delegators_end(rig):
    delegated = rig.narrow(rig.issue(delegable=True), to="bob").id
    rig.govern(rules=rule(trigger="", kind="capability.check.deny", quarantine="escalate_after: 0s"))
    rig.swarm.revoke_agent("alice")

    assert reason(rig.send("bob", "carol", capability=delegated)) == "subject_revoked"
    assert rig.swarm.agent_info("bob").chains == ()
