import asyncio
import base64
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from nacl.signing import VerifyKey

import pinfold
from pinfold.audit.checkpoints import Checkpoint, log_key
from pinfold.audit.cosignatures import Quorum
from pinfold.audit.notes import VerifierKey
from pinfold.audit.submissions import Submission
from pinfold.audit.tree import leaf_hash, node_hash
from pinfold.model.keys import PrivateKey
from pinfold.remote.witness import Conflict, Witness
from pinfold.swarm import cosigning
from pinfold.swarm.swarm import core_of
from pinfold.web.server import Address, listening
from pinfold.web.witness import witness_app
from tests.runs.support import until

SIGNER = PrivateKey.generate()
KEY = log_key("s", SIGNER.public_key)
A, B, C = (leaf_hash(each) for each in (b"a", b"b", b"c"))


def asking(old, size, root, *proof, signer=SIGNER, origin=KEY.name):
    return Submission(old, proof, Checkpoint(origin, size, root).sign(signer))


async def test_the_protocols_answers_survive_a_restart(tmp_path):
    Witness(tmp_path, [KEY]).add_checkpoint(asking(0, 1, A))
    witness, good = Witness(tmp_path, [KEY]), asking(1, 2, node_hash(A, B), B)
    async with listening(witness_app(witness), Address()) as url, httpx.AsyncClient() as client:
        for body, status in [
            (asking(0, 1, A, origin="other"), 404),
            (asking(0, 1, A, signer=PrivateKey.generate()), 403),
            (asking(2, 1, A), 400),
            ("old 01\n\n", 400),
            ("x" * 70_000, 413),
            (asking(0, 2, node_hash(A, B)), 409),
            (asking(1, 1, C), 409),
            (asking(1, 2, node_hash(C, B), B), 422),
            (good, 200),
        ]:
            answer = await client.post(f"{url}/add-checkpoint", content=str(body))
            assert answer.status_code == status, body
            assert status != 409 or (answer.text, answer.headers["content-type"]) == ("1\n", "text/x.tlog.size")
    raw = base64.b64decode(answer.text.split()[2])
    message = f"cosignature/v1\ntime {int.from_bytes(raw[4:12])}\n{good.note.text}"
    VerifyKey(base64.b64decode(witness.key.public_key)).verify(message.encode(), raw[12:])
    assert [file.suffix.partition("-")[0] for file in witness.evidence()] == [".fork", ".refused"]


def test_of_racing_histories_one_is_cosigned(tmp_path):
    def offer(number):
        with suppress(Conflict):
            return Witness(tmp_path, [KEY]).add_checkpoint(asking(0, 1, leaf_hash(bytes([number]))))

    with ThreadPoolExecutor(8) as threads:
        assert len(list(filter(None, threads.map(offer, range(8))))) == 1


def test_a_damaged_state_is_not_taken_for_an_empty_one(tmp_path):
    Witness(tmp_path, [KEY]).checkpoint_file(KEY.name).write_text("")
    with pytest.raises(pinfold.Unavailable, match="damaged"):
        Witness(tmp_path, [KEY])


def test_a_quorum_reaches_as_far_as_its_last_member(tmp_path):
    witnesses = [Witness(tmp_path / name, [KEY], name) for name in "xyz"]
    quorum = Quorum([str(each.key) for each in witnesses], 2)
    for witness, asked in zip(witnesses, [asking(0, 1, A), asking(0, 2, node_hash(A, B))], strict=False):
        quorum.see(asked.note.adding(witness.add_checkpoint(asked)))
    assert quorum.require(1)[:2] == (("x", "y"), 1)
    with pytest.raises(pinfold.Invalid, match="x cosigned only 1; z cosigned none"):
        quorum.require(2)
    with pytest.raises(pinfold.Invalid, match="same key"):
        Quorum([str(witnesses[0].key), str(VerifierKey("alias", witnesses[0].key.public_key, 4))])


async def test_the_loop_follows_a_rotation_past_a_silent_witness(tmp_path, database_url, monkeypatch):
    monkeypatch.setattr(cosigning, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr("pinfold.swarm.submitting.ANSWER_SECONDS", 1000)
    with pinfold.Swarm.create(tmp_path / "swarm", database_url=database_url) as swarm, socket.socket() as silent:
        logs = [VerifierKey.parse(swarm.verifier_key())]
        quick, slow = (Witness(tmp_path / name, logs, name) for name in ("quick", "a-slow"))
        silent.bind(("127.0.0.1", 0))
        assert (
            await asyncio.to_thread(swarm.add_witness, "http://{}:{}".format(*silent.getsockname()), str(slow.key))
        ).error
        silent.listen()
        silent.setblocking(False)
        async with listening(witness_app(quick), Address()) as url:
            assert (await asyncio.to_thread(swarm.add_witness, url, str(quick.key))).size == 0
            loop = asyncio.create_task(cosigning.keep_witnessed(core_of(swarm)))
            waiting, _ = await asyncio.get_running_loop().sock_accept(silent)
            with waiting:
                swarm.rotate_operator_key()
                await until(lambda: swarm.witnesses()[1].size == 1)
                swarm.rotate_log_key()
                await until(lambda: swarm.witnesses()[1].size == 2)
                loop.cancel()
                await asyncio.wait([loop])


def test_a_restored_store_is_reported_as_a_fork(cli, spawn, project, tmp_path):
    cli("init", "--bare")
    cli("agent", "add", "alice")
    shutil.copytree(".pinfold", tmp_path / "backup")
    key = cli("key").out.strip()
    process = spawn("witness", key, "--name", "auditor", "--port", 0, "--json", env={"PINFOLD_HOME": tmp_path / "w"})
    witness = process.ready()
    cli("agent", "add", "bob")
    assert cli("witnesses", "add", witness["url"], witness["key"], "--json").json["size"] == 2
    shutil.rmtree(".pinfold")
    shutil.copytree(tmp_path / "backup", ".pinfold")
    for name in ("carol", "dave", "erin"):  # Shorter than the witness's log, as long, and longer.
        assert "FORKED" in cli("witnesses", "add", witness["url"], witness["key"], code=1).err
        cli("agent", "add", name)
    assert cli("witnesses", "list", "--json", code=1).json["forked"]
    assert "has FORKED" in process.err
    assert "may have FORKED" in process.err
    cli("witnesses", "remove", "auditor")
    assert not cli("witnesses", "list").out
