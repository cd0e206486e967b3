"""A move, a restore or a backup is killed at each of its stages, and then run again."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import pinfold
from pinfold.model.binding import Binding
from pinfold.model.settings import Settings
from pinfold.store import copying, tables
from pinfold.swarm import backups
from pinfold.swarm.core import STORE
from pinfold.swarm.swarm import core_of
from tests.gate.rig import cases, on_sqlite
from tests.released.recorded import KEPT

# Runs a command, and dies just before or just after the first call of a function.
DOOMED = """
import os, pkgutil, signal, sys
from pinfold.cli import main
when, place = sys.argv[1].split()
owner, _, name = place.rpartition(".")
owner = pkgutil.resolve_name(f"pinfold.{owner}")
real = getattr(owner, name)
def dying(*args, **kwargs):
    if when == "after":
        real(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, dying)
main(sys.argv[2:])
"""
BOUND = Binding(token="token", place="a cluster").model_dump_json()


def killed(stage, *command):
    done = subprocess.run([sys.executable, "-c", DOOMED, stage, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def deciding(*urls):
    """Those of the stores that open. Each gets one more receipt."""
    found = []
    for url in urls:
        try:
            with pinfold.Swarm.open(database_url=url) as swarm:
                swarm.add_agent(f"agent{len(swarm.agents())}")
                found.append(url)
        except pinfold.Invalid:
            pass
    return found


def binding(home=None, url=""):
    with pinfold.Swarm.open(home, database_url=url) as swarm:
        return core_of(swarm).database.read(tables.swarm.get).temporal


@pytest.fixture
def swarm(project):
    with pinfold.Swarm.create() as swarm:
        swarm.add_agent("alice")
        core_of(swarm).database.write(lambda tx: tables.swarm.update(tx, {"id": swarm.id}, temporal=BOUND))


MOVE_STAGES = {
    "in the copy": ("before store.copying._close_holes", "file"),
    "after the copy": ("after store.copying.copy", "file"),
    "in the retirement": ("after store.copying.retire", "file"),
    "after the retirement": ("before store.copying.put_in_force", None),
    "at the end": ("after store.copying.put_in_force", "database"),
}


@cases("stage, decides", MOVE_STAGES)
def test_a_killed_move_leaves_at_most_one_swarm_and_can_be_finished(swarm, cli, postgres, stage, decides):
    url = postgres.new_database()

    killed(stage, "move", url)

    assert deciding("", url) == {"file": [""], "database": [url], None: []}[decides]
    cli("init", "--bare", code=1)
    assert cli("move", url, "--json").json["receipts"] == 1 + bool(decides)
    assert deciding("", url) == [url]
    assert binding(url=url) == BOUND


def test_an_abandoned_copy_never_decides(swarm, cli, postgres, project, monkeypatch):
    abandoned, chosen = postgres.new_database(), postgres.new_database()
    cli("backup", "older")
    deciding("")
    killed("after store.copying.copy", "move", abandoned)
    killed("before store.copying.put_in_force", "move", chosen)

    assert f"has been moved to {chosen}" in cli("move", abandoned, code=1).err
    assert "has been moved to" in cli("move", postgres.new_database(), code=1).err
    with monkeypatch.context() as elsewhere:
        # The same swarm, but with fewer receipts than the copy, which is now all that there is of the original.
        elsewhere.setenv("PINFOLD_HOME", str(project / "older"))
        assert "already a swarm" in cli("move", chosen, code=1).err
    monkeypatch.setenv("PINFOLD_DATABASE_URL", chosen)
    for command in (["init", "--bare"], ["receipts"]):
        assert "Run `pinfold move` again" in cli(*command, code=1).err
    assert "already a swarm" in cli("restore", "older", code=1).err

    cli("move", chosen)
    assert deciding("", abandoned, chosen) == [chosen]


def test_a_move_that_loses_the_database_at_its_end_says_how_to_finish(swarm, cli, postgres, monkeypatch):
    url, retire = postgres.new_database(), copying.retire
    with monkeypatch.context() as failing:
        failing.setattr(copying, "retire", lambda *arguments: (retire(*arguments), postgres.stop()))
        try:
            assert "run `pinfold move` again" in cli("move", url, code=1).err
        finally:
            postgres.start()
    cli("move", url)
    assert deciding("", url) == [url]


@on_sqlite
@pytest.mark.parametrize("on_retry", ["refuse", "repeat", "read_only"])
def test_only_a_tool_that_cannot_be_called_again_holds_up_a_move(rig, postgres, on_retry):
    call, url = rig.claim().verdict.id, postgres.new_database()
    rig.core.database.write(lambda tx: tables.calls.update(tx, {"id": call}, on_retry=on_retry))
    if on_retry == "refuse":
        with pytest.raises(pinfold.Invalid, match="alice is calling pay"):
            backups.move(rig.core, url, None)
    else:
        assert backups.move(rig.core, url, None).swarm == rig.swarm.id


@pytest.mark.parametrize("stage", ["after swarm.backups._copy_secrets", "before store.copying._close_holes"])
def test_a_killed_restore_leaves_no_swarm_and_can_be_run_again(swarm, cli, database_url, monkeypatch, stage):
    cli("backup", "monday")
    monkeypatch.setenv("PINFOLD_HOME", "new")
    monkeypatch.setenv("PINFOLD_DATABASE_URL", database_url)

    killed(stage, "restore", "monday")

    assert (deciding(database_url), Path("new/.gitignore").read_text()) == ([], "*\n")
    cli("restore", "monday")
    assert deciding(database_url) == [database_url]
    assert [each.name for each in Path("new").iterdir() if each.is_dir()] == ["keys"]


def test_the_next_backup_removes_what_a_killed_one_left(swarm, cli):
    killed("before swarm.backups._check_keys", "backup", "kept/monday")
    assert list(Path("kept").rglob("*.key")) != []
    cli("backup", "kept/monday")
    assert [each.name for each in Path("kept").iterdir()] == ["monday"]


def test_no_copy_passes_for_the_original_in_its_temporal_namespace(swarm, cli, database_url):
    cli("backup", "monday")
    backups.restore(Path(".pinfold"), Settings.load(home="new", database_url=database_url), None)

    copies = [Binding.of(each) for each in (binding("monday"), binding("new", database_url))]
    assert [(each.token, each.place) for each in copies] == [(None, None)] * 2
    assert len({None, *(each.restored for each in copies)}) == 3
    assert binding() == BOUND


def test_a_store_of_the_first_format_moves_and_is_never_migrated_by_a_refused_command(cli, postgres, project):
    def unpack(home):
        shutil.copytree(KEPT / "0001", home)
        with closing(sqlite3.connect(home / STORE)) as store:
            store.executescript((home / "store.sql").read_text(encoding="utf-8"))

    for name in (".pinfold", "backup"):
        unpack(project / name)
    before, url = (project / ".pinfold" / STORE).read_bytes(), postgres.new_database()

    assert "already a swarm" in cli("restore", "backup", code=1).err
    assert (project / ".pinfold" / STORE).read_bytes() == before

    restored = backups.restore(project / "backup", Settings.load(home="new"), None)
    assert cli("move", url, "--json").json == {"id": restored.swarm, "receipts": restored.size}
    assert deciding("", url) == [url]
