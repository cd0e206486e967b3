"""A vendor learns nothing of a rival, even if it guesses a name or an id exactly."""

import json
import re

import pytest

from pinfold import Recipient, Scope
from pinfold.model import wire
from pinfold.model.documents import Author, fresh_id
from tests.gate.rig import PERMIT, cases, forbid, on_sqlite
from tests.gateway.support import Vendor

APART = forbid("apart", 'principal.roles.contains("vendor") && resource.roles.contains("vendor")') + PERMIT


@pytest.fixture
async def rival(rig, http):
    """It has bid, asked a question, and been answered."""
    rig.govern(APART)
    rival = await Vendor(rig, http, "rivalcorp").admitted()
    rival.bid = (await rival.ask(*rival.sending(payload="secret price", tags=["secret-tag"], purpose="question")))["id"]
    rival.answer = rig.send("bob", "rivalcorp", "secret answer", in_reply_to=rival.bid).id
    return rival


def secrets_of(rival):
    receipts = [receipt.id for receipt in rival.rig.swarm.receipts(agent=rival.name)]
    keys = [rival.author.key.public_key, rival.author.header["key_id"]]
    return [rival.name, "secret", "c2VjcmV0", rival.bid, rival.answer, rival.capability, *keys, *receipts]


async def test_nothing_that_a_vendor_is_told_tells_of_a_rival(rig, rival, vendor):
    rig.send("bob", Recipient.for_role("vendor"), "to all vendors")
    rig.send("bob", "vendor", "in the rival's thread", in_reply_to=rival.bid)

    told = [await vendor.ask(*ask) for ask in vendor.every_request()[:-1]]
    told.append(await vendor.ask(wire.RECEIPTS))
    told.append(await vendor.ask(*vendor.rotating()))

    assert len(told[1]["mail"]) == 2
    assert [secret for secret in secrets_of(rival) if secret in json.dumps(told)] == []
    everything = json.dumps([await rival.ask(wire.RECEIPTS), await rival.ask(wire.INBOX)])
    assert [secret for secret in secrets_of(rival) if secret not in everything] == []


def key_named(vendor, name):
    return Author(vendor.rig.core.id, f"agent:{name}", vendor.author.key)


# Each takes the vendor, and then a name, an envelope's id and a capability's id that are the rival's, or nobody's.
GUESSES = {
    "send to it": lambda v, name, envelope, held: v.sending(name),
    "send with its capability": lambda v, name, envelope, held: v.sending(capability=held),
    "reply to its envelope": lambda v, name, envelope, held: v.sending(in_reply_to=envelope),
    "list after its capability": lambda v, name, envelope, held: (f"{wire.CAPABILITIES}?after={held}", None),
    "narrow its capability": lambda v, name, envelope, held: v.narrowing(parent=held),
    "delegate to it": lambda v, name, envelope, held: v.narrowing(to=name),
    "check its capability": lambda v, name, envelope, held: v.checking(held),
    "check a send to it": lambda v, name, envelope, held: v.checking(recipients=[name]),
    "revoke its capability": lambda v, name, envelope, held: v.revoking(held),
    "rotate its key": lambda v, name, envelope, held: v.rotating(key_named(v, name)),
    "wait for its reply": lambda v, name, envelope, held: (f"{wire.INBOX}?in_reply_to={envelope}", None),
    "acknowledge its mail": lambda v, name, envelope, held: v.acknowledging(envelope),
}


def outline(answer):
    """Without what differs between any two requests, and the guess itself."""
    return answer.status_code, re.sub(r"[0-9a-f]{12,64}|rivalcorp|nobodyinc", "_", answer.text)


@cases(
    "scope", {"to bob": Scope.for_action("envelope.send", recipients=["bob"]), "any": Scope.for_action("envelope.send")}
)
async def test_a_right_guess_is_answered_like_a_wrong_one(rig, http, rival, scope):
    vendor = await Vendor(rig, http, "vendor").admitted(scope)

    for envelope in (rival.bid, rival.answer):
        for what, guess in GUESSES.items():
            right = await http.send(vendor.request(*guess(vendor, rival.name, envelope, rival.capability)))
            wrong = await http.send(vendor.request(*guess(vendor, "nobodyinc", fresh_id(), fresh_id())))
            assert outline(right) == outline(wrong), what

    assert [each["id"] for each in await rival.mail()] == [rival.answer]
    assert (await rival.ask(*rival.sending()))["outcome"] == "allow"


@on_sqlite
async def test_a_stranger_cannot_tell_which_names_are_taken(rig, http, rival):
    token, answers = rig.swarm.invite("stranger"), []
    for name in (rival.name, "nobodyinc"):
        stranger = Vendor(rig, http, name)
        route, body = stranger.joining(token)
        fields = body.request.model_dump(exclude={"swarm", "signer", "key_id", "nonce", "signature"}) | {"name": name}
        passport = stranger.author.sign(type(body.request), **fields)
        asks = (route, wire.Joining(request=passport)), (wire.INBOX, None)
        answers.append([outline(await http.send(stranger.request(*ask))) for ask in asks])

    assert answers[0] == answers[1]
    assert [status for status, _ in answers[0]] == [401, 401]


@on_sqlite
async def test_every_start_in_the_log_shows_only_the_callers_receipts(rig, rival, vendor):
    size = rig.core.sequencer.catch_up()

    pages = [await vendor.ask(f"{wire.RECEIPTS}?start={start}") for start in range(size + 2)]

    shown = [record for page in pages for record in page["records"] if record["type"] == "pinfold.receipt"]
    assert {record["agent"] for record in shown} == {"vendor"}
    assert [secret for secret in secrets_of(rival) if secret in json.dumps(pages)] == []
