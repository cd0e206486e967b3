"""`pinfold agent`, and `pinfold countersign`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.cli.harness import write

ENGINE = """\
enforcement_rules:
  - name: leaks
    detect: {trigger: {receipt_kind: constitution.evaluate.deny}, count_threshold: 1, time_window: 1h}
    coach: {cooldown: 1h, guidance_template: Keep secrets.}
    quarantine: {escalate_after: 1h}
    evict: {escalate_after: 1h}
  - name: denials
    detect: {trigger: {receipt_kind: constitution.evaluate.deny}, count_threshold: 1, time_window: 1h}
    coach: {cooldown: 1h, guidance_template: Take care.}
"""


@pytest.fixture
def offender(cli, team):
    """Alice has two open chains."""
    cli("constitution", "activate", "policy.cedar", "--engine", write("engine.yaml", ENGINE))
    cli("send", "x", "--from", "alice", "--to", "bob", "--tag", "secret", code=3)


def test_an_agent_is_admitted_on_the_terms_given(cli, team):
    options = ["--framework", "crewai", "--tier", "Verifiable", "--role", "b", "--role", "a", "--require-capability"]

    before = datetime.now(UTC)
    added = cli("agent", "add", "dave", *options, "--expires", "30d", "--json").json

    assert (added["framework"], added["tier"], added["roles"]) == ("crewai", "verifiable", ["a", "b"])
    assert before <= datetime.fromisoformat(added["expires_at"]) - timedelta(days=30) <= datetime.now(UTC)
    assert cli("agent", "show", "dave", "--json").json == {**added, "capabilities": [], "latest_cases": []}
    assert cli("send", "x", "--from", "dave", "--to", "bob", "--json", code=3).json["deny_reason"] == (
        "capability_required"
    )


def test_agents_are_listed_by_name(cli, team):
    assert cli("agent", "add", "adam").out == "Admitted adam at the standard tier.\n"

    assert [agent["name"] for agent in cli("agent", "list", "--json").objects] == ["adam", "alice", "bob", "carol"]
    assert cli("agent", "list").rows[2] == ["bob", "active", "1.00", "standard", "-", "ops"]


def test_a_taken_or_unknown_name_fails(cli, team):
    assert "there is already an agent named 'bob'" in cli("agent", "add", "bob", code=1).err
    assert cli("agent", "show", "alcie", "--json", code=1).json == {
        "error": "there is no agent named 'alcie'",
        "advice": "Did you mean 'alice'?",
    }


def test_an_agent_registers_itself_in_an_open_swarm_without_the_operator(cli):
    cli("init", "--bare", "--admission", "OPEN")
    Path(".pinfold/keys/operator.key").unlink()

    assert cli("agent", "register", "stray").out == "Registered stray at the minimal tier.\n"
    assert cli("agent", "register", "other", "--json").json["tier"] == "minimal"
    assert "cannot read the key of the operator" in cli("agent", "add", "third", code=1).err


def test_a_closed_swarm_refuses_registration(cli, team):
    assert cli("agent", "register", "stray", "--json", code=3).json["deny_reason"] == "admission_closed"


def test_a_revoked_agent_is_refused_until_it_is_readmitted_with_a_new_key(cli, team):
    send = ["send", "x", "--from", "alice", "--to", "bob"]
    assert cli("agent", "revoke", "alice").out == "alice is revoked.\n"
    revoked = cli("agent", "revoke", "alice", "--json").json
    assert "denied (subject_revoked)" in cli(*send, code=3).err

    readmitted = cli("agent", "readmit", "alice", "--expires", "1h", "--json").json

    assert (revoked["standing"], readmitted["standing"]) == ("revoked", "active")
    assert readmitted["key_file"] != revoked["key_file"]
    assert readmitted["expires_at"] is not None
    cli(*send)
    cli("agent", "revoke", "alice")
    assert cli("agent", "readmit", "alice").out.startswith("Readmitted alice")


def test_show_gives_standing_chains_capabilities_and_the_key_file(cli, offender):
    capability = cli("cap", "issue", "alice", "--action", "envelope.send", "--json").json

    shown, fields = cli("agent", "show", "alice").out, cli("agent", "show", "alice", "--json").json

    assert "Standing      active\nReputation    0.90\n" in shown
    assert f"Key file      {fields['key_file']}\n" in shown
    assert Path(fields["key_file"]).is_file()
    (leaks,) = [line for line in shown.splitlines() if line.startswith("  leaks: detect since ")]
    assert "Next: coach at " in leaks
    assert leaks.endswith("`pinfold countersign alice --as SUPERVISOR`.")
    assert f"{capability['id'][:12]}  alice    active  envelope.send\n" in shown
    assert {chain["rule"]: chain["next"] for chain in fields["chains"]} == {"leaks": "coach", "denials": "coach"}
    assert fields["capabilities"] == [capability]


def test_release_ends_one_chain_or_all(cli, offender):
    one = cli("agent", "release", "alice", "--rule", "leaks").out
    assert one.startswith("Released alice from leaks. It is active.\nStill open: denials: ")

    assert cli("agent", "release", "alice", "--json").json["chains"] == []
    assert "alice has no open enforcement chain" in cli("agent", "release", "alice", code=1).err


@pytest.mark.parametrize("command", [["countersign"], ["agent", "countersign"]], ids=" ".join)
def test_only_a_supervisor_countersigns(cli, offender, command):
    assert cli(*command, "alice", "--as", "bob", "--json", code=3).json["deny_reason"] == "not_supervisor"

    assert cli(*command, "alice", "--as", "carol").out.startswith("carol countersigned the eviction of alice")

    assert cli("receipts", "--kind", "enforcement.countersign", "--json").json["evidence"]["supervisor"] == "carol"
    assert "no eviction of alice is waiting" in cli(*command, "alice", "--as", "carol", code=1).err
