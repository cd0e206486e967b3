"""`pinfold receipts`, and `runs` and `resolve` where nothing has run."""

import signal

import pytest

import pinfold


@pytest.fixture(autouse=True)
def one_send(cli, team):
    return cli("send", "x", "--from", "alice", "--to", "bob", "--json").json["id"]


def test_json_holds_each_whole_receipt_and_its_id(cli):
    with pinfold.Swarm.open() as swarm:
        expected = [{**each.to_json(), "id": each.id, "position": at} for at, each in enumerate(swarm.receipts())]

    assert cli("receipts", "--json").objects == expected
    assert len(expected) == 7


def test_a_line_says_what_happened(cli, one_send):
    receipt = cli("receipts", "--kind", "Envelope.Deliver", "--json").json

    words = cli("receipts", "--kind", "envelope.deliver").out.split()

    assert [words[0], *words[3:]] == [
        receipt["id"][:12],
        "envelope.deliver",
        "bob",
        f"envelope={one_send[:12]}",
        "from=alice",
    ]


def test_counts_follow_the_filters(cli):
    assert cli("receipts", "--agent", "bob", "--count", "--json").json == {"agent.register": 1, "envelope.deliver": 1}
    assert cli("receipts", "--kind", "agent.register", "--count").rows == [["agent.register", "3"]]
    assert cli("receipts", "--kind", "tool.call", "--count", "--json").json == {}


def test_a_misspelt_filter_fails_and_does_not_read_as_nothing_happened(cli):
    assert "Did you mean 'bob'?" in cli("receipts", "--agent", "bbo", code=1).err
    assert "there is no run 'abcdef'" in cli("receipts", "--run", "abcdef", code=1).err


def test_following_shows_new_receipts_until_ctrl_c(cli, spawn, one_send):
    process = spawn("receipts", "--follow", "--kind", "envelope.send", "--json")
    process.until(lambda: one_send in process.out)
    later = cli("send", "y", "--from", "bob", "--to", "alice", "--json").json["id"]
    process.until(lambda: later in process.out)

    result = process.stop(signal.SIGINT)

    assert [receipt["evidence"]["envelope"] for receipt in result.objects] == [one_send, later]
    assert (result.code, result.err) == (130, "")


def test_with_no_runs_there_is_nothing_to_list_or_resolve(cli):
    assert (cli("runs").err, cli("runs", "--json").out) == ("There are no runs.\n", "")
    assert "there is no call 'abcdef'" in cli("resolve", "abcdef", "--did-not", code=1).err
