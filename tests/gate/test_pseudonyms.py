"""What receipts say of an end user, and how they are found."""

import json

import pytest

from pinfold import Invalid
from pinfold.model.content import Content
from pinfold.model.end_users import pseudonym
from pinfold.model.runs import GuardrailTrip, InputRequest, RunStatus
from pinfold.store import tables
from tests.gate.rig import PER_END_USER, POLICY, Rig, on_sqlite, rule

USER = "zoë@example.com"


def whole_story(rig):
    """Every kind of receipt that a run or a chain writes by way of the gate's own procedures."""
    coached = rule(by="on_behalf_of", coach="cooldown: 0s, guidance_template: No", quarantine="escalate_after: 0s")
    spam = rule("spam", "forbid_rule_id: no-spam", by="on_behalf_of", evict="escalate_after: 0s")
    rig.govern(POLICY, coached + spam)
    rig.swarm.add_agent("boss", tier="supervisor")
    capability, before = rig.issue(), len(rig.receipts())

    run = rig.start(on_behalf_of=USER, session=USER).id
    sent = rig.send(to="carol", payload=USER, run=run, capability=capability)
    rig.gate.close_orphan(rig.start("carol", sent.id).id, RunStatus.LOST, USER)
    rig.report(rig.claim(arguments={"amount": 1, "memo": USER}, run=run), USER, run=run)
    cut_off, _ = (rig.claim(run=run, step="twice") for _ in range(2))
    rig.swarm.resolve(cut_off.verdict.id, happened=True)
    question, alice = Content.of(USER, "the question"), rig.core.actor("alice")
    rig.swarm.answer(alice.submit(InputRequest, None, question, run=run, payload_digest=question.digest).id, USER)
    alice.submit(GuardrailTrip, None, run=run, guardrail="short", stage="output")
    chain = rig.offend(run=run, capability=capability)
    progress = [rig.gate.advance(chain) for _ in range(2)]
    refused = rig.start(on_behalf_of=USER)
    rig.swarm.release("alice", on_behalf_of=USER)
    rig.countersign(rig.offend(tag="spam", run=run, capability=capability), "boss")
    rig.finish(run)
    return rig.receipts()[before:], [refused, *progress]


def test_every_receipt_of_a_run_and_its_chains_has_the_pseudonym_and_none_the_id(rig):
    rig.run_for("someone else")
    story, answers = whole_story(rig)
    nym = rig.swarm.runs(on_behalf_of=USER)[0].end_user
    assert len({receipt.kind for receipt in story}) == 20
    assert {receipt.end_user for receipt in story} == {nym}
    for reference in (USER, nym):
        assert list(rig.swarm.receipts(on_behalf_of=reference)) == story
        assert sum(rig.swarm.receipt_counts(on_behalf_of=reference).values()) == len(story)
        assert [run.agent for run in rig.swarm.runs(on_behalf_of=reference)] in (["alice", "carol"], ["carol", "alice"])

    swarm, log = rig.read(tables.swarm.get), rig.read(lambda tx: tables.keys.get(tx, signer="log"))
    assert all(receipt.is_signed_by(log.public_key) for receipt in story)
    chains = [(chain, chain.workflow_id) for chain in rig.read(tables.chains.all)]
    public = json.dumps([receipt.to_json() for receipt in rig.receipts()]) + repr([answers, chains, swarm])
    assert "example.com" not in public
    assert swarm.pseudonym_key not in public


@on_sqlite
def test_no_hash_in_a_receipt_recurs_for_an_end_user_but_the_pseudonym(rig):
    """A digest of the id that lacked a salt would be the same in both of Ann's stories, and not in Ben's."""

    def values(user):
        before = len(rig.receipts())
        run = rig.start(on_behalf_of=user, session="main").id
        rig.report(rig.claim(arguments={"amount": 1, "memo": user}, run=run), user, run=run)
        rig.quarantine(run=run)
        rig.swarm.release("alice", on_behalf_of=user)
        rig.finish(run)
        return set(json.dumps([receipt.to_json() for receipt in rig.receipts()[before:]]).split('"'))

    rig.govern(POLICY, PER_END_USER)
    assert (values("ann") & values("ann")) - values("ben") == {rig.core.end_user("ann")}


@on_sqlite
def test_a_pseudonym_is_stable_in_its_swarm_and_needs_no_operators_key(rig, tmp_path):
    first = rig.start(on_behalf_of=USER).receipts[0].end_user
    rig.core.keyring.operator_file.unlink()
    rig.reopen()
    (tmp_path / "other").mkdir()
    other = Rig(tmp_path / "other", "")
    assert rig.start("bob", on_behalf_of=USER).receipts[0].end_user == first != other.core.end_user(USER)
    other.swarm.close()


def test_a_pseudonym_is_the_start_of_an_hmac():
    # Test case 2 of RFC 4231.
    assert pseudonym(b"Jefe".hex(), "what do ya want for nothing?") == "nym-5bdcc146bf60754e6a042426"


@on_sqlite
def test_a_receipt_without_an_end_user_has_no_such_field(rig):
    rig.send(run=rig.run_for(None))
    assert not any("end_user" in receipt.to_json() for receipt in rig.receipts())


@on_sqlite
def test_nobody_can_take_anothers_pseudonym_as_their_id(rig):
    with pytest.raises(Invalid, match="form of a pseudonym"):
        rig.start(on_behalf_of=rig.core.end_user("ann"))


@on_sqlite
def test_a_malformed_end_user_is_refused_and_never_means_everyone(rig):
    rig.quarantine()
    for given in ("", " ann", "a\x01", "x" * 1001, 7):
        for use in (rig.swarm.receipts, rig.swarm.runs, lambda **only: rig.swarm.release("alice", **only)):
            with pytest.raises(Invalid, match="the end user is not valid"):
                use(on_behalf_of=given)
    assert rig.standing() == "quarantined"
