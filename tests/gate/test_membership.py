"""Admission, passports and keys."""

import shutil
import stat

import pytest

from pinfold import CapabilityDenied, Envelope, Invalid, Recipient, Swarm
from pinfold.model.content import Content
from pinfold.model.errors import NotAuthentic
from pinfold.model.identity import Revocation
from pinfold.swarm import orders
from tests.gate.rig import in_open_swarm, reason


def key_files(rig):
    return sorted((rig.core.home / "keys").rglob("*.key"))


def test_a_closed_swarm_refuses_a_stranger_and_keeps_nothing_of_it(rig):
    before = rig.everything(), key_files(rig)
    with pytest.raises(CapabilityDenied, match="admission_closed"):
        rig.swarm.register("dave")
    assert (rig.everything(), key_files(rig)) == before


@in_open_swarm
def test_an_open_swarm_admits_a_stranger_at_the_lowest_tier_without_the_operator(rig):
    rig.core.keyring.operator_file.unlink()
    rig.reopen()
    rig.swarm.register("dave")
    dave = rig.swarm.agent_info("dave")
    assert (dave.tier, dave.roles, reason(rig.send("dave"))) == ("minimal", (), "allow")


@in_open_swarm
def test_a_stranger_cannot_take_a_name_or_undo_an_eviction(rig):
    passport = orders.new_passport(rig.core, "dave", "python")
    with pytest.raises(NotAuthentic):
        rig.gate.register(passport.model_copy(update={"framework": "other"}))
    rig.gate.register(passport)
    rig.evict("dave")
    assert rig.gate.register(passport).receipts == ()
    for name in ("alice", "dave"):
        with pytest.raises(Invalid, match="already an agent named"):
            rig.swarm.register(name)
    assert reason(rig.send("dave")) == "subject_evicted"


def test_an_expired_passport_is_renewed_without_lifting_a_quarantine(rig):
    rig.swarm.add_agent("dave", expires="1h")
    rig.quarantine("dave")
    with pytest.raises(Invalid, match="Release it instead"):
        rig.swarm.readmit("dave")
    rig.wait("1h")
    assert reason(rig.send("dave")) == "passport_expired"
    rig.swarm.readmit("dave")
    assert (reason(rig.send("dave")), rig.reputation("dave")) == ("subject_quarantined", "0.70")


def test_a_readmitted_agents_old_key_signs_nothing(rig):
    payload = Content.of("stale", "the payload")
    fields = {"recipient": Recipient.for_agent("bob"), "payload_digest": payload.digest}
    stale = rig.core.actor("alice").sign(Envelope, None, **fields)
    rig.swarm.revoke_agent("alice")
    rig.swarm.readmit("alice")
    with pytest.raises(NotAuthentic, match="no longer alice's"):
        rig.gate.submit(stale, payload)
    assert rig.send(payload="fresh").allowed
    assert rig.mail() == ["fresh"]


async def test_an_agent_revokes_only_itself_and_not_to_escape_a_quarantine(rig):
    assert reason(rig.core.actor("alice").submit(Revocation, None, agent="bob")) == "subject_mismatch"
    rig.quarantine()
    with pytest.raises(CapabilityDenied, match="subject_quarantined"):
        await rig.swarm.agent("alice").resign()
    assert (rig.standing("alice"), rig.standing("bob")) == ("quarantined", "active")


def test_an_order_that_names_a_run_is_refused(rig):
    with pytest.raises(Invalid, match="operator takes no part in runs"):
        rig.gate.submit(orders.order(rig.core, Revocation, agent="alice", run=rig.start().id))


def test_any_printable_name_is_an_agent_and_no_other(rig):
    for name in ("../../up", "Ünï 😀", "x" * 128, "operator", "a'; --%(name)s"):
        rig.swarm.add_agent(name)
        assert rig.send(name, name).allowed
    for name in ("", " a", "a\x01", "a\n", "x" * 129):
        with pytest.raises(Invalid, match="the agent is not valid"):
            rig.swarm.add_agent(name)
        with pytest.raises(Invalid, match="there is no agent named"):
            rig.swarm.agent(name)
    assert len(key_files(rig)) == 2 + 3 + 5


def test_keys_are_private_files_and_never_in_the_store(rig):
    rig.send(capability=rig.issue())
    files = key_files(rig)
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600] * 5
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in {rig.core.home, *(f.parent for f in files)}} == {0o700}
    rows = repr(rig.everything())
    assert rig.core.operator.key.public_key in rows
    assert [file for file in files if file.read_text().strip() in rows] == []


def test_a_worker_runs_on_mounted_secrets_without_the_operators_key(rig):
    """As an orchestrator mounts them: links to read-only files, here saved on Windows."""
    mount = rig.folder / "mount"
    (mount / "agents").mkdir(parents=True)
    for file in set(key_files(rig)) - {rig.core.keyring.operator_file}:
        data = rig.folder / file.name
        data.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().strip() + b"\r\n")
        data.chmod(0o444)
        (mount / file.relative_to(rig.core.home / "keys")).symlink_to(data)
    shutil.rmtree(rig.core.home / "keys")
    rig.reopen(keys_dir=mount)
    assert rig.send().allowed
    assert rig.report(rig.claim()).allowed
    rig.quarantine()
    with pytest.raises(Invalid, match="cannot read the key of the operator"):
        rig.swarm.release("alice")


def test_reading_needs_no_key_and_a_wrong_key_is_named(rig):
    rig.send()
    with Swarm.create(rig.folder / "other") as other:
        rig.reopen(keys_dir=other.home / "keys")
    assert rig.mail() == ["hello"]
    with pytest.raises(Invalid, match="is not the log key of the swarm"):
        rig.send()
    rig.core.keyring.log_file.write_text("damaged")
    with pytest.raises(Invalid, match="is not a Pinfold key"):
        rig.send()
