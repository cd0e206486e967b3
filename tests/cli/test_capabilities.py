"""`pinfold cap`."""

import pytest

from tests.cli.harness import PERMIT_ALL, write

SEND = ["--action", "envelope.send"]
CALL = ["--action", "tool.call"]
EVERY_LIMIT = [
    *["--recipient", "bob", "--tool", "pay", "--max", "order.total=9.50", "--only-if-tagged", "a"],
    *["--never-if-tagged", "b", "--rate", "5/1m", "--hours", "09:00-17:00 Europe/Paris", "--expires", "30d"],
    *["--min-constitution-version", "1", "--max-constitution-version", "7", "--delegable"],
    *["--uses", "3", "--total", "order.total=20.50"],
]


@pytest.fixture
def issue(cli, team):
    return lambda *options: cli("cap", "issue", "alice", *options, "--json").json["id"]


@pytest.mark.parametrize("narrowing", [False, True], ids=["issue", "attenuate"])
def test_every_option_becomes_a_limit(cli, issue, narrowing):
    command = ["attenuate", issue(*SEND, *CALL, "--delegable")] if narrowing else ["issue", "alice", *SEND, *CALL]

    made = cli("cap", *command, *EVERY_LIMIT, "--json").json

    assert made["scope"] == {
        "actions": ["envelope.send", "tool.call"],
        "recipients": ["bob"],
        "tools": ["pay"],
        "bounds": [{"field": "order.total", "max": "9.50"}],
    }
    assert made["caveats"] == {
        "only_if_tagged": ["a"],
        "never_if_tagged": ["b"],
        "rate": {"count": 5, "per": "1m"},
        "hours": {"start": "09:00:00", "end": "17:00:00", "zone": "Europe/Paris"},
        "min_constitution_version": 1,
        "max_constitution_version": 7,
        "uses": 3,
        "total": [{"field": "order.total", "max": "20.50"}],
    }
    assert made["delegable"]
    assert made["expires_at"] is not None
    assert (
        "envelope.send, tool.call; to bob; tools pay; order.total at most 9.50; only if tagged a; never if tagged b; "
        "rate 5/1m; uses left 3 of 3; order.total left 20.5 of 20.50; "
        "hours 09:00-17:00 Europe/Paris; from constitution 1; up to constitution 7; until "
    ) in cli("cap", "list").out


def test_the_printed_id_is_enough_to_present_the_capability(cli, team):
    _, printed, *words = cli("cap", "issue", "alice", *SEND).out.split()

    assert words == ["to", "alice:", "envelope.send"]
    cli("send", "x", "--from", "alice", "--to", "bob", "--cap", printed)


def test_a_delegation_is_made_by_the_holder_and_keeps_the_parents_scope(cli, issue):
    parent = issue(*SEND, "--recipient", "carol", "--max", "a=5", "--max", "b=5", "--delegable")

    child = cli("cap", "attenuate", parent[:6], "--to", "bob", "--max", "b=1", "--json").json

    assert (child["issuer"], child["subject"], child["parent"]) == ("alice", "bob", parent)
    assert child["scope"] == {
        "actions": ["envelope.send"],
        "recipients": ["carol"],
        "tools": None,
        "bounds": [{"field": "a", "max": "5"}, {"field": "b", "max": "1"}],
    }


@pytest.mark.parametrize(
    ("options", "reason"),
    [(CALL, "out_of_scope"), (["--recipient", "carol"], "out_of_scope"), (["--to", "bob"], "not_delegable")],
)
def test_attenuation_cannot_widen(cli, issue, options, reason):
    parent = issue(*SEND, "--recipient", "bob")

    assert cli("cap", "attenuate", parent, *options, "--json", code=3).json["deny_reason"] == reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--action", "deploy"], "out_of_scope"),
        ([*SEND, "--recipient", "carol"], "out_of_scope"),
        ([*CALL, "--tool", "refund"], "out_of_scope"),
        ([*CALL, "--value", "order.total=100.01"], "out_of_scope"),
        ([*SEND, "--tag", "risky"], "caveat_unmet"),
    ],
)
def test_a_check_is_denied_outside_the_capability(cli, issue, options, reason):
    limits = ["--recipient", "bob", "--tool", "pay", "--max", "order.total=100", "--never-if-tagged", "risky"]
    held = issue(*SEND, *CALL, *limits)

    assert cli("cap", "check", held, *options, "--json", code=3).json["deny_reason"] == reason


def test_a_check_that_passes_names_its_receipt_and_uses_no_allowance(cli, issue):
    held = issue(*CALL, "--tool", "pay", "--max", "order.total=100", "--rate", "1/1h")
    check = ["cap", "check", held[:8].upper(), *CALL, "--tool", "pay", "--value", "order.total=100"]

    passed = cli(*check, "--json").json

    receipt = cli("receipts", "--kind", "capability.check.pass", "--json").json
    assert passed == {"id": receipt["id"], "capability": held, "subject": "alice", "allowed": True}
    assert cli(*check).out == f"Allowed: {held[:12]} covers tool.call for alice.\n"


def test_revoking_ends_what_derives_from_it(cli, issue):
    parent = issue(*SEND, "--delegable")
    child = cli("cap", "attenuate", parent, "--to", "bob", "--json").json["id"]

    assert cli("cap", "revoke", parent[:6]).out.startswith(f"Revoked {parent[:12]} of alice")

    assert [row[:3] for row in cli("cap", "list").rows] == [
        [parent[:12], "alice", "revoked"],
        [child[:12], "bob", "revoked"],
    ]
    assert cli("cap", "list", "bob", "--json").json["id"] == child
    assert cli("cap", "check", child, *SEND, "--json", code=3).json["deny_reason"] == "capability_revoked"


def test_an_agent_revokes_only_its_own(cli, issue):
    held = issue(*SEND)

    assert cli("cap", "revoke", held, "--as", "bob", "--json", code=3).json["deny_reason"] == "subject_mismatch"
    assert cli("cap", "revoke", held, "--as", "alice", "--json").json["status"] == "revoked"


def test_an_agent_issues_to_itself_in_an_open_swarm(cli):
    cli("init", "--bare", "--admission", "open")
    cli("constitution", "activate", write("policy.cedar", PERMIT_ALL))
    cli("agent", "register", "stray")

    assert cli("cap", "issue", "stray", *SEND, "--as", "stray", "--json").json["issuer"] == "stray"


def test_an_agent_cannot_issue_to_itself_in_a_closed_swarm(cli, team):
    refused = cli("cap", "issue", "alice", *SEND, "--as", "alice", "--json", code=3)

    assert refused.json["deny_reason"] == "admission_closed"


def test_a_prefix_of_five_characters_names_nothing(cli, issue):
    held = issue(*SEND)

    assert f"there is no capability '{held[:5]}'" in cli("cap", "revoke", held[:5], code=1).err
