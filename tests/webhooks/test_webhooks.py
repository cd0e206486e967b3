"""Webhooks, with a receiver on loopback. The OpenAI client's checker of Standard Webhooks verifies them."""

import asyncio
import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from openai import InvalidWebhookSignatureError, OpenAI

import pinfold
from pinfold.cli import main
from pinfold.model.constitution import Source
from pinfold.rules.engine_file import check_engine
from pinfold.store import announcements
from pinfold.swarm.webhooks import Announcer, secret_of
from tests.gate.rig import POLICY, QUARANTINE_AT_ONCE, admission, bare, rig  # noqa: F401
from tests.runs.support import PERMIT, until

ASK = '@id("ask") @approval("finance") forbid (principal, action == Yutha::Action::"tool:pay", resource);'


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
        self.send_response(self.server.status)
        self.send_header("location", "/elsewhere")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status, server.url = [], 204, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def hooked(rig, receiver):  # noqa: F811
    hooks = (
        f"{{all: {{url: '{receiver.url}/all'}}, crashes: {{url: '{receiver.url}/crashes', topics: unknown_outcomes}}}}"
    )
    rig.govern(POLICY, f"{QUARANTINE_AT_ONCE}webhooks: {hooks}\n")
    return rig


async def deliver(hooked, workers=1):
    await asyncio.gather(*(Announcer(hooked.core).deliver(name) for name in ("all", "crashes") * workers))


def types(receiver, path="/all"):
    return sorted(json.loads(body)["type"] for to, body, _ in receiver.posts if to == path)


def lose_a_call(hooked):
    for _ in range(2):
        hooked.claim(agent="bob", step="one call")


async def test_stages_and_unknown_outcomes_are_announced_once_however_many_workers_try(hooked, receiver):
    hooked.send(tags=["leak"])
    for chain in hooked.swarm.agent_info("alice").chains:
        hooked.gate.advance(chain.id)
    hooked.report(hooked.claim(agent="bob"), agent="bob")
    lose_a_call(hooked)
    await deliver(hooked, workers=3)
    await deliver(hooked)

    assert types(receiver) == ["enforcement.detect", "enforcement.quarantine", "tool.result"]
    assert types(receiver, "/crashes") == ["tool.result"]
    sent = {headers["webhook-id"]: pinfold.Receipt(**json.loads(body)["data"]) for _, body, headers in receiver.posts}
    assert sent.items() <= {receipt.id: receipt for receipt in hooked.swarm.receipts()}.items()


async def test_only_the_webhooks_own_secret_verifies_only_the_body_that_was_sent(hooked, receiver, monkeypatch, capsys):
    hooked.send(tags=["leak"])
    await deliver(hooked)
    monkeypatch.setenv("PINFOLD_HOME", str(hooked.core.home))
    monkeypatch.setenv("PINFOLD_DATABASE_URL", hooked.url)
    assert (main(["webhook", "secret", "al"]), main(["webhook", "secret", "all"])) == (1, 0)
    secret, [(_, body, headers)] = capsys.readouterr().out.strip(), receiver.posts

    verify = OpenAI(api_key="unused").webhooks.verify_signature
    verify(body, headers, secret=secret)
    for text, key in [(body.replace(b"alice", b"carol"), secret), (body, secret_of(hooked.core, "crashes"))]:
        with pytest.raises(InvalidWebhookSignatureError):
            verify(text, headers, secret=key)


async def test_a_refusal_is_tried_again_ever_later_and_at_last_given_up(hooked, receiver, monkeypatch, capsys):
    receiver.status = 307
    hooked.send(tags=["leak"])
    tries = []
    for seconds in (0, 4, 1, 14, 1):
        hooked.now += timedelta(seconds=seconds)
        await deliver(hooked)
        tries.append(len(receiver.posts))
    monkeypatch.setenv("PINFOLD_HOME", str(hooked.core.home))
    monkeypatch.setenv("PINFOLD_DATABASE_URL", hooked.url)
    main(["webhook", "list", "--json"])
    listed = json.loads(capsys.readouterr().out.splitlines()[0])

    assert (tries, len({headers["webhook-id"] for *_, headers in receiver.posts})) == ([1, 1, 2, 2, 3], 1)
    assert (listed["id"], listed["waiting"], listed["error"]) == ("all", 1, "it answered with status 307")
    hooked.now += timedelta(days=3)
    await deliver(hooked)
    assert (len(receiver.posts), hooked.core.database.read(announcements.rows.all)) == (4, [])


async def test_what_a_dead_worker_had_taken_is_sent_by_another(hooked, receiver, monkeypatch):
    hooked.send(tags=["leak"])
    with monkeypatch.context() as patch:
        patch.setattr("pinfold.swarm.webhooks._client", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await Announcer(hooked.core).deliver("all")
    hooked.now += timedelta(minutes=1)
    await deliver(hooked)

    assert types(receiver) == ["enforcement.detect"]


async def test_nothing_is_sent_to_a_webhook_that_has_been_removed(hooked, receiver):
    lose_a_call(hooked)
    hooked.govern()
    await deliver(hooked)

    assert (receiver.posts, hooked.core.database.read(announcements.rows.all)) == ([], [])


async def test_a_worker_announces_a_new_approval_without_its_arguments(swarm, receiver):
    def pay(memo: str) -> None: ...

    async def clerk() -> None:
        await pinfold.call(pay, memo="for your eyes only")

    await swarm.deploy(pinfold.App("office", [clerk], tools=[pay]))
    swarm.govern(ASK + PERMIT, f"webhooks: {{desk: {{url: '{receiver.url}', topics: [Approvals]}}}}")
    await swarm.start(clerk)
    [(_, body, _)] = await until(lambda: receiver.posts)

    assert json.loads(body)["type"] == "approval.request"
    assert swarm.approvals()[0].id.encode() in body
    assert b"your eyes" not in body


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("{url: 'ftp://hooks.example/x'}", "'http' or 'https'"),
        ("{url: 'https://me:secret@hooks.example'}", "a password would be kept"),
        ("{url: 'https://hooks.example', topics: [aprovals]}", "Did you mean 'approvals'"),
        ("{url: 'https://hooks.example', topics: []}", "topics"),
        ("{link: 'https://hooks.example'}", "there is no key 'link'"),
    ],
)
def test_a_webhook_that_could_not_work_is_refused_with_its_line(typed, words):
    with pytest.raises(pinfold.Invalid, match=f"engine.yaml:2: .*{words}"):
        check_engine(Source("engine.yaml", f"webhooks:\n  desk: {typed}\n"), ())
