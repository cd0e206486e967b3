"""Who can answer, with which key, and until when."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from pinfold import Invalid, Swarm
from pinfold.gate.calling import CallTool
from pinfold.model.approvals import ApprovalAnswer, Enrolment
from pinfold.model.documents import Author, fresh_id
from pinfold.model.errors import NotAuthentic
from pinfold.model.keys import PrivateKey
from pinfold.model.runs import RunStatus
from pinfold.store import tables
from pinfold.swarm import orders
from tests.approvals.support import ASKING, PAY, ask, outcome
from tests.gate.rig import on_postgresql, on_sqlite, together, wait_until, waiting_for_locks


@on_sqlite
def test_the_receipt_holds_a_persons_own_signature_over_what_they_saw(office):
    key = PrivateKey.generate()
    office.swarm.add_person("fay", ["finance"], public_key=key.public_key)
    office.pay()
    (shown,) = office.swarm.approvals()
    office.rig.core.keyring.operator_file.unlink()
    office.rig.reopen()
    fay = office.rig.swarm.person("fay", key=key)

    with pytest.raises(Invalid, match="not about what"):
        fay.approve(shown.model_copy(update={"digest": fresh_id()}))
    fay.approve(shown)

    answer = ApprovalAnswer(**office.rig.receipts("approval.grant")[0].request)
    assert answer.is_signed_by(key.public_key)
    assert (answer.signer, answer.approval, answer.verdict) == ("person:fay", shown.id, "approve")
    signed_over = office.rig.read(lambda tx: tables.get_content(tx, answer.proposal_digest)).value
    assert signed_over["content"] == shown.content == {"amount": 50, "memo": ""}


@on_sqlite
def test_neither_the_requester_nor_an_outsider_can_answer(office):
    rig, shown = office.rig, office.swarm.approval(office.pay().id)
    fields = {"approval": shown.id, "verdict": "approve", "proposal_digest": shown.digest}
    alice = rig.core.actor("alice")._author.key
    as_dana = Author(rig.core.id, "person:dana", alice)

    for answer in (
        rig.core.actor("alice").sign(ApprovalAnswer, None, **fields),
        as_dana.sign(ApprovalAnswer, request_id=fresh_id(), time=rig.now, **fields),
        orders.order(rig.core, ApprovalAnswer, **fields),
        office.dana._author.sign(Enrolment, request_id=fresh_id(), time=rig.now, person="dana", roles=["legal"]),
    ):
        with pytest.raises(NotAuthentic):
            rig.gate.submit(answer)
    with pytest.raises(Invalid, match="used here before"):
        office.swarm.add_person("alice", ["finance"], public_key=alice.public_key)
    with pytest.raises(Invalid, match="on their own behalf"):
        office.enrol("Ann@example.com", "finance").approve(shown)
    with pytest.raises(Invalid, match="has no role"):
        office.enrol("sam", "sales").reject(shown)
    office.swarm.revoke_person("dana")
    with pytest.raises(NotAuthentic, match="no longer dana's"):
        office.dana.approve(shown)
    assert outcome(office.pay()) == "pending"


@on_sqlite
def test_one_person_counts_once_and_for_one_role(office):
    office.govern(ask("contract", "legal", "true", PAY) + ASKING)
    both, approval = office.enrol("bo", "finance", "legal"), office.pay().id

    assert sum(both.approve(approval).missing.values()) == 1
    with pytest.raises(Invalid, match="already"):
        both.approve(approval)
    assert outcome(office.pay()) == "pending"
    assert office.dana.approve(approval).state == "granted"
    assert outcome(office.pay()) == "allow"


@on_sqlite
def test_a_late_answer_is_refused(office):
    expired = office.pay(step="expired").id
    office.rig.wait("14d")
    granted, rejected, ended = (office.pay(step=step).id for step in ("granted", "rejected", "ended"))
    office.dana.approve(granted)
    office.dana.reject(rejected)
    assert office.waiting() == [ended]
    office.rig.gate.close_orphan(office.run, RunStatus.CANCELLED, "gone")

    assert office.waiting() == []
    assert [office.swarm.approval(each).state for each in (expired, ended)] == ["expired", "withdrawn"]
    for approval, why in {expired: "expired", granted: "granted", rejected: "rejected", ended: "cancelled"}.items():
        for answer in (office.erin.approve, office.erin.reject):
            with pytest.raises(Invalid, match=f"nothing waits .* {why}"):
                answer(approval)
    assert outcome(office.pay(step="granted")) == "approval_cannot_wait"


@on_sqlite
def test_enrolment_keeps_keys_apart_from_those_of_workers(office):
    swarm, home = office.swarm, office.swarm.home
    dana = swarm.people()[0].public_key
    for name, roles, key, message in [
        ("Dana", ["finance"], None, "enrolled already"),
        ("dana", ["finance"], PrivateKey.generate().public_key, "enrolled already"),
        ("twin", ["finance"], dana, "used here before"),
        ("twin", ["finance"], f"{dana[:-2]}{chr(ord(dana[-2]) + 1)}=", "not a public key"),
        ("fay", ["finance"], "nonsense", "not a public key"),
        ("fay", [], None, "roles"),
    ]:
        with pytest.raises(Invalid, match=message):
            swarm.add_person(name, roles, public_key=key)
    with pytest.raises(Invalid, match="not the key"):
        swarm.person("dana", key=PrivateKey.generate())
    with Swarm.open(home, keys_dir=home) as flat, pytest.raises(Invalid, match="which workers read"):
        flat.add_person("fay", ["finance"])

    private = {file.read_text() for file in (home / "people").iterdir()}
    assert len(private) == 2
    assert private.isdisjoint(file.read_text() for file in (home / "keys").rglob("*.key"))
    assert {file.stat().st_mode & 0o777 for file in (home / "people").iterdir()} == {0o600}


def attempt(answer, approval):
    try:
        return bool(answer(approval))
    except Invalid:
        return False


@on_postgresql
def test_of_racing_answers_and_attempts_one_answer_wins_and_one_send_is_made(office):
    sent = []
    for step in map(str, range(6)):
        asked = together(*[lambda step=step: office.announce(payload=step, step=step).id] * 2)
        (approval,) = set(asked)
        approved, rejected, *_ = together(
            lambda approval=approval: attempt(office.dana.approve, approval),
            lambda approval=approval: attempt(office.erin.reject, approval),
            *[lambda step=step: office.announce(payload=step, step=step)] * 2,
        )

        assert approved != rejected
        assert outcome(office.announce(payload=step, step=step)) == ("allow" if approved else "approval_rejected")
        sent += [step] * approved
    assert office.rig.mail() == sent


@on_postgresql
def test_an_answer_that_waited_for_its_lock_past_the_expiry_is_refused(office):
    rig, approval = office.rig, office.pay().id
    with ThreadPoolExecutor(1) as threads:

        def hold(tx):
            tx.lock(["alice"])
            answered = threads.submit(attempt, office.dana.approve, approval)
            wait_until(lambda: waiting_for_locks(rig.url))
            rig.wait("14d")
            return answered

        assert rig.core.database.write(hold).result() is False


@on_postgresql
def test_a_revocation_waits_for_a_call_that_is_using_the_persons_approval(office, monkeypatch):
    office.dana.approve(office.pay().id)
    counted, take_effect = Event(), CallTool.take_effect

    def slowly(call):
        counted.set()
        wait_until(lambda: waiting_for_locks(office.rig.url))
        return take_effect(call)

    monkeypatch.setattr(CallTool, "take_effect", slowly)
    verdict, _ = together(office.pay, lambda: counted.wait(60) and office.swarm.revoke_person("dana"))

    assert verdict.allowed
    assert [receipt.kind for receipt in office.rig.receipts()][-2:] == ["tool.call", "person.revoke"]
