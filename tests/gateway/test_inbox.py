import asyncio

from pinfold.model import wire
from tests.gate.rig import on_sqlite
from tests.gateway.support import Vendor
from tests.runs.support import until


async def waiting(rig, vendor, query):
    """A long poll, once the gateway has taken it."""
    before = len(rig.everything()["nonces"])
    poll = asyncio.create_task(vendor.mail(query))
    await until(lambda: len(rig.everything()["nonces"]) > before)
    return poll


async def test_a_long_poll_ends_when_mail_comes_and_mail_stays_until_it_is_acknowledged(rig, vendor):
    poll = await waiting(rig, vendor, "?wait=30")
    assert not poll.done()
    first = rig.send("bob", "vendor").id

    assert [each["id"] for each in await poll] == [first]
    second = rig.send("bob", "vendor").id
    assert [each["id"] for each in await vendor.mail()] == [first, second]
    assert [each["id"] for each in await vendor.mail("?limit=1")] == [first]
    assert [await vendor.ask(*vendor.acknowledging(first)) for _ in range(2)] == [{"count": 1}, {"count": 0}]
    assert [each["id"] for each in await vendor.mail()] == [second]


@on_sqlite
async def test_a_recipient_is_not_told_the_salt(rig, vendor):
    rig.send("bob", "vendor", "hi")

    (mail,) = (await vendor.ask(wire.INBOX))["mail"]

    assert mail["content"] == {"encoding": "text", "body": "aGk="}


@on_sqlite
async def test_expired_mail_is_not_handed_out(rig, vendor):
    rig.send("bob", "vendor", lifetime="10s")
    rig.wait("10s")

    assert await vendor.mail("?wait=0.01") == []


@on_sqlite
async def test_an_evicted_vendor_can_only_read_its_mail_and_its_evidence(rig, vendor):
    rig.send("bob", "vendor")
    offence = await vendor.ask(*vendor.sending(tags=["spam"]))
    rig.gate.advance(offence["receipts"][-1]["evidence"]["chain"])

    assert (await vendor.ask(*vendor.sending()))["denial"]["deny_reason"] == "subject_evicted"
    assert len(await vendor.mail()) == 1
    assert "enforcement.evict" in [record.get("kind") for record in (await vendor.ask(wire.RECEIPTS))["records"]]


async def test_a_revoked_key_neither_reads_nor_drops_the_mail_that_waits_for_the_next(rig, vendor):
    sent = rig.send("bob", "vendor").id
    rig.swarm.revoke_agent("vendor")

    assert (await vendor.mail(), await vendor.ask(*vendor.acknowledging(sent))) == ([], {"count": 0})
    successor = await Vendor(rig, vendor.http, "vendor").admitted()
    assert [each["id"] for each in await successor.mail()] == [sent]


async def test_a_send_that_is_signed_anew_is_decided_once(rig, vendor):
    ask = vendor.sending()

    first, second = await asyncio.gather(vendor.ask(*ask), vendor.ask(*ask))

    assert (first, rig.mail()) == (second, ["a bid"])
