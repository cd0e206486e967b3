"""`pinfold init`."""

import subprocess
from pathlib import Path

import pytest

from tests.cli.harness import write


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_init_makes_a_swarm_and_an_app_and_says_what_to_try(cli):
    result = cli("init", "my app")

    assert names("my app") == [".pinfold", "app.py", "cases.yaml", "constitution.cedar", "engine.yaml"]
    assert "  cd 'my app'\n  pinfold run assistant hello " in result.out


def test_the_starter_applies_without_a_warning(cli):
    cli("init")

    applied = cli("apply", "--json").json

    assert (applied["app"], applied["warnings"]) == ("starter", [])
    assert cli("agent", "list").rows == [["assistant", "active", "1.00", "standard", "starter", "-"]]


def test_a_bare_swarm_has_no_app_and_its_id_is_in_its_receipts(cli, project):
    made = cli("init", "--bare", "--json").json
    cli("agent", "add", "alice")

    assert names(".") == [".pinfold"]
    assert made == {
        "id": cli("receipts", "--json").json["swarm"],
        "home": str(project / ".pinfold"),
        "admission": "closed",
        "files": [],
    }


def test_git_sees_the_app_and_none_of_the_swarm(cli):
    cli("init")
    subprocess.run(["git", "init", "--quiet"], check=True)

    listed = subprocess.run(["git", "ls-files", "--others", "--exclude-standard"], capture_output=True, check=True)

    assert listed.stdout.split() == [b"app.py", b"cases.yaml", b"constitution.cedar", b"engine.yaml"]


def test_pinfold_home_holds_the_swarm_and_keeps_its_own_gitignore(cli, monkeypatch):
    monkeypatch.setenv("PINFOLD_HOME", "state")
    ignored = write("state/.gitignore", "mine\n")

    cli("init", "code")

    assert names("code") == ["app.py", "cases.yaml", "constitution.cedar", "engine.yaml"]
    assert "store.db" in names("state")
    assert ignored.read_text() == "mine\n"


@pytest.mark.parametrize("name", ["app.py", "cases.yaml", "constitution.cedar", "engine.yaml"])
def test_a_users_file_stops_init_before_it_writes_anything(cli, name):
    mine = write(name, "mine")

    result = cli("init", code=1)

    assert f"would overwrite {name}\nUse --bare" in result.err
    assert (names("."), mine.read_text()) == ([name], "mine")
    cli("init", "--bare")


def test_a_second_init_keeps_the_swarm_and_adds_no_files(cli):
    cli("init", "--bare")
    key = Path(".pinfold/keys/operator.key").read_text()

    assert "there is already a swarm" in cli("init", code=1).err
    assert (names("."), Path(".pinfold/keys/operator.key").read_text()) == ([".pinfold"], key)


def test_a_database_that_is_taken_is_named_and_not_the_new_folder(cli, postgres, monkeypatch):
    monkeypatch.setenv("PINFOLD_DATABASE_URL", postgres.new_database())
    cli("init", "--bare", "first")

    assert "already a swarm in the database of PINFOLD_DATABASE_URL" in cli("init", "second", code=1).err


def test_a_file_is_no_folder(cli):
    write("notes", "")

    assert "notes is not a folder" in cli("init", "notes/inner", code=1).err


def test_other_commands_point_to_init_and_make_no_swarm(cli):
    assert cli("agent", "list", "--json", code=1).json["advice"] == "Run `pinfold init`, or set PINFOLD_HOME."
    assert names(".") == []


def test_the_swarm_can_live_in_either_store(cli, monkeypatch, database_url):
    monkeypatch.setenv("PINFOLD_DATABASE_URL", database_url)
    cli("init")
    cli("apply")

    assert cli("receipts", "--count", "--json").json["agent.register"] == 1
    assert Path(".pinfold/store.db").exists() == (not database_url)
