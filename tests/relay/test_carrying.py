"""Alice has joined a host from a swarm of her own. Her envelopes pass both gates, and her mail comes home."""

import asyncio
from datetime import UTC, datetime

import pytest

import pinfold
from pinfold import Recipient
from pinfold.model import wire
from pinfold.swarm.relay import Carrier
from tests.gate.conftest import admission, bare, database_url, migrated_postgres, rig  # noqa: F401
from tests.gate.rig import PERMIT, forbid, kinds, on_sqlite, reason
from tests.remote.support import hang_up


@pytest.fixture
def home(rig, host, front):  # noqa: F811
    rig.now = datetime.now(UTC)
    asyncio.run(pinfold.join(front.url, host.swarm.invite("alice"), home=rig.core.home)).close()
    host.allow("alice")
    return rig


def bid(home, payload="a bid", to="buyer", **fields):
    return home.send("alice", to, payload, automatic=True, **fields)


def carry(home):
    return asyncio.run(Carrier(home.core, "alice").carry())


def test_an_envelope_is_judged_at_home_and_then_at_the_host(home, host, front):
    at_home = ["constitution.evaluate.pass", "envelope.forward"]
    assert kinds(bid(home)) == [*at_home, "capability.check.pass", "constitution.evaluate.pass", "envelope.send"]
    assert bid(home, tags=["secret"]).denial.rule_ids == ("no-secrets",)
    front.seen.clear()
    assert bid(home, "our costs", tags=["leak"]).denial.rule_ids == ("no-leaks",)
    assert reason(bid(home, "for a colleague", to="bob")) == "allow"

    assert (front.seen, host.mail(), home.mail()) == ([], ["a bid"], ["for a colleague"])


def test_both_logs_verify_with_mail_that_went_each_way(home, host):
    asyncio.run(host.buyer.send("alice", "Agreed.", in_reply_to=bid(home).id))
    carry(home)

    assert home.swarm.verify().requests["agent:alice"] == 2
    assert host.swarm.verify().requests["agent:alice"] == 2


@on_sqlite
def test_a_rule_at_home_can_keep_anything_from_the_host(home, host):
    home.govern(forbid("stay-home", 'resource.roles.contains("host")') + PERMIT)

    assert [reason(bid(home, to=to)) for to in ("buyer", Recipient.for_role("@host"), "bob")] == [
        "forbid_rule_matched",
        "forbid_rule_matched",
        "allow",
    ]
    assert host.mail() == []


def test_a_step_whose_answer_was_lost_sends_once(home, host, front):
    front.spoil[wire.ENVELOPES] = hang_up
    with pytest.raises(pinfold.Unavailable, match="may have the envelope"):
        bid(home, step="one")
    front.spoil.clear()

    assert bid(home, step="one").id == bid(home, step="one").id == host.swarm.inbox("buyer")[0].id
    assert (host.mail(), len(home.receipts("envelope.forward"))) == (["a bid"], 1)


@on_sqlite
def test_an_agent_that_is_quarantined_at_home_stops_trying(home, front):
    front.spoil[wire.ENVELOPES] = hang_up
    with pytest.raises(pinfold.Unavailable):
        bid(home, step="one")
    home.quarantine()

    assert reason(bid(home, step="one")) == "subject_quarantined"


def unreachable(*_):
    raise pinfold.Unavailable("the host is down")


def test_mail_comes_home_once_even_if_its_acknowledgement_is_lost(home, host, monkeypatch):
    sent = asyncio.run(host.buyer.send("alice", {"rfp": 7}, tags=["tender"]))
    with monkeypatch.context() as patch:
        patch.setattr("pinfold.remote.link.Link.acknowledge", unreachable)
        with pytest.raises(pinfold.Unavailable):
            carry(home)
    carry(home)

    (message,) = home.swarm.inbox("alice")
    assert (message.id, message.sender, message.payload, message.tags) == (sent, "buyer", {"rfp": 7}, ("tender",))
    assert len(home.receipts("envelope.receive")) == 1
    assert home.core.actor("alice").forwarder.link.fetch() == []


@on_sqlite
def test_nobody_at_the_host_can_pass_for_a_colleague(home, host):
    asyncio.run(host.swarm.add_agent("bob").send("alice", "It is me."))
    host.swarm.issue("alice", pinfold.Scope.for_action("envelope.send", recipients=["bob"]))
    carry(home)

    (message,) = home.swarm.inbox("alice")
    bid(home, "Is it?", to=message.sender, in_reply_to=message.id).or_raise()

    assert message.sender == "bob@host"
    assert ([each.payload for each in host.swarm.inbox("bob")], home.mail("bob")) == (["Is it?"], [])


@on_sqlite
def test_mail_that_is_past_a_limit_here_holds_up_no_other(home, host):
    home.reopen(max_tags=1)
    asyncio.run(host.buyer.send("alice", "tagged", tags=["a", "b"]))
    asyncio.run(host.buyer.send("alice", "plain"))

    assert not carry(home)
    assert home.mail("alice") == ["plain"]


@on_sqlite
def test_erasing_at_home_takes_the_mail_of_both_ways(home, host):
    bid(home, "plum-out")
    asyncio.run(host.buyer.send("alice", "plum-in"))
    carry(home)
    home.wait("1h")

    assert home.swarm.erase(older_than="1m").left == ()
    assert "plum" not in repr(home.everything())
    assert home.swarm.inbox("alice") == []
