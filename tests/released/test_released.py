import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import pinfold
from pinfold.model.settings import Settings
from pinfold.store.schema import REVISION
from pinfold.swarm import backups
from pinfold.swarm.core import STORE, Core
from tests.gate.rig import START
from tests.released.recorded import KEPT

FORMATS = sorted(KEPT.iterdir())
each_format = pytest.mark.parametrize("kept", FORMATS, ids=[each.name for each in FORMATS])


def evidence(kept):
    return {"key": (kept / "verifier.txt").read_text(), "checkpoints": [(kept / "older.checkpoint").read_text()]}


def receipts_in(bundle):
    records = map(json.loads, bundle.read_bytes().splitlines())
    return [record for record in records if record["type"] == "pinfold.receipt"]


@pytest.fixture
def swarm(kept, tmp_path, database_url):
    """On SQLite it is opened where it lies, and on PostgreSQL it is restored as a backup."""
    home = shutil.copytree(kept, tmp_path / "kept")
    for key in home.rglob("*.key"):
        key.chmod(0o600)
    with closing(sqlite3.connect(home / STORE)) as store:
        store.executescript((kept / "store.sql").read_text(encoding="utf-8"))
        store.execute("PRAGMA journal_mode=WAL")
    settings = Settings.load(home=tmp_path / "restored" if database_url else home, database_url=database_url)
    if database_url:
        backups.restore(home, settings, None)
    with pinfold.Swarm(Core.open(settings, lambda: START)) as swarm:
        yield swarm


def test_todays_format_is_kept():
    assert KEPT / REVISION in FORMATS


@each_format
@pytest.mark.parametrize("name", ["log.jsonl", "alice.jsonl"])
def test_a_kept_bundle_verifies(kept, name):
    assert pinfold.verify_bundle(kept / name, **evidence(kept)).receipts == len(receipts_in(kept / name)) > 10


@each_format
async def test_a_kept_store_opens_whole_and_goes_on(kept, swarm):
    receipts = receipts_in(kept / "log.jsonl")
    assert [receipt.id for receipt in swarm.receipts()] == [receipt["id"] for receipt in receipts]
    assert swarm.receipt_counts() == Counter(receipt["kind"] for receipt in receipts)
    assert [message.payload for message in swarm.inbox("carol")] == [{"order": "Zoë's"}]
    assert "no-leaks" in str(swarm.why("plain"))
    with pytest.raises(pinfold.Denied, match="quarantined"):
        await swarm.agent("plain").send("alice", "hello")
    with pytest.raises(pinfold.ConstitutionDenied):
        await swarm.agent("carol").send("alice", "psst", tags=["leak"])

    swarm.person("olive").approve(swarm.approvals()[0])
    swarm.resolve(swarm.unknown_outcomes()[0].id, happened=False, force=True)
    swarm.answer(swarm.prompts()[0].id, "yes")
    swarm.release("plain")
    await swarm.agent("warden").countersign("bob")
    await swarm.agent("alice").send("carol", "still here")

    assert swarm.verify(**evidence(kept)).size > len(receipts)
