import asyncio
import signal
from functools import partial

import pytest

import pinfold
from pinfold.audit.notes import VerifierKey
from pinfold.remote.witness import Witness
from pinfold.web.server import Address, listening
from pinfold.web.witness import witness_app
from tests.remote.support import Host


def test_verify_needs_a_quorum_over_every_receipt_that_it_shows(cli, spawn, tmp_path):
    cli("init", "--bare")
    key = cli("key").out.strip()
    process = spawn("witness", key, "--port", 0, "--json", env={"PINFOLD_HOME": tmp_path / "w"})
    witness = process.ready()
    cli("witnesses", "add", witness["url"], witness["key"])
    cli("agent", "add", "alice")
    check = "verify", "log.jsonl", "--key", key, "--witness", witness["key"]
    cli("export", "log.jsonl")
    assert cli(*check, "--json").json["witnessed_size"] == 1
    assert cli("verify", "--witness", witness["key"], "--json").json["witnesses"] == [witness["id"]]
    assert "quorum of 2" in cli(*check, "--quorum", 2, code=1).err
    process.stop(signal.SIGTERM)
    cli("agent", "add", "bob")
    cli("export", "log.jsonl")
    assert "cosigned only 1" in cli(*check, code=1).err
    cli("export", "log.jsonl", "--agent", "alice")
    assert "The first 1 are cosigned" in cli(*check).out


async def test_a_joined_agents_own_bundle_keeps_the_cosignatures_that_cover_it(tmp_path):
    with Host(tmp_path / "host") as host:
        key = host.swarm.verifier_key()
        witness = Witness(tmp_path / "witness", [VerifierKey.parse(key)])
        vendor = await pinfold.join(host.url, host.swarm.invite("vendor"), home=tmp_path / "vendor")
        host.allow("vendor")
        await vendor.send("buyer", "a bid")
        async with listening(witness_app(witness), Address()) as url:
            cosigned = await asyncio.to_thread(host.swarm.add_witness, url, str(witness.key))
        for _ in range(2):
            await host.buyer.send("buyer", "the log grows")
            await vendor.export(tmp_path / "bid.jsonl")
        check = partial(pinfold.verify_bundle, tmp_path / "bid.jsonl", key, witnesses=[str(witness.key)])
        assert check().witnessed_size == cosigned.size < check().size

        await vendor.send("buyer", "a bid that no witness has seen")
        await vendor.export(tmp_path / "bid.jsonl")
        vendor.close()
        with pytest.raises(pinfold.Invalid, match="0 of the 1 witnesses"):
            check()
