"""What a replaced key can no longer do, and what outlives it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import pinfold
from pinfold.audit.succession import follow, succession_in
from pinfold.model.documents import Author, fresh_id
from pinfold.model.errors import NotAuthentic
from pinfold.model.identity import Release, Revocation
from pinfold.model.keys import PrivateKey
from pinfold.model.receipt import ReceiptKind
from pinfold.model.rotation import KeyRotation, hand_over
from pinfold.store import signers
from pinfold.swarm import orders
from tests.approvals.support import outcome
from tests.gate.rig import POLICY, on_postgresql, on_sqlite, reason, together, wait_until, waiting_for_locks
from tests.keys.support import rotate_all, send, signed_in_turn
from tests.tags.support import attest, govern


def author(rig, name):
    return rig.core.authors.current(f"agent:{name}")


def ask(rig, by, succession):
    return rig.gate.submit(by.sign(KeyRotation, request_id=fresh_id(), time=rig.now, succession=succession))


def test_replaced_keys_sign_nothing_in_a_process_that_knew_them_and_that_process_carries_on(rig, elsewhere):
    other = elsewhere()
    stale = [
        other.actor("alice").sign(Revocation, None, agent="alice"),
        orders.order(other, Revocation, agent="alice"),
    ]
    call = rig.call_request()
    agent, operator, log = rotate_all(rig.swarm)
    before = rig.everything()["receipts"]

    for request in stale:
        with pytest.raises(NotAuthentic, match="no longer"):
            other.gate.submit(request)
    with pytest.raises(NotAuthentic, match="no longer alice's"):
        other.gate.call(*call)
    assert rig.everything()["receipts"] == before

    assert reason(send(other)) == "allow"
    pinfold.Swarm(other).revoke_agent("carol")
    sent, revoked = rig.receipts("envelope.send")[-1], rig.receipts()[-1]
    assert (sent.key_id, sent.request["key_id"], revoked.request["key_id"]) == (log.id, agent.id, operator.id)
    assert signed_in_turn(rig.receipts())


@on_sqlite
def test_capabilities_approvals_runs_and_idempotency_keys_survive(office):
    rig = office.rig
    root = rig.issue(delegable=True)
    lent = rig.narrow(root, to="bob").id
    first = rig.send(step="once", capability=root)
    waiting, granted = office.pay(), office.pay(step="another")
    office.dana.approve(granted.id)
    under_way = rig.claim(step="small", run=office.run)
    passport = rig.swarm.agent_info("alice").id

    rotate_all(rig.swarm)

    assert rig.send(step="once", capability=root) == first
    assert rig.mail() == ["hello"]
    assert (reason(rig.send(capability=root)), reason(rig.send("bob", capability=lent))) == ("allow", "allow")
    assert reason(rig.send()) == "capability_required"
    assert (office.pay().id, outcome(office.pay(step="another"))) == (waiting.id, "allow")
    office.dana.approve(waiting.id)
    assert outcome(office.pay()) == "allow"
    assert reason(rig.report(under_way, run=office.run)) == reason(rig.finish(office.run)) == "allow"
    assert rig.swarm.agent_info("alice").id == passport


@on_sqlite
def test_attestations_survive_and_apply_finds_nothing_to_do(rig):
    govern(rig, POLICY, "{verified: {attested_by: staff}}")
    rig.swarm.apply(rig.app())
    attest(rig, "carol")
    rig.swarm.rotate_agent_key("carol")
    rotate_all(rig.swarm)
    count = len(rig.receipts())
    rig.swarm.apply(rig.app())

    assert len(rig.receipts()) == count
    assert reason(rig.send(payload="brief", tags=["verified"])) == "allow"
    assert reason(rig.send(payload="other", tags=["verified"])) != "allow"


@on_sqlite
def test_a_quarantine_holds_through_a_rotation_which_only_the_operator_can_then_order(rig):
    rig.quarantine()
    old = author(rig, "alice")
    assert reason(ask(rig, old, hand_over(old, PrivateKey.generate(), rig.now))) == "subject_quarantined"
    assert rig.core.public_key("agent:alice") == old.key.public_key

    rotate_all(rig.swarm)

    assert (reason(rig.send()), rig.reputation()) == ("subject_quarantined", "0.70")
    rig.gate.submit(orders.order(rig.core, Release, agent="alice"))
    assert reason(rig.send()) == "allow"


@on_sqlite
def test_an_evicted_agent_gets_no_key_by_rotation(rig):
    rig.evict()
    old = author(rig, "alice")
    with pytest.raises(pinfold.Invalid, match="alice is evicted"):
        rig.swarm.rotate_agent_key("alice")
    with pytest.raises(pinfold.Invalid, match="alice is evicted"):
        ask(rig, rig.core.operator, hand_over(old, PrivateKey.generate(), rig.now))
    assert rig.receipts("key.rotate") == []


@on_sqlite
def test_a_rotation_needs_both_keys_and_the_right_to_ask(rig):
    replaced = author(rig, "alice")
    rig.swarm.rotate_agent_key("alice")
    alice, bob, operator, log = author(rig, "alice"), author(rig, "bob"), rig.core.operator, rig.core.log
    new, stranger = PrivateKey.generate(), PrivateKey.generate()

    def to(old, key=new):
        return hand_over(old, key, rig.now)

    def accepted_as(other):
        fields = {"public_key": alice.key.public_key, "successor": new.public_key, "acceptance": other.acceptance}
        return alice.sign(type(other), time=rig.now, **fields)

    refused = [
        (bob, to(alice), "only its own"),
        (alice, to(log), "only its own"),
        (alice, to(operator), "only its own"),
        (log, to(log), "cannot be signed by log"),
        (operator, to(Author(rig.core.id, "person:dana", stranger)), "no person's"),
        (operator, to(Author(rig.core.id, "agent:nobody", stranger)), "no agent named"),
        (operator, to(Author(rig.core.id, "agent:alice", stranger)), "present key"),
        (operator, to(Author(rig.core.id, "log", stranger)), "present key"),
        (operator, to(replaced), "present key"),
        (operator, to(Author("another", "agent:alice", alice.key)), "for this swarm"),
        (alice, to(alice).model_copy(update={"successor": stranger.public_key}), "that it replaces"),
        (alice, accepted_as(to(alice, stranger)), "that it brings in"),
        (alice, accepted_as(to(bob)), "that it brings in"),
        (alice, to(alice, replaced.key), "used here before"),
        (alice, to(alice, bob.key), "used here before"),
    ]
    before = rig.everything()["receipts"]
    for by, succession, why in refused:
        with pytest.raises(pinfold.Invalid, match=why):
            ask(rig, by, succession)
    assert rig.everything()["receipts"] == before

    assert reason(ask(rig, alice, to(alice))) == "allow"
    assert rig.core.public_key("agent:alice") == new.public_key


@on_sqlite
def test_a_line_of_keys_is_followed_from_any_of_them_and_only_if_it_is_whole(rig):
    keys = [rig.core.public_key("log"), *(rig.swarm.rotate_log_key().public_key for _ in range(3))]
    receipts = [receipt.to_json() for receipt in rig.receipts("key.rotate")]
    line = list(map(succession_in, receipts))

    assert line == rig.read(lambda tx: signers.successions(tx, "log"))
    assert [follow(key, rig.core.id, "log", line) for key in keys] == [keys] * 4
    for trusted, signer, successions in [
        (PrivateKey.generate().public_key, "log", line),
        (keys[0], "operator", line),
        (keys[0], "log", line[1:]),
        (keys[0], "log", line[::2]),
        (keys[0], "log", line[::-1]),
    ]:
        with pytest.raises(NotAuthentic):
            follow(trusted, rig.core.id, signer, successions)
    for changed in [{"evidence": receipts[1]["evidence"]}, {"agent": "alice"}, {"request": None}]:
        with pytest.raises(pinfold.Invalid):
            succession_in(receipts[0] | changed)


@on_postgresql
def test_the_log_key_waits_for_a_decision_that_has_signed_with_it(rig, elsewhere):
    other, signed, go_on = elsewhere(), Event(), Event()

    def slow(ledger):
        ledger.record(ReceiptKind.COACH, "bob", {})
        signed.set()
        assert go_on.wait(60)

    with ThreadPoolExecutor(3) as threads:
        jobs = [threads.submit(other.gate._transact, slow)]
        try:
            assert signed.wait(60)
            jobs.append(threads.submit(rig.swarm.rotate_log_key))
            wait_until(lambda: waiting_for_locks(rig.url) >= 1 or jobs[1].done())
            jobs.append(threads.submit(send, other))
            wait_until(lambda: waiting_for_locks(rig.url) >= 2 or jobs[2].done())
        finally:
            go_on.set()
        [job.result() for job in jobs]

    receipts = rig.receipts()
    assert [receipt.kind for receipt in receipts[-5:-3]] == ["enforcement.coach", "key.rotate"]
    assert signed_in_turn(receipts)


def test_rotations_race_with_each_other_and_with_sends(rig, elsewhere):
    first, second = elsewhere(), pinfold.Swarm(elsewhere())

    def sends(name):
        return lambda: [reason(send(first, name)) for _ in range(10)]

    def rotations(swarm):
        return lambda: [swarm.rotate_log_key().id for _ in range(3)]

    alice, bob, some, more = together(sends("alice"), sends("bob"), rotations(rig.swarm), rotations(second))

    assert alice == bob == ["allow"] * 10
    assert len({*some, *more}) == len(rig.receipts("key.rotate")) == 6
    assert signed_in_turn(rig.receipts())
