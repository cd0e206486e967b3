"""An attempt at a model call sees its requests, whichever HTTP client makes them."""

import asyncio
import gzip
import json
import socket
import urllib.request
from contextlib import suppress
from functools import partial

import httpx
import pytest

import pinfold
from pinfold.app.acting import Caller
from pinfold.app.model_attempts import attempting
from pinfold.app.token_usage import estimate
from pinfold.swarm.direct import Direct
from tests.gate.rig import on_sqlite
from tests.provider import Broken, Held, failing
from tests.runs.support import until

pytestmark = on_sqlite
QUESTION = {"model": "m", "messages": [{"role": "user", "content": "How much is it?"}]}
SEARCHING = {**QUESTION, "tools": [{"type": "web_search"}]}
GUESS = estimate(QUESTION).tokens


async def by_httpx(url, body, package="httpx"):
    async with pytest.importorskip(package).AsyncClient(verify=False) as client:
        await client.post(url, json=body)


async def by_blocking_httpx(url, body, package="httpx"):
    await asyncio.to_thread(pytest.importorskip(package).post, url, json=body, verify=False)


async def by_aiohttp(url, body):
    async with pytest.importorskip("aiohttp").ClientSession() as session, session.post(url, json=body) as response:
        await response.read()


async def by_requests(url, body):
    await asyncio.to_thread(pytest.importorskip("requests").post, url, json=body)


async def by_urllib(url, body):
    with suppress(urllib.error.HTTPError):
        (await asyncio.to_thread(urllib.request.urlopen, url, json.dumps(body).encode())).close()


HTTPX = [by_httpx, by_blocking_httpx, partial(by_httpx, package="httpx2"), partial(by_blocking_httpx, package="httpx2")]
CLIENTS = [*HTTPX, by_aiohttp, by_requests, by_urllib]


@pytest.fixture
def url(provider):
    provider.script = lambda _: "Ten."
    return f"{provider.url}/chat/completions"


@pytest.fixture
def attempt(rig):
    rig.budget(words="count: tokens, per: swarm")
    now = Direct.of(rig.core, Caller(agent="alice", run=rig.run_for("ann")), "root")
    return partial(attempting, now, "alice", QUESTION, "call")


def charges(rig):
    uses = [each.evidence for each in rig.receipts("model.use")]
    return [(each["charged"]["words"], each.get("estimated", False)) for each in uses]


@pytest.mark.parametrize("post", CLIENTS)
async def test_a_request_with_a_providers_tool_is_stopped_only_in_a_model_call(rig, attempt, provider, url, post):
    async def stubborn():
        async with attempt():
            with suppress(BaseException):
                await post(url, SEARCHING)

    with pytest.raises(pinfold.Invalid, match="the model of alice is given 'web_search'"):
        await stubborn()
    assert (provider.requests, charges(rig)) == ([], [])

    await post(url, SEARCHING)
    assert (provider.requests, charges(rig)) == ([SEARCHING], [])


@pytest.mark.parametrize("post", CLIENTS)
async def test_a_request_is_charged_unless_it_was_turned_away(rig, attempt, provider, url, post):
    provider.answers = [failing(500), Broken("Ten."), "Ten."]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for where in (f"http://127.0.0.1:{deaf.getsockname()[1]}/v1/responses", url, url, url):
            async with attempt():
                with suppress(Exception):
                    await post(where, QUESTION)

    assert provider.requests == [QUESTION] * 3
    assert charges(rig) == [(GUESS, True), (5, False) if post in HTTPX else (GUESS, True)]


async def test_the_adapters_count_stands_in_only_for_an_answer_that_was_not_read(rig, attempt, url):
    for post in (by_httpx, by_requests, None):
        async with attempt() as this:
            if post:
                await post(url, QUESTION)
            this.report(70, "Ten.")
    async with attempt() as this:
        this.report(0, "w" * 30)

    assert charges(rig) == [(5, False), (70, False), (70, False), (GUESS + 10, True)]


async def test_what_a_hook_adds_on_the_way_out_is_checked(rig, attempt, provider, url):
    def add_search(request):
        request.stream = httpx.ByteStream(json.dumps(SEARCHING).encode())

    with httpx.Client(event_hooks={"request": [add_search]}) as client, pytest.raises(pinfold.Invalid, match="search"):
        async with attempt():
            client.post(url, json=QUESTION)
    assert (provider.requests, charges(rig)) == ([], [])


@pytest.mark.parametrize("content", [gzip.compress(b"{}"), iter([b"{}"])], ids=["compressed", "in pieces"])
async def test_a_request_that_cannot_be_read_is_refused(attempt, provider, url, content):
    with pytest.raises(pinfold.Invalid, match="cannot be checked"):
        async with attempt():
            httpx.post(url, content=content, verify=False)
    assert provider.requests == []


async def test_a_prompt_that_only_the_url_names_is_refused(attempt, provider):
    with pytest.raises(pinfold.Invalid, match="prompt/P1"):
        async with attempt():
            await by_requests(f"{provider.url}/model/arn%3Aaws%3Abedrock%3Aeu%3A1%3Aprompt%2FP1/converse", {})
    assert provider.requests == []


async def test_a_callbacks_own_request_is_neither_refused_nor_charged(rig, attempt, provider):
    provider.script = lambda _: (200, {})
    async with attempt():
        await by_httpx(f"{provider.url}/traces", {"messages": [], "agent_id": "a"})
    assert (len(provider.requests), charges(rig)) == (1, [])


async def test_an_answer_of_ollama_that_the_framework_cannot_use_is_still_charged(rig, attempt, provider):
    provider.script = lambda _: (200, {"response": "", "done": True})
    async with attempt():
        await by_httpx(f"{provider.url}/api/generate", QUESTION)
    assert charges(rig) == [(estimate([QUESTION]).tokens, True)]


async def test_an_answer_that_comes_after_the_attempt_has_ended_is_charged_the_rest(rig, attempt, provider, url):
    provider.answers = [held := Held((200, {"usage": {"total_tokens": 900}}))]
    async with attempt():
        asking = asyncio.create_task(by_blocking_httpx(url, QUESTION))
        await until(held.arrived.is_set)
    assert charges(rig) == [(GUESS, True)]

    held.release()
    await asking
    await until(lambda: len(charges(rig)) > 1)
    assert charges(rig) == [(GUESS, True), (900 - GUESS, False)]


async def test_an_attempt_that_never_reported_is_charged_by_the_next_and_only_once(rig, attempt, url):
    await (abandoned := attempt()).__aenter__()
    await abandoned.gen.aclose()  # As when its worker dies: it takes no further step.
    for _ in range(2):
        async with attempt():
            await by_httpx(url, QUESTION)

    assert charges(rig) == [(GUESS, True), (5, False), (5, False)]


async def test_a_model_that_calls_another_frameworks_is_charged_once(rig, attempt, url):
    async with attempt() as outer:
        async with attempting(attempt.args[0], "alice", QUESTION, "inner"):
            await by_httpx(url, QUESTION)
        outer.report(5, "Ten.")

    assert charges(rig) == [(5, False)]
