"""Chains that are kept to one agent acting for one end user."""

from functools import partial

import pytest

from pinfold import CapabilityDenied, Invalid, Recipient, Scope
from pinfold.store import cases as case_store
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from tests.gate.rig import EVICT_AT_ONCE, PER_END_USER, POLICY, cases, on_sqlite, reason, rule

per_user = partial(rule, by="on_behalf_of")
COACHED = per_user(coach="cooldown: 0s, guidance_template: Mind it", quarantine="escalate_after: 1m")


@pytest.fixture
def ann(rig):
    rig.govern(POLICY, PER_END_USER)
    return rig.run_for("ann")


@pytest.fixture
def ben(rig):
    return rig.run_for("ben")


def model_call(rig, run, agent="alice"):
    try:
        return rig.gate.advice(agent, run)
    except CapabilityDenied as denied:
        return denied.deny_reason


def own_state(rig):
    return rig.swarm.agent_info("alice").model_dump(exclude={"cases"}), rig.swarm.capabilities()


@cases(("stop", "why"), {"quarantine": ("quarantine", "subject_quarantined"), "evict": ("evict", "subject_evicted")})
def test_a_stop_holds_for_that_pair_and_no_other_until_it_is_released(rig, ann, ben, stop, why):
    rig.issue(scope=Scope.for_action("own.action"))
    before, bobs = own_state(rig), rig.run_for("ann", "bob")
    for run in (ann, ben):
        assert rig.claim("look", run=run, step=run).verdict.allowed

    def answers(user, run):
        return {
            reason(rig.send(run=run)),
            reason(rig.claim(run=run).verdict),
            reason(rig.claim("look", run=run, step=run).verdict),
            reason(rig.start(on_behalf_of=user)),
            model_call(rig, run) or "allow",
        }

    getattr(rig, stop)(run=ann)
    assert (answers("ann", ann), answers("ben", ben)) == ({why}, {"allow"})
    assert (reason(rig.send()), reason(rig.send("bob", "carol", run=bobs))) == ("allow", "allow")
    assert reason(rig.send("bob", "alice", run=bobs, purpose="handoff")) == "no_recipient"
    assert rig.send("bob", "alice", run=rig.run_for("ben", "bob"), purpose="handoff").allowed
    assert own_state(rig) == before
    assert (rig.standing(on_behalf_of="ann"), rig.standing(on_behalf_of="ben")) == (why[len("subject_") :], "active")
    for other in (None, "ben"):
        with pytest.raises(Invalid, match="no open enforcement chain"):
            rig.swarm.release("alice", on_behalf_of=other)

    rig.swarm.release("alice", on_behalf_of="ann")
    assert answers("ann", ann) == {"allow"}
    assert (own_state(rig), rig.swarm.cases("alice"), rig.swarm.agent_info("alice").cases) == (before, [], 0)


def test_each_pair_has_its_own_count_and_chain(rig, ann, ben):
    rig.govern(POLICY, per_user(count=2, quarantine="escalate_after: 0s"))
    bobs = rig.run_for("ann", "bob")
    offenders = [("alice", ann), ("alice", ben), ("bob", bobs), ("alice", None)]
    assert [rig.offend(agent, run=run) for agent, run in offenders] == [None] * 4
    assert rig.offend(run=rig.run_for("ann"))
    assert rig.offend(run=ann) is None
    assert all(rig.offend(agent, run=run) for agent, run in offenders[1:])
    assert [agent.cases for agent in rig.swarm.agents()] == [3, 1, 0]


def test_coaching_reaches_only_that_end_users_model_calls(rig):
    rig.govern(POLICY, COACHED)
    ann, ben = rig.run_for("ann", "carol"), rig.run_for("ben", "carol")
    assert rig.gate.advance(rig.offend("carol", run=ann)).stage == "coach"
    assert [model_call(rig, run, "carol") for run in (ann, ben, None)] == [["Mind it"], [], []]
    assert model_call(rig, rig.run_for("ann")) == []
    shown = [rig.swarm.agent_info("carol", on_behalf_of=user).chains for user in ("ann", "ben")]
    assert [[chain.advice for chain in chains] for chains in shown] == [["Mind it"], []]
    assert (rig.mail("carol"), rig.wakeups("delivery")) == ([], [])


def test_mail_for_a_quarantined_pair_waits_and_starts_its_run_after_the_release(rig, ann, ben):
    rig.quarantine("carol", run=rig.run_for("ann", "carol"))
    held, free = (rig.send(to="carol", run=run).id for run in (ann, ben))
    due = rig.read(lambda tx: [case_store.may_start_run(tx, each) for each in tables.deliveries.all(tx)])
    assert due == [False, True]
    assert reason(rig.start("carol", held, on_behalf_of="ben")) == "subject_quarantined"

    rig.swarm.release("carol", on_behalf_of="ann")
    assert rig.wakeups("delivery") == [held, free, held]
    assert rig.start("carol", held).allowed


def test_an_eviction_ends_only_that_pairs_runs_mail_and_chains(rig, ann, ben):
    rig.govern(POLICY, PER_END_USER + per_user("slow", "forbid_rule_id: no-spam", quarantine="escalate_after: 1h"))
    own, bens = rig.run_for("ann", "carol"), rig.run_for("ben", "carol")
    rig.send(to="carol", run=ann, purpose="handoff")
    rig.run_for("ann", "bob")
    _, kept = (rig.send(to="carol", run=run).id for run in (ann, ben))
    rig.offend("carol", run=bens)
    rig.evict("carol", run=own)

    assert sorted(rig.wakeups("cancel")) == sorted([ann, own])
    assert [each.envelope_id for each in rig.read(partial(tables.waiting_deliveries.all, now=rig.now))] == [kept]
    assert {c.on_behalf_of: (c.standing, len(c.chains)) for c in rig.swarm.cases("carol")} == {
        "ann": ("evicted", 0),
        "ben": ("active", 1),
    }
    assert reason(rig.send(to="carol", run=ann)) == "no_recipient"
    assert [r.agent for r in rig.send(to=Recipient.for_swarm(), run=ann).receipts[2:]] == ["bob"]
    with pytest.raises(Invalid, match="no open enforcement chain for slow"):
        rig.swarm.release("carol", "slow", on_behalf_of="ann")


def test_a_new_passport_frees_no_end_user(rig, ann, ben):
    rig.evict(run=ann)
    rig.quarantine(run=ben)
    rig.swarm.revoke_agent("alice")
    rig.swarm.readmit("alice")
    starts = [reason(rig.start(on_behalf_of=user)) for user in ("ann", "ben", "cat")]
    assert starts == ["subject_evicted", "subject_quarantined", "allow"]


@cases(("stop", "why"), {"quarantine": ("quarantine", "subject_quarantined"), "evict": ("evict", "subject_evicted")})
def test_offences_without_an_end_user_stop_only_work_without_one(rig, ann, stop, why):
    nobodys = rig.run_for(None)
    getattr(rig, stop)()
    assert {reason(rig.send()), reason(rig.send(run=nobodys)), reason(rig.start()), model_call(rig, nobodys)} == {why}
    assert (reason(rig.send(run=ann)), rig.standing(), rig.reputation()) == ("allow", "active", "1.00")
    assert rig.wakeups("cancel") == ([nobodys] if stop == "evict" else [])
    assert [(case.acting_for, case.on_behalf_of) for case in rig.swarm.cases("alice")] == [("nobody", None)]
    rig.swarm.release("alice")
    assert rig.send().allowed


@pytest.mark.parametrize("name", ["anyone", "nobody"])
def test_an_end_user_may_be_called_anything(rig, ann, name):
    rig.quarantine(run=rig.run_for(name))
    assert (rig.send().allowed, rig.send(run=ann).allowed, rig.standing()) == (True, True, "active")


def test_what_a_quarantined_pair_delegated_is_of_no_use_for_that_end_user(rig, ann):
    root = rig.issue(delegable=True)
    delegated = rig.narrow(root, to="bob").id
    rig.quarantine(run=ann, capability=root)
    sends = [rig.send("bob", "carol", run=rig.run_for(user, "bob"), capability=delegated) for user in ("ann", "ben")]
    assert list(map(reason, sends)) == ["subject_quarantined", "allow"]


def test_the_agents_own_quarantine_and_an_end_users_are_lifted_apart(rig, ann, ben):
    rig.govern(
        POLICY,
        per_user(quarantine="escalate_after: 0s")
        + rule("spam", "forbid_rule_id: no-spam", quarantine="escalate_after: 0s"),
    )
    rig.quarantine(run=ann)
    rig.quarantine(tag="spam", run=ben)
    assert reason(rig.send(run=ben)) == "subject_quarantined"
    rig.swarm.release("alice")
    assert [reason(rig.send(run=run)) for run in (ann, ben)] == ["subject_quarantined", "allow"]


def test_nothing_that_follows_from_an_end_users_chain_counts_against_the_agent(rig, ann):
    evict = "escalate_after: 0s, require_countersign: false"
    retries = {"trigger": "deny_reason: subject_quarantined", "kind": "capability.check.deny", "evict": evict}
    stops = rule("stops", "deny_reason: null", kind="enforcement.quarantine", evict=evict)
    rig.govern(POLICY, PER_END_USER + stops + rule("all-retries", **retries) + per_user("retries", **retries))
    rig.quarantine(run=ann)
    rig.send(run=ann)
    assert rig.swarm.agent_info("alice").chains == ()
    assert [chain.rule for chain in rig.swarm.agent_info("alice", on_behalf_of="ann").chains] == ["leaks", "retries"]


def test_compliance_and_expiry_run_for_each_pair(rig, ann, ben):
    terms = "escalate_after: 0s, expires_after: 8m, compliance_check: {no_more_of: no-leaks, for: 5m}"
    rig.govern(POLICY, per_user(quarantine=terms))
    chains = [rig.offend(run=run) for run in (ann, ben)]

    def advanced():
        return [rig.gate.advance(chain).stage for chain in chains]

    assert advanced() == ["quarantine", "quarantine"]
    rig.wait("4m")
    rig.offend(run=ann)
    rig.wait("1m")
    assert advanced() == ["quarantine", "reverse"]
    rig.wait("3m")
    assert advanced() == ["reverse", "reverse"]
    assert [receipt.evidence["why"] for receipt in rig.receipts("enforcement.reverse")] == ["compliance", "expiry"]
    assert rig.send(run=ann).allowed


async def test_a_countersignature_evicts_one_pair(rig, ann, ben):
    rig.govern(POLICY, per_user(evict="escalate_after: 0s"))
    boss = rig.swarm.add_agent("boss", tier="supervisor")
    _, bens = rig.offend(run=ann), rig.offend(run=ben)
    with pytest.raises(Invalid, match="no eviction"):
        await boss.countersign("alice")
    assert await boss.countersign("alice", on_behalf_of="ben") == bens
    assert [rig.standing(on_behalf_of=user) for user in ("ann", "ben", None)] == ["active", "evicted", "active"]
    assert rig.swarm.receipt_counts(on_behalf_of="ben")["enforcement.countersign"] == 1


def test_an_end_users_chain_needs_a_workflow_only_while_it_is_late(rig, ann):
    rig.govern(POLICY, per_user(quarantine="escalate_after: 1m") + EVICT_AT_ONCE)
    own, anns = rig.offend("bob", "spam"), rig.offend(run=ann)

    def listed():
        return [chain.id for chain in rig.read(case_store.chains_that_need_workflows)]

    assert listed() == [own]
    rig.wait("1m")
    assert listed() == [own, anns]
    rig.gate.advance(anns)
    assert listed() == [own]


@on_sqlite
def test_no_work_grows_with_the_number_of_other_end_users(rig, ann, monkeypatch):
    """Counted in the instructions of SQLite's virtual machine."""
    steps, begin = [], Transaction.__init__

    def counting(self, connection, *rest):
        connection.set_progress_handler(lambda: steps.append(1), 1)
        begin(self, connection, *rest)

    def cost(user):
        rig.core.sequencer.catch_up()
        steps.clear()
        run = rig.run_for(user, "carol")
        rig.gate.advice("carol", run)
        rig.quarantine("carol", run=run)
        rig.send("carol", run=run)
        rig.swarm.release("carol", on_behalf_of=user)
        rig.evict("carol", run=run)
        rig.swarm.agent_info("carol", on_behalf_of=user)
        rig.swarm.agents()
        rig.swarm.cases("carol", 2)
        rig.swarm.runs(on_behalf_of=user)
        rig.swarm.receipt_counts(on_behalf_of=user)
        list(rig.swarm.receipts(agent="carol", kind="run.start", on_behalf_of=user))
        rig.read(case_store.chains_that_need_workflows)
        return len(steps)

    def stop(users):
        for user in map(str, users):
            rig.quarantine("carol", run=rig.run_for(user, "carol"))
            rig.send(to="carol", run=rig.run_for(user))
            rig.wait("1s")

    monkeypatch.setattr("pinfold.swarm.sequencer.DELAY_SECONDS", 3600)  # So that it works only when it is asked to.
    rig.reopen()
    monkeypatch.setattr(Transaction, "__init__", counting)
    stop(range(3))
    cost("warm")
    stop(range(3, 6))
    few = cost("first")
    stop(range(6, 106))
    assert cost("second") < few + 100
