"""Which receipts each outcome writes, what they follow from, and who signed them."""

import json

import pytest

from pinfold import CapabilityDenied, Envelope, Invalid, Recipient
from pinfold.model.documents import Request
from pinfold.model.runs import GuardrailTrip
from pinfold.rules.constitution import Policy, Question
from pinfold.store import tables
from tests.gate.rig import CALLING, POLICY, kinds, reason

SENT = ["constitution.evaluate.pass", "envelope.send", "envelope.deliver"]


def stored(rig, verdict):
    by_id = {receipt.id: receipt for receipt in rig.receipts()}
    return [by_id[stub.id] for stub in verdict.receipts]


def test_an_allowed_send_writes_four_receipts_each_caused_by_the_last(rig):
    verdict = rig.send(capability=rig.issue())
    passed, judged, sent, delivered = stored(rig, verdict)
    assert kinds(verdict) == ["capability.check.pass", *SENT]
    assert [r.agent for r in verdict.receipts] == ["alice", "alice", "alice", "bob"]
    assert passed.causes == (rig.receipts("capability.issue")[0].id,)
    assert (judged.causes, sent.causes, delivered.causes) == ((passed.id,), (judged.id,), (sent.id,))
    assert Envelope(**sent.request).id == verdict.id == delivered.evidence["envelope"]
    assert {r.time for r in verdict.receipts} == {rig.now}
    assert rig.mail() == ["hello"]


def test_a_send_without_a_capability_has_no_capability_receipt(rig):
    assert kinds(rig.send()) == SENT


def test_a_broadcast_has_one_delivery_receipt_for_each_recipient(rig):
    verdict = rig.send(to=Recipient.for_swarm())
    _, sent, *delivered = stored(rig, verdict)
    assert kinds(verdict) == [*SENT, "envelope.deliver"]
    assert [(r.agent, r.causes) for r in delivered] == [("bob", (sent.id,)), ("carol", (sent.id,))]


def test_a_handoff_has_a_sends_receipts_in_its_run(rig):
    started = rig.start()
    verdict = rig.send(run=started.id, purpose="handoff")
    assert kinds(verdict) == SENT
    assert {receipt.run for receipt in stored(rig, verdict)} == {started.id}
    assert stored(rig, verdict)[0].causes == (started.receipts[0].id,)


def test_a_refusal_for_standing_or_capability_writes_one_receipt(rig):
    capability = rig.issue(only_if_tagged=["ok"])
    for_capability = rig.send(capability=capability, tags=["leak"])
    rig.swarm.revoke_agent("alice")
    for_standing = rig.send(capability=capability, tags=["ok"])
    assert kinds(for_capability) == kinds(for_standing) == ["capability.check.deny"]
    assert for_capability.receipts[0].evidence["deny_reason"] == "caveat_unmet"
    assert for_standing.receipts[0].evidence["deny_reason"] == "subject_revoked"


def test_a_refusal_by_the_constitution_names_every_rule_that_matched(rig):
    rig.govern()
    verdict = rig.send(capability=rig.issue(), tags=["leak", "spam"])
    passed, denied = stored(rig, verdict)
    assert kinds(verdict) == ["capability.check.pass", "constitution.evaluate.deny"]
    assert (denied.evidence["rule_ids"], denied.causes) == (["no-leaks", "no-spam"], (passed.id,))


def test_a_tool_call_holds_its_verdict_and_is_followed_by_its_result(rig):
    claim = rig.claim(capability=rig.issue(scope=CALLING))
    passed, called = stored(rig, claim.verdict)
    (result,) = stored(rig, rig.report(claim))
    assert [passed.kind, called.kind, result.kind] == ["capability.check.pass", "tool.call", "tool.result"]
    assert (called.evidence["verdict"], called.causes, result.causes) == ("allow", (passed.id,), (called.id,))
    assert rig.receipts("constitution.evaluate.pass") == []


async def test_an_explicit_check_writes_one_receipt_and_uses_no_allowance(rig):
    capability, alice = rig.issue(rate="1/1m"), rig.swarm.agent("alice")
    ids = [await alice.check(capability, "envelope.send") for _ in range(2)]
    with pytest.raises(CapabilityDenied, match="out_of_scope"):
        await alice.check(capability, "tool.call")
    assert [receipt.id for receipt in rig.receipts("capability.check.pass")] == ids
    assert len(rig.receipts("capability.check.deny")) == 1
    assert reason(rig.send(capability=capability)) == "allow"


async def test_every_other_request_writes_one_receipt(rig):
    def one(kind, act):
        before = len(rig.receipts())
        made = act()
        assert [receipt.kind for receipt in rig.receipts()[before:]] == [kind]
        return made

    one("agent.register", lambda: rig.swarm.add_agent("dave"))
    one("constitution.activate", rig.govern)
    root = one("capability.issue", rig.issue)
    child = one("capability.attenuate", lambda: rig.narrow(root).id)
    one("capability.revoke", lambda: rig.revoke(child))
    one("capability.revoke", lambda: rig.swarm.revoke_capability(root))
    run = one("run.start", lambda: rig.start().id)
    trip = {"run": run, "guardrail": "short", "stage": "output"}
    one("guardrail.trip", lambda: rig.core.actor("alice").submit(GuardrailTrip, None, **trip))
    one("run.finish", lambda: rig.finish(run))
    one("agent.operator_revoke", lambda: rig.swarm.revoke_agent("dave"))
    await rig.swarm.agent("bob").resign()
    assert (rig.receipts()[-1].kind, rig.standing("bob")) == ("agent.revoke", "revoked")


def test_the_log_signs_every_receipt_and_the_actor_every_request_inside(rig):
    capability = rig.issue()
    rig.send(capability=capability)
    rig.send()
    rig.report(rig.claim())
    rig.quarantine(capability=capability)
    rig.swarm.release("alice")
    keys = {key.id: key for key in rig.read(tables.keys.all)}
    requests = {kind.model_fields["type"].default: kind for kind in _subclasses(Request)}
    earlier, signers = set(), {}
    for row in rig.read(tables.receipts.all):
        receipt = row.document
        assert (receipt.id, keys[receipt.key_id].signer) == (row.id, "log")
        assert receipt.is_signed_by(keys[receipt.key_id].public_key)
        assert earlier.issuperset(receipt.causes)
        earlier.add(receipt.id)
        if receipt.request:
            request = requests[receipt.request["type"]](**receipt.request)
            assert request.is_signed_by(keys[request.key_id].public_key)
            signers[receipt.kind.value] = keys[request.key_id].signer
    by_alice = ["envelope.send", "capability.check.deny", "constitution.evaluate.deny", "tool.call", "tool.result"]
    by_operator = ["agent.register", "capability.issue", "enforcement.reverse"]
    assert signers == dict.fromkeys(by_alice, "agent:alice") | dict.fromkeys(by_operator, "operator")


def _subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *_subclasses(child))]


def test_an_activation_holds_the_operators_signature_without_the_text(rig):
    (receipt,), (row,) = rig.receipts("constitution.activate"), rig.read(tables.constitutions.all)
    constitution = row.document
    assert receipt.request is None
    assert receipt.evidence["signed"]["id"] == constitution.id
    assert receipt.evidence["signed"]["signature"] == constitution.signature
    assert constitution.is_signed_by(rig.core.operator.key.public_key)


def test_content_stays_out_of_receipts_and_can_be_erased(rig):
    first, second = rig.send(payload="secret-1"), rig.send(payload="secret-1")
    rig.report(rig.claim(arguments={"amount": 5, "memo": "secret-2"}), "secret-3")
    rig.core.database.write(tables.contents.delete)
    assert "secret-" not in repr(rig.everything())
    assert stored(rig, first)[1].request["payload_digest"] != stored(rig, second)[1].request["payload_digest"]
    log_key = rig.read(lambda tx: tables.keys.get(tx, signer="log")).public_key
    assert all(receipt.is_signed_by(log_key) for receipt in rig.receipts())


def test_the_kept_cedar_input_is_enough_to_judge_again(rig):
    verdict = rig.send(tags=["leak"])
    kept = rig.read(lambda tx: tables.get_content(tx, verdict.receipts[0].evidence["input_digest"]))
    (question,) = map(Question.from_json, json.loads(kept.body))
    assert Policy(POLICY).judge(question) == verdict.denial


def test_a_repeat_gets_its_first_answer_and_writes_nothing(rig):
    capability = rig.issue(rate="1/1m")
    allowed = rig.send(step="one", capability=capability, lifetime="1h")
    refused = rig.send(step="two", capability=capability)
    before = rig.everything()
    rig.wait("5m")
    rig.reopen()
    assert rig.send(step="one", capability=capability, lifetime="1h") == allowed
    assert rig.send(step="two", capability=capability) == refused
    assert (reason(allowed), reason(refused)) == ("allow", "caveat_unmet")
    assert rig.everything() == before


def test_a_repeated_result_is_recorded_once_whatever_its_salt(rig):
    claim = rig.claim()
    assert rig.report(claim, step="result") == rig.report(claim, step="result")


def test_a_repeated_offence_counts_once(rig):
    rig.send(step="one", tags=["leak"])
    rig.swarm.release("alice")
    rig.send(step="one", tags=["leak"])
    assert rig.swarm.agent_info("alice").chains == ()


async def test_an_idempotency_key_sends_once_for_each_agent(rig):
    alice, carol = rig.swarm.agent("alice"), rig.swarm.agent("carol")
    first = await alice.send("bob", "keyed", idempotency_key="k")
    assert await alice.send("bob", "keyed", idempotency_key="k") == first
    assert await carol.send("bob", "keyed", idempotency_key="k") != first
    assert await alice.send("bob", "plain") != await alice.send("bob", "plain")
    for to, payload in [("bob", "other"), ("carol", "keyed")]:
        with pytest.raises(Invalid, match="already used for a different request"):
            await alice.send(to, payload, idempotency_key="k")
    assert rig.mail() == ["keyed", "keyed", "plain", "plain"]
