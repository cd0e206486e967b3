import asyncio
import stat

import pytest

import pinfold
from pinfold.model import wire
from tests.remote.support import hang_up


async def test_it_sends_receives_and_acknowledges_with_no_store(host, front, vendor, project):
    bid = await vendor.send("buyer", {"amount": 120}, performative="propose")
    await host.buyer.send("vendor", "Agreed.", in_reply_to=bid)

    (message,) = await vendor.receive()
    assert (message.sender, message.payload, message.in_reply_to) == ("buyer", "Agreed.", bid)
    assert await vendor.receive() == [message]
    await vendor.acknowledge(message)
    assert await vendor.receive() == []

    assert host.mail() == [{"amount": 120}]
    assert [each.evidence["envelope"] for each in vendor.receipts(kind="envelope.send")] == [bid]
    assert [each.name for each in (project / ".pinfold").iterdir()] == ["joined"]
    (key,) = project.rglob("*.key")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert not any(key.read_bytes().strip() in request for _, request in front.seen)


async def test_a_question_finds_its_reply_behind_other_mail(host, vendor):
    await host.buyer.send("vendor", "Unrelated.")
    asking = asyncio.create_task(vendor.ask("buyer", "How many?"))
    while not (mail := host.swarm.inbox("buyer")):
        assert not asking.done()
        await asyncio.sleep(0.01)
    await host.buyer.send("vendor", 40, in_reply_to=mail[0].id)

    assert (await asking).payload == 40
    assert [each.payload for each in await vendor.receive()] == ["Unrelated."]
    with pytest.raises(pinfold.NoReply, match="within 10ms"):
        await vendor.ask("buyer", "And now?", timeout="10ms")


async def test_it_narrows_checks_and_revokes_a_capability(host, vendor):
    (root,) = await vendor.capabilities()
    once = await vendor.attenuate(root.id[:8], uses=1)

    await vendor.check(once[:8], "envelope.send")
    await vendor.send("buyer", "first", capability=once[:8])
    with pytest.raises(pinfold.CapabilityDenied, match="capability_spent"):
        await vendor.send("buyer", "second", capability=once)
    await vendor.revoke(root.id)
    with pytest.raises(pinfold.CapabilityDenied):
        await vendor.send("buyer", "third")

    assert host.mail() == ["first"]
    assert len(list(vendor.receipts(kind="capability.check.deny"))) == 2


async def test_a_send_whose_answer_is_lost_acts_once(host, front, vendor):
    front.lose_once(wire.ENVELOPES)
    await vendor.send("buyer", "retried by the client")
    front.spoil[wire.ENVELOPES] = hang_up
    with pytest.raises(pinfold.Unavailable, match="may have arrived"):
        await vendor.send("buyer", "retried by the caller", idempotency_key="bid")
    front.spoil.clear()
    await vendor.send("buyer", "retried by the caller", idempotency_key="bid")

    assert host.mail() == ["retried by the client", "retried by the caller"]


async def test_clients_that_share_a_folder_keep_each_receipt_once_and_follow_a_rotation(host, vendor, project):
    with pinfold.Remote.open() as other:
        await asyncio.gather(*(each.send("buyer", "hello") for each in (vendor, other, vendor, other)))
        new = await vendor.rotate_key()
        await other.send("buyer", "hello")

    assert host.swarm.agent_info("vendor").key_id == new
    assert [each.id for each in vendor.receipts()] == [each.id for each in host.swarm.receipts(agent="vendor")]
    assert [each.name for each in project.rglob("*.key")] == ["agent.key"]


async def test_a_rotation_whose_answer_is_lost_loses_no_key(host, front, vendor, project):
    before = host.swarm.agent_info("vendor").key_id
    front.spoil[wire.ROTATIONS] = hang_up
    front.spoil[wire.RECEIPTS] = lambda page: page if host.swarm.agent_info("vendor").key_id == before else None
    with pytest.raises(pinfold.Unavailable):
        await vendor.rotate_key()
    front.spoil.clear()

    with pinfold.Remote.open() as restarted:
        await restarted.send("buyer", "with the new key")

    assert host.swarm.agent_info("vendor").key_id != before
    assert [each.name for each in project.rglob("*.key")] == ["agent.key"]
    assert vendor.kept().faults == ()


async def test_a_join_can_be_repeated_and_a_new_token_readmits(host, front, tmp_path):
    token = host.swarm.invite("vendor")
    front.spoil[wire.JOIN] = hang_up
    with pytest.raises(pinfold.Unavailable):
        await pinfold.join(front.url, token)
    with pytest.raises(pinfold.Invalid, match="has joined a host"):
        pinfold.Remote.open()
    front.spoil.clear()
    (await pinfold.join(front.url, token)).close()
    (await pinfold.join(f" {host.url}/\r\n", f"\ufeff{token}\r\n")).close()
    with pytest.raises(pinfold.Invalid):
        await pinfold.join(host.url, token, home=tmp_path / "second")
    assert pinfold.Remote.open().url == host.url

    host.swarm.revoke_agent("vendor")
    with await pinfold.join(host.url, host.swarm.invite("vendor")) as again:
        assert len(list(again.receipts(kind="agent.register"))) == 2
        assert again.kept().faults == ()
    with pinfold.Swarm.create(tmp_path / "other") as other, pytest.raises(pinfold.Invalid, match="another swarm"):
        await pinfold.join(host.url, other.invite("vendor"))
