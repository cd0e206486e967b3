import hashlib
from functools import partial

import pytest

from pinfold import ActionDescriptor, CapabilityDenied, Invalid
from pinfold.model.capability import SEND
from pinfold.model.documents import fresh_id
from pinfold.model.envelope import Purpose
from pinfold.store import tables
from pinfold.store.attestations import attestations
from pinfold.store.transaction import Transaction
from tests.gate.rig import (
    EVICT_AT_ONCE,
    PER_END_USER,
    POLICY,
    QUARANTINE_AT_ONCE,
    forbid,
    kinds,
    on_postgresql,
    on_sqlite,
    reason,
    rule,
    together,
    wait_until,
    waiting_for_locks,
)
from tests.gate.test_races import holding
from tests.tags.support import attest, govern, has

CITED = forbid("cited", f"{has('published')} && !{has('verified')}") + POLICY
TWO_OF_STAFF = "{verified: {attested_by: staff, quorum: 2}, late: {after: 2020-01-01T00:00Z}}"


@pytest.fixture
def rig(bare):
    """Bob and Carol are staff."""
    govern(bare.populate(), CITED, TWO_OF_STAFF, QUARANTINE_AT_ONCE + EVICT_AT_ONCE)
    return bare


def both_attest(rig, payload="brief"):
    return [attest(rig, agent, payload).or_raise().id for agent in ("bob", "carol")]


def publish(rig, payload="brief", sender="alice", **fields):
    return rig.send(sender, sender, payload, tags=["published", "verified"], **fields)


def test_a_tag_counts_with_a_quorum_of_distinct_agents_other_than_the_sender(rig):
    assert reason(publish(rig)) == "tag_not_attested"
    attest(rig, "bob")
    bobs = attest(rig, "bob").id
    attest(rig, "bob", run=rig.run_for("ann", "bob"))
    short = publish(rig)
    assert (reason(short), kinds(short)) == ("tag_not_attested", ["constitution.evaluate.deny"])
    assert "by 2 other agent(s) in good standing with the role staff, and it has 1" in short.denial.message

    carols = attest(rig, "carol").id

    assert reason(publish(rig, sender="bob")) == "tag_not_attested"
    assert reason(rig.send(payload="brief", tags=["published"])) == "forbid_rule_matched"
    assert publish(rig).allowed
    (sent,) = rig.receipts("envelope.send")
    assert sent.evidence["attested"] == [{"tag": "verified", "by": ["bob", "carol"]}]
    assert {bobs, carols} < set(sent.causes)
    assert rig.swarm.inbox("alice")[0].tags == ("late", "published", "verified")


@on_sqlite
def test_only_the_order_of_keys_may_differ_from_what_was_attested(rig):
    both_attest(rig, {"a": 1, "b": ["é", True]})
    both_attest(rig, "café")
    others = [
        {"a": 1.0, "b": ["é", True]},
        {"a": "1", "b": ["é", True]},
        {"a": 1, "b": ["é", 1]},
        {"a": 1, "b": [True, "é"]},
        '{"a":1,"b":["é",true]}',
        "café ",
        "Café",
        "cafe\u0301",
    ]
    assert {reason(publish(rig, other)) for other in others} == {"tag_not_attested"}
    assert publish(rig, {"b": ["é", True], "a": 1}).allowed
    assert publish(rig, "café").allowed


@on_sqlite
def test_a_signature_is_for_one_tag_and_the_role_that_it_needs_now(rig):
    both_attest(rig)
    govern(rig, CITED, "{verified: {attested_by: auditor}, safe: {attested_by: staff}}")
    assert reason(publish(rig)) == reason(rig.send(payload="brief", tags=["safe"])) == "tag_not_attested"


def test_a_signature_counts_only_while_its_signer_is_in_good_standing_with_that_key(rig):
    both_attest(rig)
    rig.quarantine("bob")
    assert reason(publish(rig)) == "tag_not_attested"
    assert reason(attest(rig, "bob", "other")) == "subject_quarantined"
    rig.swarm.release("bob")
    assert publish(rig).allowed

    rig.swarm.revoke_agent("bob")
    assert reason(publish(rig)) == "tag_not_attested"
    rig.swarm.readmit("bob", expires="1h")
    assert reason(publish(rig)) == "tag_not_attested"
    attest(rig, "bob")
    assert publish(rig).allowed
    rig.wait("1h")
    assert reason(publish(rig)) == "tag_not_attested"


def test_a_signer_must_stand_well_for_the_end_users_of_the_send_and_of_the_signature(rig):
    govern(rig, CITED, TWO_OF_STAFF, PER_END_USER)
    both_attest(rig)
    for_mallory = rig.run_for("mallory", "bob")
    attest(rig, "bob", "planted", run=for_mallory)
    attest(rig, "carol", "planted")
    assert publish(rig, "planted", run=rig.run_for("ann")).allowed

    rig.quarantine("bob", run=for_mallory)

    assert reason(publish(rig, run=rig.run_for("mallory"))) == "tag_not_attested"
    assert reason(publish(rig, "planted", run=rig.run_for("ann"))) == "tag_not_attested"
    assert publish(rig, run=rig.run_for("ann")).allowed


@on_postgresql
def test_a_send_waits_for_a_quarantine_of_its_signer_that_is_under_way(rig):
    both_attest(rig)
    chain = rig.offend("bob")
    with holding(rig, "bob") as threads:
        quarantine = threads.submit(rig.gate.advance, chain)
        wait_until(lambda: waiting_for_locks(rig.url) == 1)
        assert rig.send(tags=["chat"]).allowed
        sending = threads.submit(publish, rig, "brief", "carol")
        wait_until(lambda: waiting_for_locks(rig.url) == 2)
    assert quarantine.result().stage == "quarantine"
    assert sending.result().receipts[0].evidence["attested"] == [{"tag": "verified", "by": []}]


@on_sqlite
def test_attesting_needs_the_role_and_a_tag_that_is_reserved_for_it(rig):
    assert reason(attest(rig, "alice")) == reason(attest(rig, "bob", tag="late")) == "tag_reserved"
    with pytest.raises(Invalid, match=r"no attested tag 'Verified'.*Did you mean 'verified'"):
        attest(rig, "bob", tag="Verified")
    assert rig.receipts("attestation.issue") == rig.read(attestations.all) == []

    step = fresh_id()
    assert attest(rig, "bob", step=step) == attest(rig, "bob", step=step)
    assert len(rig.receipts("attestation.issue")) == 1


@on_sqlite
@pytest.mark.parametrize(
    "trigger",
    ["", "deny_reason: tag_not_attested", "forbid_rule_id: cited", "deny_reason: forbid_rule_matched"],
)
def test_enforcement_counts_a_false_claim_wherever_it_would_count_the_truth(rig, trigger):
    govern(rig, CITED, TWO_OF_STAFF, rule(trigger=trigger, count=2, quarantine="escalate_after: 0s"))
    assert "enforcement.detect" not in kinds(publish(rig))
    assert "enforcement.detect" in kinds(publish(rig))


@on_sqlite
async def test_a_reserved_tag_gets_in_by_no_other_door(rig):
    capability = rig.issue(only_if_tagged=["verified"])
    by_caveat = publish(rig, capability=capability)
    assert (reason(by_caveat), kinds(by_caveat)) == ("tag_not_attested", ["constitution.evaluate.deny"])
    with pytest.raises(CapabilityDenied, match="only with the tag verified"):
        await rig.swarm.agent("alice").check(capability, ActionDescriptor(action=SEND, tags=["verified"]))

    handoff = rig.send("bob", "carol", purpose=Purpose.HANDOFF, run=rig.start("bob").id, tags=["verified"])
    assert reason(handoff) == "tag_not_attested"
    for alike in ("Verified", "veri\ufb01ed", "\uff56erified"):
        assert reason(rig.send("bob", tags=[alike])) == "tag_reserved"
    # With a Cyrillic letter it is another tag, which no rule takes for the reserved one.
    assert reason(rig.send("bob", tags=["published", "v\u0435rified"])) == "forbid_rule_matched"

    both_attest(rig)
    assert publish(rig, capability=capability).allowed


@on_sqlite
def test_a_tool_cannot_declare_a_reserved_tag_before_or_after_it_is_reserved(rig):
    def with_tag(tag):
        app = rig.app(tools=[])
        app.tool(rig.tools["pay"], tags=[tag])
        return app

    with pytest.raises(Invalid, match=r"the tool pay declares the tag 'verified', which .*engine\.yaml reserves"):
        rig.swarm.apply(with_tag("verified"))
    rig.swarm.apply(with_tag("safe"))
    with pytest.raises(Invalid, match="the tool pay declares the tag 'safe'"):
        govern(rig, CITED, "{safe: {attested_by: staff}}")


def test_nothing_that_could_confirm_a_guess_is_in_a_receipt_or_outlives_the_content(rig):
    both_attest(rig, "yes")
    assert publish(rig, "yes").allowed
    (lookup,) = {row.lookup for row in rig.read(attestations.all)}
    record = str(rig.receipts())
    assert lookup not in record
    assert hashlib.sha256(b"yes").hexdigest() not in record

    rig.core.database.write(tables.contents.delete)

    assert rig.read(attestations.all) == []
    assert reason(publish(rig, "yes")) == "tag_not_attested"


def test_agents_that_rely_on_each_others_signatures_can_send_at_once(rig):
    govern(rig, CITED, "{verified: {attested_by: staff}}")
    both_attest(rig)
    verdicts = together(*(partial(publish, rig, "brief", sender) for sender in ("alice", "bob", "carol") * 3))
    assert [reason(verdict) for verdict in verdicts] == ["allow"] * 9


def test_a_send_reads_no_more_for_content_that_was_attested_for_many_end_users(rig, monkeypatch):
    both_attest(rig)
    rows, read = Transaction.rows, []

    def counting(*args):
        read.extend(found := rows(*args))
        return found

    def rows_read():
        read.clear()
        assert publish(rig).allowed
        return len(read)

    publish(rig)  # The first also reads the sender's key.
    monkeypatch.setattr(Transaction, "rows", counting)
    at_first = rows_read()
    for number in range(3):
        attest(rig, "bob", run=rig.run_for(f"customer-{number}", "bob")).or_raise()
    assert rows_read() == at_first
