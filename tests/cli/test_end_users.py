"""`--on-behalf-of`, in every command that reads or releases."""

import pytest

from tests.gate.rig import POLICY, Rig, rule


@pytest.fixture
def rig(project, monkeypatch):
    """Alice is quarantined for Ann, Ben and Cat, in that order, and serves Dan."""
    rig = Rig(project, "").populate()
    rig.govern(POLICY, rule(by="on_behalf_of", quarantine="escalate_after: 0s", evict="escalate_after: 0s"))
    for user in ("ann", "ben", "cat"):
        rig.quarantine(run=rig.run_for(user))
        rig.wait("1s")
    rig.run_for("dan")
    monkeypatch.setenv("PINFOLD_HOME", str(rig.swarm.home))
    yield rig
    rig.swarm.close()


def test_the_pseudonym_in_a_receipt_is_enough_to_search_and_release(cli, rig):
    line = cli("receipts", "--kind", "enforcement.quarantine").out.splitlines()[0]
    nym = line.rpartition(" for=")[2]

    for command in (["receipts"], ["receipts", "--count"], ["runs"]):
        assert (
            cli(*command, "--on-behalf-of", nym).out == cli(*command, "--on-behalf-of", "ann").out != cli(*command).out
        )
    assert cli("receipts", "--on-behalf-of", "dan", "--count", "--json").json == {"run.start": 1}
    assert "give --on-behalf-of" in cli("agent", "release", "alice", code=1).err
    cli("agent", "release", "alice", "--on-behalf-of", "", code=2)
    assert cli("agent", "release", "alice", "--on-behalf-of", nym).out == f"Released alice for {nym}. It is active.\n"
    assert [rig.standing(on_behalf_of=user) for user in ("ann", "ben")] == ["active", "quarantined"]


def test_show_counts_all_cases_and_lists_the_latest(cli, rig):
    shown = cli("agent", "show", "alice", "--limit", 2).out
    fields = cli("agent", "show", "alice", "--limit", 2, "--json").json

    assert "Standing      active\n" in shown
    assert "Cases         3 (the latest 2; raise --limit for more)\n" in shown
    assert [line.split()[:3] for line in shown.splitlines()[-2:]] == [
        [rig.core.end_user(user), user, "quarantined"] for user in ("ben", "cat")
    ]
    assert (fields["cases"], [case["on_behalf_of"] for case in fields["latest_cases"]]) == (3, ["ben", "cat"])


def test_show_for_one_end_user_says_how_to_countersign(cli, rig):
    rig.swarm.add_agent("boss", tier="supervisor")
    shown = cli("agent", "show", "alice", "--on-behalf-of", "ben").out
    assert shown.startswith("Agent         alice for ben\nStanding      quarantined\n")

    command = shown.split("`")[1].replace("SUPERVISOR", "boss").split()[1:]
    cli(*command)
    assert [receipt.end_user for receipt in rig.receipts("enforcement.countersign")] == [rig.core.end_user("ben")]


def test_runs_name_their_end_user(cli, rig):
    assert [row[-2] for row in cli("runs").rows[-2:]] == ["cat", "dan"]
