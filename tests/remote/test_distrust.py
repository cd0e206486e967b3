import gzip
import itertools
import threading

import pytest

import pinfold
from pinfold.model import wire
from pinfold.model.invitations import Token
from pinfold.model.keys import PrivateKey
from pinfold.remote import link
from pinfold.remote.connection import checked_url
from tests.certificates import private_authority
from tests.remote.support import Host


def with_heading(**fields):
    return lambda inbox: {"mail": [each | {"heading": each["heading"] | fields} for each in inbox["mail"]]}


async def test_answers_that_are_not_a_gateways_are_refused(host, front, vendor):
    await host.buyer.send("vendor", "hello")
    send, receive = (wire.ENVELOPES, lambda: vendor.send("buyer", "hello")), (wire.INBOX, vendor.receive)
    cases = [
        (*receive, lambda _: (307, {}, ("Location", f"{front.url}/elsewhere")), "no redirect is followed"),
        (*receive, lambda _: (200, itertools.repeat(b" " * 2**20)), "more than .* bytes"),
        (*receive, lambda _: (200, [gzip.compress(b'{"mail": []}')], ("Content-Encoding", "gzip")), "Invalid JSON"),
        (*receive, lambda _: (200, [b"[" * 100_000]), "Invalid JSON"),
        (*receive, lambda _: (404, [b"<html>"]), "HTTP status 404"),
        (*receive, with_heading(recipient="rival"), "not asked for"),
        (*receive, with_heading(id="../x"), "that is none"),
        (*receive, with_heading(sender="buyer\nadmin"), "that is none"),
        (*receive, lambda _: (422, {"kind": "invalid", "error": "\x1b[2J\n" + "x" * 9999}), r"\\x1b\[2J\\nx{1995}$"),
        (*receive, lambda _: (401, {"kind": "stale", "error": "old", "time": "2020-01-01T00:00:00Z"}), "s ahead of"),
        (*send, lambda _: {"outcome": "deny"}, "contradicts itself"),
        (*send, lambda verdict: verdict | {"receipts": []}, "no receipt"),
    ]
    for route, request, spoil, complaint in cases:
        front.spoil = {route: spoil}
        with pytest.raises(pinfold.PinfoldError, match=complaint):
            await request()
    assert "/elsewhere" not in dict(front.seen)


async def test_an_answer_that_trickles_is_given_up_on(front, vendor, monkeypatch):
    over = threading.Event()
    front.spoil[wire.INBOX] = lambda _: (200, (b" " for _ in iter(lambda: over.wait(0.01), True)))
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(pinfold.Unavailable, match="did not answer within"):
        await vendor.receive()
    over.set()


async def test_a_log_that_does_not_verify_is_not_kept_and_is_no_proof_of_a_fork(host, front, vendor):
    before = vendor.kept()
    for spoil in (
        lambda page: page | {"records": page["records"][:-1]},
        lambda page: page | {"records": page["records"][1:]},
        lambda page: page | {"records": [page["records"][0] | {"evidence": {}}, *page["records"][1:]]},
        lambda _: {"records": [], "more": True},
        lambda _: {"records": [{"type": ["pinfold.gap"]}], "more": False},
    ):
        front.spoil[wire.RECEIPTS] = spoil
        with pytest.raises(pinfold.Invalid, match="does not verify"):
            await vendor.sync()
        assert vendor.kept() == before
    front.spoil.clear()
    assert (await vendor.sync()).receipts == before.receipts + 1


async def test_a_host_whose_log_is_not_the_invitations_is_not_joined(host):
    token = Token.parse(host.swarm.invite("vendor")).model_copy(update={"log_key": PrivateKey.generate().public_key})

    with pytest.raises(pinfold.Invalid, match="not one of this log's"):
        await pinfold.join(host.url, token.text())
    with pytest.raises(pinfold.Invalid, match="has joined a host"):
        pinfold.Remote.open()


async def test_a_payload_past_our_limits_does_not_hold_up_the_mail(host, vendor, monkeypatch, caplog):
    await host.buyer.send("vendor", "x" * 200)
    await host.buyer.send("vendor", "small")
    monkeypatch.setenv("PINFOLD_MAX_CONTENT_BYTES", "100")

    with pinfold.Remote.open() as strict:
        assert [each.payload for each in await strict.receive()] == [None, "small"]
    assert "PINFOLD_MAX_CONTENT_BYTES" in caplog.text


def test_plain_http_beyond_loopback_must_be_chosen():
    for url in ("http://localhost:8000", "http://127.0.0.1:8000", "http://[::1]:8000", "https://host.example/pinfold"):
        assert checked_url(f"\ufeff{url}/ \r\n", False) == url
    assert checked_url("HTTP://Host.Example", True) == "http://host.example"
    for url in ("http://host.example", "http://localhost.example", "http://127.0.0.1.example"):
        with pytest.raises(pinfold.Invalid, match="--allow-http"):
            checked_url(url, False)
    for url in ("", "host.example", "ftp://a", "https://", "https://a:99999", "https://u:hidden@a", "https://a?hidden"):
        with pytest.raises(pinfold.Invalid, match="the URL") as refused:
            checked_url(url, True)
        assert "hidden" not in str(refused.value)


async def test_a_private_authority_is_trusted_only_when_named_and_is_then_remembered(tmp_path):
    authority, served, private = private_authority()
    (ca := tmp_path / "ca.pem").write_bytes(b"\xef\xbb\xbf" + authority.replace(b"\n", b" \r\n"))
    (tmp_path / "host.pem").write_bytes(served + private)

    with Host(tmp_path / "host", certificate=tmp_path / "host.pem") as host:
        url, token = host.url.replace("127.0.0.1", "localhost"), host.swarm.invite("vendor")
        with pytest.raises(pinfold.Unavailable, match=r"is not trusted.*--ca"):
            await pinfold.join(url, token)
        with pytest.raises(pinfold.Unavailable, match="mismatch"):
            await pinfold.join(host.url, token, ca=ca)
        with pytest.raises(pinfold.Invalid, match="holds no certificate"):
            await pinfold.join(url, token, ca=host.folder / "policy.cedar")
        (await pinfold.join(url, token, ca=ca)).close()
        ca.unlink()
        with pinfold.Remote.open() as vendor:
            assert await vendor.receive() == []
