import json
import os

import pytest

import pinfold
from pinfold.audit.bundle import read_bundle, verify_bundle
from pinfold.audit.checkpoints import Checkpoint
from pinfold.audit.notes import Note, VerifierKey
from pinfold.audit.records import CONTENT
from pinfold.audit.tree import subtrees
from pinfold.model import wire
from pinfold.swarm import exporting


def contents(file):
    return [json.loads(each["body"]) for each in read_bundle(file) if each["type"] == CONTENT]


async def test_a_vendor_proves_its_bid_when_the_host_withheld_it_and_is_gone(host, front, vendor, project):
    front.spoil[wire.RECEIPTS] = lambda page: page | {"records": [r for r in page["records"] if r["type"] != CONTENT]}
    await vendor.rotate_key()
    await vendor.send("buyer", {"amount": 120})
    host.swarm.add_agent("rival")
    await host.buyer.send("rival", "between others")
    key = host.swarm.verifier_key()
    await vendor.sync()
    front.spoil[wire.RECEIPTS] = lambda _: None

    kept = await vendor.export(file := project / "bid.jsonl")

    report = verify_bundle(file, key)
    assert (report.sealed_by, report.receipts, report.size) == ("agent:vendor", kept.receipts, kept.size)
    assert contents(file) == [{"amount": 120}]
    assert "rival" not in file.read_text()


async def test_others_traffic_takes_no_room_and_a_torn_sync_is_dropped(host, vendor, project):
    start = (await vendor.sync()).size
    (records,) = project.rglob("records.jsonl")
    before = records.read_bytes()
    records.write_bytes(before + b'{"position": 9, "cut')
    for _ in range(5):
        await host.buyer.send("buyer", "a note")
        kept = await vendor.sync()

    assert records.read_bytes() == before
    *gaps, _ = json.loads(records.with_name("state.json").read_text())["tail"]
    assert [(gap["position"], gap["count"]) for gap in gaps] == list(subtrees(start, kept.size))
    await vendor.export(project / "b.jsonl")
    assert verify_bundle(project / "b.jsonl", kept.key).size == kept.size == sum(host.swarm.receipt_counts().values())

    records.write_bytes(records.read_bytes().replace(b"buyer", b"bayer"))
    with pytest.raises(pinfold.Invalid, match="is damaged"):
        await vendor.export(project / "b.jsonl")


@pytest.mark.parametrize(("later_sends", "change"), [(0, "has shrunk"), (3, "has been rewritten")])
async def test_a_fork_stops_the_agent_until_a_person_dismisses_it(
    host, front, vendor, cli, caplog, later_sends, change
):
    restore = host.back_up(front)
    await vendor.send("buyer", {"amount": 120})
    held = vendor.kept()
    restore()
    for _ in range(later_sends):
        await host.buyer.send("buyer", "another history")

    with pytest.raises(pinfold.LogForked, match=change):
        await vendor.sync()

    assert [each.levelname for each in caplog.records if "FORKED" in each.message] == ["CRITICAL"]
    asked = len(front.seen)
    with pinfold.Remote.open() as restarted:
        for attempt in (restarted.send("buyer", "more"), restarted.receive(), restarted.sync()):
            with pytest.raises(pinfold.LogForked):
                await attempt
    assert len(front.seen) == asked
    assert "FORKED" in cli("host", "list").out

    evidence = vendor.home / cli("host", "dismiss", "--json").json["evidence"]
    kept, offered = (Note.parse((evidence / f"{name}.checkpoint").read_text()) for name in ("kept", "offered"))
    key = VerifierKey.parse(held.key)
    assert str(kept) == held.checkpoint
    assert Checkpoint.verified(kept, key).root != Checkpoint.verified(offered, key).root
    assert verify_bundle(evidence / "bundle.jsonl", held.key).size == held.size
    assert contents(evidence / "bundle.jsonl") == [{"amount": 120}]
    await vendor.send("buyer", "in the new history")
    assert vendor.kept().faults == ()


async def test_a_receipt_that_was_promised_and_never_logged_is_reported(front, vendor, project):
    await vendor.send("buyer", "honest", idempotency_key="bid")
    front.spoil[wire.ENVELOPES] = lambda v: v | {"receipts": [*v["receipts"], v["receipts"][0] | {"id": "ab" * 32}]}
    await vendor.send("buyer", "honest", idempotency_key="bid")
    assert vendor.kept().faults == ()

    for promise in project.rglob("promised/*"):
        os.utime(promise, (0, 0))

    (fault,) = (await vendor.sync()).faults
    assert "lacks 1 " in fault
    assert "ab" * 32 in fault


async def test_it_follows_the_hosts_log_key_and_a_log_of_many_pages(host, front, vendor, project, monkeypatch):
    monkeypatch.setattr(exporting.party_page, "__defaults__", (2,))
    first = host.swarm.verifier_key()
    host.swarm.rotate_log_key()
    for _ in range(3):
        await host.buyer.send("vendor", "hello")
    asked = len(front.seen)

    await vendor.export(project / "b.jsonl")

    assert len(front.seen) - asked > 1
    assert len(list(vendor.receipts(kind="envelope.deliver"))) == 3
    assert verify_bundle(project / "b.jsonl", first) == verify_bundle(project / "b.jsonl", host.swarm.verifier_key())


async def test_the_agents_name_under_another_key_is_reported(host, vendor, project):
    (key,) = project.rglob("agent.key")
    stolen = key.read_text()
    await vendor.rotate_key()
    key.write_text(stolen)

    assert "not the one kept here" in vendor.kept().faults[0]
