"""`pinfold send` and `pinfold inbox`."""

import pytest

pytestmark = pytest.mark.usefixtures("team")

TO_BOB = ["--from", "alice", "--to", "bob"]


def payloads(cli, agent):
    return [message["payload"] for message in cli("inbox", agent, "--json").objects]


def test_an_envelope_arrives_as_it_was_sent(cli):
    sent = cli("send", "lunch?", *TO_BOB, "--tag", "b", "--tag", "a", "--performative", "PROPOSE", "--json").json

    message = cli("inbox", "bob", "--json").json
    assert (message["id"], message["sender"], message["payload"]) == (sent["id"], "alice", "lunch?")
    assert (message["performative"], message["tags"]) == ("propose", ["a", "b"])
    (row,) = cli("inbox", "bob").rows
    assert [row[0], *row[3:]] == [sent["id"][:12], "alice", "propose", "a,b", "lunch?"]


def test_a_role_and_the_swarm_can_be_addressed(cli):
    assert cli("send", "one", "--from", "alice", "--to-role", "ops").out.endswith(" from alice to the role ops.\n")
    cli("send", "all", "--from", "alice", "--broadcast")

    assert [payloads(cli, agent) for agent in ("alice", "bob", "carol")] == [[], ["one", "all"], ["all"]]


def test_a_refusal_exits_with_3_and_delivers_nothing(cli):
    refused = cli("send", "x", *TO_BOB, "--tag", "secret", "--json", code=3).json
    told = cli("send", "x", *TO_BOB, "--tag", "secret", code=3)

    assert (refused["deny_reason"], refused["rule_ids"]) == ("forbid_rule_matched", ["no-secrets"])
    assert (told.out, told.err) == ("", f"denied (forbid_rule_matched): {refused['message']}\n")
    empty = cli("inbox", "bob")
    assert (empty.out, empty.err) == ("", "bob has no mail.\n")


def test_only_the_capability_that_is_named_is_presented(cli):
    held = cli("cap", "issue", "alice", "--action", "envelope.send", "--json").json["id"]

    assert cli("send", "x", *TO_BOB, "--json", code=3).json["deny_reason"] == "capability_required"
    stolen = cli("send", "x", "--from", "carol", "--to", "bob", "--cap", held, "--json", code=3)
    assert stolen.json["deny_reason"] == "subject_mismatch"
    cli("send", "allowed", *TO_BOB, "--cap", held[:6])
    assert payloads(cli, "bob") == ["allowed"]


def test_an_idempotency_key_sends_once(cli):
    first, again = (cli("send", "x", *TO_BOB, "--idempotency-key", "k", "--json").json for _ in range(2))

    assert first == again
    assert payloads(cli, "bob") == ["x"]


@pytest.mark.parametrize("length", [6, 64])
def test_a_reply_names_an_envelope_that_its_sender_received(cli, length):
    asked = cli("send", "lunch?", *TO_BOB, "--json").json["id"]

    cli("send", "yes", "--from", "bob", "--to", "alice", "--in-reply-to", asked[:length])
    cli("send", "no", "--from", "carol", "--to", "alice", "--in-reply-to", asked[:length], code=1)

    assert cli("inbox", "alice", "--json").json["in_reply_to"] == asked


def test_a_limit_keeps_the_latest_mail_and_says_when_it_cut(cli):
    for text in "abc":
        cli("send", text, *TO_BOB)

    cut = cli("inbox", "bob", "--limit", 2, "--json")

    assert [message["payload"] for message in cut.objects] == ["b", "c"]
    assert cut.err == "These are only the latest 2. Raise --limit for more.\n"
    assert cli("inbox", "bob", "--limit", 3).err == ""
