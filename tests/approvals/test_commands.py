"""`pinfold approvals`, `approve`, `reject` and `person`."""

import json
from pathlib import Path

import pytest

from pinfold.cli.approvals import waiting_lines
from pinfold.store import streams
from tests.approvals.support import PUBLIC
from tests.cli.harness import write
from tests.gate.rig import PERMIT, on_sqlite


@pytest.fixture
def send(cli):
    cli("init", "--bare")
    cli("agent", "add", "alice")
    cli("constitution", "activate", write("policy.cedar", PUBLIC + PERMIT))

    def send(text, code):
        return cli(
            "send", "--from", "alice", "--to", "alice", text, "--tag", "public", "--idempotency-key", "k", code=code
        )

    return send


def test_a_person_with_a_key_of_their_own_sees_all_and_approves(cli, send):
    text = 'café\n  needs nobody\x1b[2J\u202e\u200b\U000e0041\ufe0f"' + "x" * 5000
    assert "waits for the approval" in send(text, 1).err
    listed, shown = cli("approvals", "--json").json, cli("approvals").out

    assert (listed["content"], listed["needs"], listed["recipients"]) == (text, {"finance": 1}, ["alice"])
    *_, payload, hint = shown.splitlines()
    assert json.loads(payload) == text
    assert {character for character in payload if not " " <= character <= "~"} == {"é"}
    assert "enrol 1 of the role finance" in hint

    public_key = cli("person", "keygen", "dana.key").out.strip()
    assert cli("person", "keygen", "dana.key", "--json").json["public_key"] == public_key
    cli("person", "add", "dana", "--role", "finance", "--public-key", public_key)
    Path(".pinfold/keys/operator.key").unlink()
    assert "--key" in cli("approve", listed["id"][:8], "--as", "dana", code=1).err
    assert "alice sends to alice" in cli("approve", listed["id"][:8], "--as", "dana", "--key", "dana.key").out

    send(text, 0)
    assert cli("approvals").err == "Nothing is waiting for an approval.\n"
    assert cli("approvals", listed["id"], "--json").json["state"] == "used"


def test_a_rejection_reaches_the_sender_and_a_revoked_person_cannot_answer(cli, send):
    send("news", 1)
    approval = cli("approvals", "--json").json["id"]
    for name in ("dana", "erin"):
        assert cli("person", "add", name, "--role", "finance", "--json").json["roles"] == ["finance"]
    cli("person", "revoke", "erin")

    assert [row[:2] for row in cli("person", "list").rows] == [["dana", "enrolled"], ["erin", "revoked"]]
    assert [person["revoked"] for person in cli("person", "list", "--json").objects] == [False, True]
    assert "has been revoked" in cli("approve", approval, "--as", "erin", code=1).err
    assert "Did you mean 'dana'" in cli("approve", approval, "--as", "dan", code=1).err
    assert "there is no approval" in cli("approve", "no such id", "--as", "dana", code=1).err
    assert "at most 2,000" in cli("reject", approval, "--as", "dana", "--reason", "x" * 2001, code=1).err
    assert cli("reject", approval, "--as", "dana", "--reason", "Not yet.", "--json").json["state"] == "rejected"
    assert "Their reason: Not yet." in send("news", 3).err


@on_sqlite
def test_a_waiting_run_says_how_to_answer(office):
    approval = office.pay().id[:12]

    what, how = waiting_lines(*office.rig.read(lambda tx: streams.read(tx, office.run, 0, 10)))

    assert what == "alice waits for an approval to call pay, from 1 of the role finance."
    assert f"pinfold approve {approval} --as PERSON" in how
