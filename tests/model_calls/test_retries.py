"""A model call that fails is tried again when, and only if, its provider says so."""

import asyncio
import time
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest

import pinfold
from pinfold.app import stepping
from pinfold.app.acting import Caller
from pinfold.app.model_retries import Rejection
from pinfold.model.errors import Unavailable
from pinfold.model.outcomes import may_have_taken_effect
from pinfold.model.raised import Raised, full_text
from pinfold.swarm.direct import Direct
from tests.gate.rig import on_sqlite
from tests.model_calls.test_clients import CLIENTS, QUESTION
from tests.model_calls.test_frameworks import MAKERS, deploy
from tests.provider import Headed, failing


@pytest.fixture
def pauses(monkeypatch):
    """The seconds between attempts, which are listed and not waited for."""
    seconds = []

    async def sleep(pause):
        seconds.append(pause)

    monkeypatch.setattr(stepping, "asyncio", SimpleNamespace(**{**vars(asyncio), "sleep": sleep}))
    return seconds


@pytest.fixture
def alice(rig):
    return Direct.of(rig.core, Caller(agent="alice", run=rig.run_for("ann")), "root")


def told(status, **headers):
    return Headed(failing(status), {name.replace("_", "-"): value for name, value in headers.items()})


def failure(status, **headers):
    error = OSError("Not now.")
    error.response = SimpleNamespace(status_code=status, headers=told(status, **headers).headers)
    return error


def about(*seconds):
    """Never less, and up to a tenth more."""
    return [pytest.approx(each * 1.05, abs=each * 0.0501) for each in seconds]


@pytest.mark.parametrize("make", MAKERS)
async def test_every_framework_does_as_the_provider_says(swarm, provider, pauses, make):
    await deploy(swarm, agent := make(provider), engine=None)
    waits = [told(429, retry_after="20"), told(503, retry_after_ms="45000"), told(400, x_should_retry="true")]

    for stream in (False, True):
        provider.answers = [*waits, told(503, retry_after=formatdate(time.time() + 300, usegmt=True)), "Ten."]
        await swarm.run(agent, "How much?", stream=stream)
        assert (pauses[:3], 240 < pauses[3] <= 330, provider.answers) == (about(20, 45, 4), True, [])
        pauses.clear()

    for last, words in [(told(503, x_should_retry="false"), "503"), (told(429, retry_after="3600"), "wait 3,600 s")]:
        provider.answers = [last, "Ten."]
        with pytest.raises(pinfold.RunFailed, match=f"the model of desk.*{words}"):
            await swarm.run(agent, "How much?")
        assert (pauses, provider.answers) == ([], ["Ten."])


@on_sqlite
@pytest.mark.parametrize("client", CLIENTS)
async def test_the_answer_is_read_though_the_models_error_says_nothing_of_it(alice, provider, pauses, client):
    async def model(advice, say):
        await client(f"{provider.url}/chat/completions", QUESTION)
        raise RuntimeError("Something went wrong.")

    provider.answers = [told(429, Retry_After="7"), told(401)]

    with pytest.raises(RuntimeError) as raised:
        await alice.ask_model("alice", model)

    assert pauses == about(7)
    assert full_text(raised.value).startswith("the model of alice (status 401) failed: RuntimeError: Something")


@on_sqlite
async def test_the_pause_is_waited_for(alice):
    times = []

    async def model(advice, say):
        times.append(time.monotonic())
        if len(times) == 1:
            raise RuntimeError("reworded") from failure(429, retry_after_ms="100")

    await alice.ask_model("alice", model)

    assert times[1] - times[0] >= 0.099


@pytest.mark.parametrize(
    "value", ["", "soon", "0", "-5", "nan", "inf", "Wed, 21 Oct 2015 07:28:00 GMT", "Wed, 99 Oct 99999999999 07:28 GMT"]
)
def test_a_retry_after_that_names_no_time_to_come_leaves_the_usual_pauses(value):
    error = failure(429, retry_after=value, retry_after_ms=value)

    assert [Rejection.behind(error).pause(error, attempts) for attempts in (1, 2, 5, 6, 9999)] == about(
        1, 2, 16, 30, 30
    )


@pytest.mark.parametrize(("seconds", "pause"), [("600", about(600)[0]), ("601", None), ("1e300", None)])
def test_the_longest_wait_is_ten_minutes(seconds, pause):
    error = RuntimeError()
    error.response = {"ResponseMetadata": {"HTTPStatusCode": 429, "HTTPHeaders": {"retry-after": seconds}}}

    assert Rejection.behind(error).pause(error, 1) == pause


@on_sqlite
@pytest.mark.parametrize("counted", [False, True])
async def test_an_outage_of_the_store_spends_no_attempt(rig, pauses, monkeypatch, counted):
    rig.budget(words=f"count: {'tokens' if counted else 'calls'}, per: swarm")
    in_tool, asked, refused = Direct.of(rig.core, Caller(agent="alice", run=rig.run_for("ann")), "root"), [], []
    in_tool = replace(in_tool, patience=0)
    read = rig.core.database.read

    def down_for_three_reads(*args):
        if len(refused) < 3:
            refused.append(1)
            raise Unavailable("the store is down")
        return read(*args)

    async def model(advice, say):
        asked.append(1)
        return "Ten."

    monkeypatch.setattr(rig.core.database, "read", down_for_three_reads)

    assert await in_tool.ask_model("alice", model) == "Ten."
    assert (len(refused), len(asked), pauses) == (3, 1, [])


@on_sqlite
@pytest.mark.parametrize(("cause", "is_in_doubt"), [(TimeoutError(), True), (ConnectionRefusedError(), False)])
async def test_a_failure_from_the_journal_is_as_doubtful_as_it_first_was(alice, pauses, cause, is_in_doubt):
    class ProviderConnectionError(Exception):
        pass

    async def model(advice, say):
        raise (RuntimeError if is_in_doubt else ProviderConnectionError)() from cause

    with pytest.raises((RuntimeError, ProviderConnectionError)) as raised:
        await alice.ask_model("alice", model)

    replayed = Raised(**Raised.of(raised.value).model_dump(mode="json")).error()
    assert [may_have_taken_effect(each) for each in (raised.value, replayed)] == [is_in_doubt] * 2
    assert pauses == about(1, 2, 4, 8)
