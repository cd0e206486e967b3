import asyncio
import sqlite3
import stat
import threading
from contextlib import closing
from dataclasses import replace

import pytest

import pinfold
from pinfold.model.calls import CallState
from pinfold.model.settings import Settings
from pinfold.store import chunks, log, tables
from pinfold.swarm import backups
from pinfold.swarm.swarm import core_of
from tests.cli.harness import PERMIT_ALL, write
from tests.console.scene import fill
from tests.gate.rig import TABLES, on_postgresql, on_sqlite, together
from tests.runs.support import until


def rows(swarm):
    return swarm._read(lambda tx: {name: each.all(tx) for name, each in TABLES.items()})


def restored(folder, home, url=""):
    backups.restore(folder, Settings.load(home=home, database_url=url), None)
    return pinfold.Swarm.open(home, database_url=url)


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
async def test_a_restored_swarm_is_the_same_and_its_log_goes_on(rig, tmp_path, postgres, target):
    fill(rig)
    older, before = rig.swarm.checkpoint(), rig.everything()

    backups.back_up(rig.core, tmp_path / "backup", True, None)

    with restored(tmp_path / "backup", tmp_path / "new", postgres.new_database() * (target != "sqlite")) as swarm:
        after = rows(swarm)
        assert [replace(row, temporal=None) for row in after.pop("swarm")] == before.pop("swarm")
        assert after.pop("runs") == [replace(row, held=True, resume="restored") for row in before.pop("runs")]
        assert after.pop("calls") == [
            replace(row, state=CallState.UNKNOWN) if row.state is CallState.CLAIMED else row
            for row in before.pop("calls")
        ]
        assert after == before | {"log_holes": []}
        await swarm.agent("alice").send("carol", "still here")
        swarm.add_agent("newcomer")
        assert swarm.verify(key=rig.swarm.verifier_key(), checkpoints=[older]).size == len(before["receipts"]) + 4
    keys = [file for folder in ("backup", "new") for file in (tmp_path / folder).rglob("*.key")]
    assert {stat.S_IMODE(file.stat().st_mode) for file in keys} == {0o600}


def test_a_backup_of_a_busy_swarm_is_of_one_moment(rig, tmp_path):
    def sending(name):
        while not (tmp_path / "backup").exists():
            rig.send(name, "bob")

    together(
        lambda: sending("alice"),
        lambda: sending("carol"),
        lambda: backups.back_up(rig.core, tmp_path / "backup", False, None),
    )

    assert list((tmp_path / "backup").rglob("*.key")) == []
    with restored(tmp_path / "backup", tmp_path / "new") as swarm:
        counts = swarm.receipt_counts()
        assert swarm.verify().size == sum(counts.values())
        assert counts.get("envelope.send", 0) == len(swarm.inbox("bob", 10_000))


@on_postgresql
def test_receipts_that_the_log_had_passed_over_are_not_lost(rig, tmp_path, monkeypatch):
    def hide(tx):
        hidden = tables.receipts.all(tx)[-3:]
        for row in hidden:
            tables.receipts.delete(tx, seq=row.seq)
        return hidden

    def commit_late(tx):
        for row in late:
            tx._connection.execute(
                "INSERT INTO receipts (seq, id, kind, agent, time, document) VALUES (%s, %s, %s, %s, 0, %s)",
                (row.seq, row.id, row.kind, row.agent, row.document.model_dump_json(exclude_none=True)),
            )
        if not log.holes.all(tx):
            log.holes.insert(tx, log.HoleRow(late[0].seq, late[-1].seq, ()))

    size = rig.core.sequencer.catch_up()
    rig.core.database.after_commit = lambda: None
    rig.send()
    late = rig.core.database.write(hide)
    rig.send("carol")
    rig.core.sequencer.catch_up()
    rig.core.database.write(commit_late)
    monkeypatch.setattr(rig.core.sequencer, "catch_up", lambda: None)

    assert backups.back_up(rig.core, tmp_path / "backup", False, None) == size + 6
    with restored(tmp_path / "backup", tmp_path / "new") as swarm:
        assert swarm.verify().size == size + 6


@on_sqlite
def test_a_move_keeps_everything_and_nothing_is_decided_at_the_old_place(rig, postgres):
    fill(rig)
    older, before, url = rig.swarm.checkpoint(), rig.everything(), postgres.new_database()

    backups.move(rig.core, url, None)

    with pytest.raises(pinfold.Unavailable):
        rig.send()
    with pytest.raises(pinfold.Unavailable):
        chunks.keep(rig.core.database, b"what a run in flight would store", "run")
    with pytest.raises(pinfold.Invalid, match="moved to PostgreSQL"):
        pinfold.Swarm.open(rig.swarm.home)
    with pinfold.Swarm.open(rig.swarm.home, database_url=url) as swarm:
        assert rows(swarm) == before
        swarm.add_agent("newcomer")
        assert swarm.verify(checkpoints=[older]).size == len(before["receipts"]) + 1


def test_a_damaged_store_is_not_moved_and_its_backup_is_kept_but_fails(cli, team, project, postgres):
    cli("send", "hello", "--from", "alice", "--to", "bob")
    url = postgres.new_database()
    with closing(sqlite3.connect(".pinfold/store.db")) as store, store:
        store.execute("UPDATE receipts SET document = replace(document, 'bob', 'eve')")

    assert "Nothing was moved" in cli("move", url, code=1).err
    assert "kept/store.db, position" in cli("backup", "kept", code=1).err

    assert (project / "kept" / "store.db").is_file()
    with pytest.raises(pinfold.Invalid, match="no swarm"):
        pinfold.Swarm.open(database_url=url)
    cli("send", "still here", "--from", "alice", "--to", "bob")


async def test_a_move_is_refused_while_a_tool_runs_and_a_run_in_flight_goes_on_after_it(temporal, project, postgres):
    app, url = pinfold.App("moving", constitution=None), postgres.new_database()
    began, go = threading.Event(), threading.Event()

    @app.tool
    def measure(text: str) -> int:
        began.set()
        go.wait()
        return len(text)

    @app.agent
    async def clerk() -> int:
        first = await pinfold.call(measure, text="x" * 50_000)
        return first + await pinfold.call(measure, text=(await pinfold.ask("customer", "More?")).payload)

    with pinfold.Swarm.create() as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            swarm.activate(write("rules.cedar", PERMIT_ALL))
            swarm.add_agent("customer")
            run = await client.start(clerk)
            await until(began.is_set)
            try:
                with pytest.raises(pinfold.Invalid, match="clerk is calling measure"):
                    await asyncio.to_thread(backups.move, core_of(swarm), url, None)
            finally:
                go.set()
            await until(lambda: swarm.inbox("customer"))
        backups.move(core_of(swarm), url, None)

    with pinfold.Swarm.open(database_url=url) as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            await swarm.agent("customer").send("clerk", "y" * 50_000, in_reply_to=swarm.inbox("customer")[0].id)
            assert await (await client.attach(run.id)).result() == 100_000


def test_the_commands_refuse_to_lose_anything(cli, team, project, postgres, monkeypatch):
    cli("send", "hello", "--from", "alice", "--to", "bob")
    made = cli("backup", "monday", "--json").json
    cli("backup", "damaged")
    with closing(sqlite3.connect("damaged/store.db")) as store, store:
        store.execute("UPDATE receipts SET document = replace(document, 'bob', 'eve')")

    assert "exists already" in cli("backup", "monday", code=1).err
    assert "store.db is not a folder" in cli("backup", "monday/store.db/inside", code=1).err
    assert "not a PostgreSQL URL" in cli("move", "nonsense", code=1).err
    assert "Nothing was moved" in cli("move", f"{postgres.new_database()}_absent", code=1).err
    assert "already a swarm" in cli("restore", "monday", code=1).err
    cli("backup", "keyless", "--no-keys")
    taken = postgres.new_database()
    pinfold.Swarm.create(project / "other", database_url=taken).close()
    assert "already a swarm" in cli("move", taken, code=1).err
    cli("send", "still here", "--from", "alice", "--to", "bob")

    monkeypatch.setenv("PINFOLD_HOME", str(project / "other"))
    assert "differs from the backup's" in cli("restore", "monday", code=1).err
    monkeypatch.setenv("PINFOLD_HOME", str(project / "new"))
    assert "is not a backup" in cli("restore", "nowhere", code=1).err
    assert "damaged/store.db, position" in cli("restore", "damaged", code=1).err
    for junk in (b"", b"not a database" * 100):
        (project / "damaged" / "store.db").write_bytes(junk)
        said = cli("restore", "damaged", code=1).err
        assert ("Nothing was restored" in said, "partial" in said) == (True, False)
    assert cli("restore", "monday", "--json").json == {"id": made["id"], "receipts": made["receipts"], "held": False}
    assert cli("move", postgres.new_database(), "--json").json["receipts"] == made["receipts"]
    monkeypatch.setenv("PINFOLD_HOME", str(project / "bare"))
    assert "The backup has no keys" in cli("restore", "keyless").out


def test_a_running_process_decides_nothing_once_the_store_is_newer(rig):
    rig.send().or_raise()
    rig.core.database.write(lambda tx: tables.swarm.update(tx, {"id": rig.core.id}, upgraded_to="9999"))

    with pytest.raises(pinfold.Unavailable, match="upgraded to format 9999"):
        rig.send()
    assert len(rig.mail()) == 1
