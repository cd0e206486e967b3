"""What is not signed, fresh, new and small is refused on every route, and writes nothing."""

from datetime import timedelta

import httpx
import pytest

from pinfold.model import wire
from pinfold.model.content import Content
from pinfold.model.documents import Author
from pinfold.model.keys import PrivateKey
from pinfold.web.gateway.problems import Refused
from pinfold.web.gateway.rates import Rates
from pinfold.web.gateway.routes import router
from tests.gate.rig import cases, on_sqlite
from tests.gateway.support import Vendor


def altered(request, *, url=None, content=None, **headers):
    kept = {name: value for name, value in {**request.headers, **headers}.items() if value and name != "content-length"}
    return httpx.Request(request.method, url or request.url, headers=kept, content=content or request.content)


def signed_by(vendor, **changes):
    header = {"swarm": vendor.rig.core.id, "signer": vendor.author.header["signer"], "key": vendor.author.key}
    other = Vendor(vendor.rig, vendor.http, vendor.name)
    other.author = Author(**header | changes)
    return other


async def endless():
    while True:
        yield b" " * 65_536


SPOILT = {
    "unsigned": (401, "not_authentic", lambda v, *ask: altered(v.request(*ask), authorization=None)),
    "garbled": (401, "not_authentic", lambda v, *ask: altered(v.request(*ask), authorization="Pinfold e30=")),
    "other key": (401, "not_authentic", lambda v, *ask: signed_by(v, key=PrivateKey.generate()).request(*ask)),
    "other swarm": (401, "not_authentic", lambda v, *ask: signed_by(v, swarm="elsewhere").request(*ask)),
    "other body": (401, "not_authentic", lambda v, *ask: altered(r := v.request(*ask), content=r.content + b" ")),
    "other query": (401, "not_authentic", lambda v, *ask: altered(r := v.request(*ask), url=f"{r.url}?limit=1")),
    "old": (401, "stale", lambda v, *ask: v.request(*ask, time=v.rig.now - timedelta(seconds=61))),
    "early": (401, "stale", lambda v, *ask: v.request(*ask, time=v.rig.now + timedelta(seconds=61))),
    "large": (413, "too_large", lambda v, *ask: altered(v.request(*ask), content=b" " * 200_000)),
    "endless": (413, "too_large", lambda v, *ask: altered(v.request(*ask), content=endless())),
}


async def refusal(http, request):
    answer = await http.send(request)
    return answer.status_code, answer.json().get("kind")


async def test_every_route_refuses_a_spoilt_request_and_writes_nothing(rig, http, vendor):
    newcomer = Vendor(rig, http, "newcomer")
    asks = [(newcomer, newcomer.joining(rig.swarm.invite("newcomer"))), *((vendor, r) for r in vendor.every_request())]
    tried = {(who.request(*ask).method, ask[0]) for who, ask in asks}
    assert tried == {(method, route.path) for route in router.routes for method in route.methods}
    before = rig.everything()

    for who, ask in asks:
        for name, (status, kind, spoil) in SPOILT.items():
            assert await refusal(http, spoil(who, *ask)) == (status, kind), (name, ask[0])

    assert rig.everything() == before


async def test_every_route_refuses_a_replay_and_writes_nothing(rig, http, vendor):
    newcomer = Vendor(rig, http, "newcomer")
    joining = newcomer.request(*newcomer.joining(rig.swarm.invite("newcomer")))

    for request in [joining, *(vendor.request(*ask) for ask in vendor.every_request())]:
        assert (await http.send(request)).status_code == 200
        before = rig.everything()
        # By then the rotation has retired the key that signed it.
        expected = "not_authentic" if request.url.path == wire.ROTATIONS else "replayed"
        assert await refusal(http, request) == (401, expected), request.url
        assert rig.everything() == before


async def test_a_forgotten_nonce_is_no_good_to_a_gateway_with_a_longer_freshness(rig, http, vendor):
    request = vendor.request(*vendor.sending())
    await http.send(request)
    rig.wait("10m")
    await vendor.ask(wire.INBOX)
    rig.core.settings = rig.core.settings.model_copy(update={"request_freshness": timedelta(days=1)})

    assert await refusal(http, request) == (401, "replayed")


@on_sqlite
@cases(
    ("status", "words", "ask"),
    {
        "old inside": (401, "was signed at", lambda v: v.sending(time=v.rig.now - timedelta(hours=1))),
        "in a run": (422, "can name no run", lambda v: v.sending(run="run")),
        "a handoff": (422, "a message or a question", lambda v: v.sending(purpose="handoff")),
        "with facts": (422, "can name no run", lambda v: v.sending(facts_digest="0" * 64)),
        "other content": (401, "was signed over", lambda v: v.sending(payload_digest="0" * 64)),
        "large content": (413, "4,096", lambda v: v.sending(payload="x" * 4097)),
        "a field twice": (422, "twice", lambda v: v.sending(payload=Content("json", b'{"amount":1,"amount":2}'))),
        "not UTF-8": (422, "not plain text", lambda v: v.sending(payload=Content("text", b"\xff"))),
        "another's": (401, "caller's own key", lambda v: signed_by(v, signer="agent:alice").sending()),
    },
)
async def test_a_well_signed_request_with_a_bad_inside_writes_nothing(rig, vendor, status, words, ask):
    before = rig.everything()

    assert words in (await vendor.ask(*ask(vendor), status=status))["error"]
    assert rig.everything() == before


async def test_a_token_is_good_once_and_until_it_expires(rig, http):
    first, second = Vendor(rig, http, "vendor"), Vendor(rig, http, "vendor")
    late = rig.swarm.invite("vendor", expires="1h")
    rig.wait("1h")
    assert "expired" in (await first.ask(*first.joining(late), status=401))["error"]

    token = rig.swarm.invite("vendor")
    assert "displaced" in (await first.ask(*first.joining(late), status=401))["error"]
    assert await first.ask(*first.joining(token)) == await first.ask(*first.joining(token))
    assert "has been used" in (await second.ask(*second.joining(token), status=401))["error"]
    assert (await first.ask(*first.sending()))["denial"]["deny_reason"] == "capability_required"


@on_sqlite
async def test_an_agent_of_the_hosts_own_cannot_come_in_by_the_gateway(rig, http):
    alice = Vendor(rig, http, "alice")
    alice.author = rig.core.authors.current("agent:alice")

    await alice.ask(*alice.sending(), status=401)


def test_each_name_has_its_own_rate():
    now = 0
    rates = Rates(5, lambda: now)
    for _ in range(10):
        rates.take("vendor")
    with pytest.raises(Refused, match="more than 5"):
        rates.take("vendor")
    rates.take("rival")
    now = 0.2
    rates.take("vendor")
    with pytest.raises(Refused):
        rates.take("vendor")
