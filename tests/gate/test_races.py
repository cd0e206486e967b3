"""Requests that race, from threads of two gates that share only the store."""

import copy
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from pinfold import Invalid
from tests.gate.rig import (
    PER_END_USER,
    POLICY,
    cases,
    on_postgresql,
    reason,
    rule,
    together,
    wait_until,
    waiting_for_locks,
)


@pytest.fixture
def rigs(rig):
    """Eight views of the swarm, by way of two processes' worth of connections."""
    other = copy.copy(rig)
    other.core = rig.another()
    yield [rig, other] * 4
    other.core.database.close()


@contextmanager
def holding(rig, name):
    """Holds an agent's lock, as a slow request of that agent would."""
    held, done = threading.Event(), threading.Event()

    def hold(tx):
        tx.lock([name])
        held.set()
        done.wait()

    with ThreadPoolExecutor(4) as threads:
        threads.submit(rig.core.database.write, hold)
        held.wait()
        try:
            yield threads
        finally:
            done.set()


def test_a_shared_rate_is_never_overspent(rig, rigs):
    root = rig.issue("bob", rate="10/1m", delegable=True)
    held = [("bob", root), *((name, rig.narrow(root, "bob", name).id) for name in ("alice", "carol"))]

    def spend(view, agent, capability):
        return [reason(view.send(agent, capability=capability)) for _ in range(4)]

    results = together(*(partial(spend, view, *held[n % 3]) for n, view in enumerate(rigs)))
    assert Counter(why for result in results for why in result) == {"allow": 10, "caveat_unmet": 22}
    assert len(rig.mail()) == 10


@cases(
    ("stop", "kind"),
    {
        "quarantine": (lambda rig, root: rig.quarantine("bob", capability=root), "enforcement.quarantine"),
        "revocation": (lambda rig, root: rig.swarm.revoke_capability(root), "capability.revoke"),
        "passport's end": (lambda rig, root: rig.swarm.revoke_agent("bob"), "agent.operator_revoke"),
    },
)
def test_nothing_passes_after_a_stop_has_returned(rig, rigs, stop, kind):
    root = rig.issue("bob", delegable=True)
    held = [("bob", root), *((name, rig.narrow(root, "bob", name).id) for name in ("alice", "carol"))]
    stopped, busy = threading.Event(), threading.Semaphore(0)

    def keep_sending(view, agent, capability):
        while not stopped.is_set():
            view.send(agent, "alice", capability=capability)
            busy.release()
        return view.send(agent, "alice", capability=capability).allowed

    def stop_them():
        try:
            for _ in range(12):
                busy.acquire()
            stop(rig, root)
            return len(rig.mail("alice"))
        finally:
            stopped.set()

    delivered, *passed = together(stop_them, *(partial(keep_sending, rigs[n], *held[n % 3]) for n in range(6)))
    assert passed == [False] * 6
    assert len(rig.mail("alice")) == delivered >= 12
    story = [receipt.kind for receipt in rig.receipts()]
    assert "envelope.send" not in story[story.index(kind) :]


def test_nothing_passes_for_an_end_user_after_their_quarantine_has_returned(rig, rigs):
    rig.govern(POLICY, PER_END_USER)
    runs = [rig.run_for(user) for user in ("ann", "ann", "ann", "ben")]
    chain, stopped, busy = rig.offend(run=runs[0]), threading.Event(), threading.Semaphore(0)

    def keep_sending(view, run):
        while not stopped.is_set():
            view.send(run=run)
            busy.release()
        return view.send(run=run).allowed

    def stop():
        try:
            for _ in range(8):
                busy.acquire()
            rig.gate.advance(chain)
        finally:
            stopped.set()

    _, *passed = together(stop, *(partial(keep_sending, view, run) for view, run in zip(rigs, runs, strict=False)))
    assert passed == [False, False, False, True]
    story = [receipt.kind for receipt in rig.swarm.receipts(on_behalf_of="ann")]
    assert "envelope.send" not in story[story.index("enforcement.quarantine") :]


def test_racing_end_users_each_get_one_case(rig, rigs):
    rig.govern(POLICY, PER_END_USER)
    runs = [rig.run_for(f"user {n % 4}") for n in range(8)]
    chains = together(*(partial(view.offend, run=run) for view, run in zip(rigs, runs, strict=True)))
    assert len(list(filter(None, chains))) == len(rig.swarm.cases("alice")) == rig.swarm.agent_info("alice").cases == 4


def test_mutual_delegations_do_not_deadlock(rig, rigs):
    names = ("alice", "bob", "carol")
    roots = {name: rig.issue(name, delegable=True, rate="999/1m") for name in names}

    def trade(view, giver, taker):
        capabilities = [view.narrow(roots[giver], giver, taker).id for _ in range(2)]
        sent = [view.send(taker, giver, capability=capability) for capability in capabilities * 2]
        return [*sent, *(view.revoke(capability, giver) for capability in capabilities)]

    pairs = [(giver, taker) for giver in names for taker in names if giver != taker]
    results = together(*(partial(trade, view, *pair) for view, pair in zip(rigs, pairs, strict=False)))
    assert [reason(verdict) for result in results for verdict in result] == ["allow"] * 36


def test_the_same_send_racing_acts_once(rig, rigs):
    first, *others = together(*(partial(view.send, step="same") for view in rigs))
    assert others == [first] * 7
    assert rig.mail() == ["hello"]


def test_of_racing_attempts_one_claims_the_call(rig, rigs):
    claims = together(*(partial(view.claim, step="same") for view in rigs))
    assert Counter(reason(claim.verdict) for claim in claims) == {"allow": 1, "outcome_unknown": 7}


def test_of_racing_runs_one_claims_the_envelope(rig, rigs):
    sent = rig.send(to="carol")

    def start(view):
        try:
            return view.start("carol", sent.id).allowed
        except Invalid:
            return False

    assert sum(together(*(partial(start, view) for view in rigs))) == len(rig.swarm.runs()) == 1


def test_racing_offences_open_one_chain_and_racing_workers_take_each_stage_once(rig, rigs):
    rig.govern(POLICY, rule(count=3, coach="cooldown: 0s, guidance_template: Stop", quarantine="escalate_after: 0s"))
    (chain,) = filter(None, together(*(view.offend for view in rigs)))
    together(*(partial(view.gate.advance, chain) for view in rigs))
    stages = [receipt.kind for receipt in rig.receipts() if receipt.kind.startswith("enforcement.")]
    assert stages == ["enforcement.detect", "enforcement.coach", "enforcement.quarantine"]
    assert rig.reputation() == "0.70"


def test_racing_activations_each_get_a_version(rig):
    versions = together(*[lambda: rig.swarm.activate(rig.folder / "constitution.cedar").version] * 4)
    assert sorted(versions) == [2, 3, 4, 5]


@on_postgresql
def test_requests_that_share_no_agent_do_not_wait_for_each_other(rig):
    alices, bobs = rig.issue("alice"), rig.issue("bob", rate="5/1m")
    with holding(rig, "alice") as threads:
        blocked = threads.submit(rig.send, "alice", capability=alices)
        wait_until(lambda: waiting_for_locks(rig.url) == 1)
        assert rig.send("bob", "alice", capability=bobs).allowed
        assert rig.claim(agent="carol").verdict.allowed
        assert reason(rig.send("carol", capability=alices)) == reason(rig.narrow(alices, "carol")) == "subject_mismatch"
        rig.quarantine("carol")
        assert not blocked.done()
    assert blocked.result().allowed


@on_postgresql
def test_a_request_that_waited_for_its_delegator_is_judged_at_the_time_it_got_through(rig):
    alices = rig.narrow(rig.issue("bob", delegable=True, expires="1m"), "bob", "alice").id
    with holding(rig, "bob") as threads:
        blocked = threads.submit(rig.send, "alice", capability=alices)
        wait_until(lambda: waiting_for_locks(rig.url) == 1)
        rig.wait("1m")
    assert reason(blocked.result()) == "capability_expired"
