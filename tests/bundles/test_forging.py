"""The operator has the log's key and its own, and no agent's."""

import json

import pytest

from pinfold.audit.bundle import verify_bundle
from pinfold.audit.claims import BASES
from pinfold.audit.recollection import Recollection
from pinfold.audit.records import BadRecord, Inconsistent
from pinfold.model.documents import Author
from pinfold.model.envelope import Envelope
from pinfold.model.keys import PrivateKey, key_id
from pinfold.model.receipt import ReceiptKind
from tests.bundles.forging import index_of, rewritten, save
from tests.gate.rig import cases, on_sqlite


def test_a_rewritten_history_passes_alone_and_fails_against_an_older_checkpoint(tender, tmp_path):
    lines = tender.lines()
    assert verify_bundle(rewritten(tender.rig.core, lines, tmp_path / "same"), tender.key, checkpoints=[tender.older])
    lines[index_of(lines, "envelope.send", "alice")]["time"] = "2030-01-08T12:00:00.000000Z"
    late = rewritten(tender.rig.core, lines, tmp_path / "late")
    assert verify_bundle(late, tender.key).extends == ()
    fault = tender.fault(late, checkpoints=[tender.older])
    assert isinstance(fault, Inconsistent)
    assert "are not those of the older checkpoint" in fault.message


def test_a_tail_that_the_operator_cut_off_fails_against_an_older_checkpoint(tender, tmp_path):
    lines = tender.lines()
    short = rewritten(tender.rig.core, lines[: index_of(lines, "capability.issue")], tmp_path / "short")
    assert "tail was cut off" in tender.fault(short, checkpoints=[tender.older]).advice


def test_an_older_checkpoint_counts_only_if_the_log_signed_it(tender):
    origin, size, rest = tender.older.split("\n", 2)
    fault = tender.fault(tender.whole, checkpoints=[f"{origin}\n{int(size) - 1}\n{rest}"])
    assert "not signed by any key of this log" in fault.message


def signed_by_a_stranger(lines, at):
    request = {name: value for name, value in lines[at]["request"].items() if name not in ("signature", "key_id")}
    author = Author(request["swarm"], request["signer"], PrivateKey.generate())
    lines[at]["evidence"]["envelope"], text = author.sign_json(Envelope, **request)
    lines[at]["request"] = json.loads(text)


def with_another_payload(lines, at):
    lines[at]["request"]["payload_digest"] = "0" * 64
    lines[at]["evidence"]["envelope"] = Envelope(**lines[at]["request"]).id


def evidence(offset=0, **changes):
    return lambda lines, at: lines[at + offset]["evidence"].update(changes)


@cases(
    ("forge", "said"),
    {
        "no request": (lambda lines, at: lines[at].pop("request"), "has no signed request"),
        "another key": (signed_by_a_stranger, "not signed with the key that agent:alice had"),
        "another payload": (with_another_payload, "does not bear the signature of agent:alice"),
        "another sender": (lambda lines, at: lines[at].update(agent="carol"), "`agent` is not what agent:alice signed"),
        "another recipient": (evidence(to="carol"), "`to` is not what"),
        "another purpose": (evidence(purpose="handoff"), "`purpose` is not what"),
        "another envelope": (evidence(envelope="0" * 64), "`envelope` is not what"),
        "another kind": (lambda lines, at: lines[at].update(kind="agent.revoke"), "cannot rest on a pinfold.envelope"),
        "sent twice": (lambda lines, at: lines.insert(at, lines[at]), "has taken effect before"),
        "delivered twice": (lambda lines, at: lines.insert(at + 2, lines[at + 2]), "has taken effect before"),
        "delivered as another's": (evidence(2, **{"from": "carol"}), "carol signed no such envelope"),
        "delivered elsewhere": (lambda lines, at: lines[at + 2].update(agent="carol"), "no such envelope for carol"),
        "dropped": (lambda lines, at: lines.pop(at), "which is not in the log before it"),
        "another constitution": (
            lambda lines, at: lines[index_of(lines, "constitution.activate") + 1]["request"].update(policy=""),
            "does not bear the signature of operator",
        ),
    },
)
def test_the_operator_cannot_invent_a_bid(tender, tmp_path, forge, said):
    lines = tender.lines()
    forge(lines, index_of(lines, "envelope.send", "alice"))
    assert said in tender.fault(rewritten(tender.rig.core, lines, tmp_path / "forged")).message


@on_sqlite
def test_a_bid_under_a_key_of_the_operators_making_is_shown_and_fails_against_the_agents_own(rig, tmp_path):
    key, file, first = rig.swarm.verifier_key(), tmp_path / "bundle", rig.core.agent("alice").key_id
    rig.swarm.revoke_agent("alice")
    rig.swarm.readmit("alice")
    rig.send("alice", "bob", {"amount": 1}).or_raise()
    rig.swarm.export(file, agent="alice")
    found = verify_bundle(file, key)
    again, unproven = found.warnings
    assert "agent:alice was admitted again" in again
    assert "Nothing here shows that alice's key is its own" in unproven
    with pytest.raises(BadRecord, match="not with the one given") as caught:
        verify_bundle(file, key, agent_keys={"alice": [first]})
    named = json.loads(file.read_bytes().splitlines()[caught.value.line - 1])
    assert (named["kind"], named["position"]) == ("agent.register", found.keys[-1].position)
    assert key_id(found.keys[-1].public_key) != first
    assert verify_bundle(file, key, agent_keys={"alice": [first, found.keys[-1].public_key]}).warnings == ()
    with pytest.raises(BadRecord, match="no agent named 'alicia'"):
        verify_bundle(file, key, agent_keys={"alicia": [first]})


def test_a_partys_bundle_is_trusted_only_with_the_partys_own_key(tender):
    (warning,) = verify_bundle(tender.alices, tender.key).warnings
    assert "--agent-key" in warning
    own = tender.rig.core.agent("alice").key_id
    assert verify_bundle(tender.alices, tender.key, agent_keys={"alice": [own]}).warnings == ()


def test_a_view_cannot_pass_for_another_agents(tender, tmp_path):
    lines = tender.lines(tender.alices)
    lines[0]["party"] = "carol"
    assert "not about carol" in tender.fault(save(tmp_path / "renamed", lines)).message


@pytest.mark.parametrize("width", [1, 500])
def test_what_no_longer_fits_in_memory_is_still_recalled(width):
    recalled = Recollection(in_memory=7)
    for number in range(0, 100, 2):
        recalled.add(str(number).zfill(width))
    assert [number for number in range(100) if str(number).zfill(width) in recalled] == list(range(0, 100, 2))
    recalled.close()


def test_only_what_the_gate_does_by_itself_needs_no_signed_request():
    chains = {"detect", "coach", "quarantine", "evict", "evict_timeout"}
    by_the_gate = {"constitution.evaluate.pass", "envelope.deliver", "label.remove", "approval.expire"}

    assert set(ReceiptKind) - set(BASES) == by_the_gate | {f"enforcement.{stage}" for stage in chains}
