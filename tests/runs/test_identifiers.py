"""Text that no database can hold, given as each id, name or key of the Python API."""

import inspect

import pytest

import pinfold
from tests.runs.support import PERMIT

BAD = {"NUL character": "ab\0c", "lone surrogate": "ab\ud800c"}
CONTENT_AND_PATHS = {"input", "data", "payload", "content", "reason", "file", "policy", "engine", "prepare"}


async def echo(text):
    return text


@pytest.fixture
def swarm_settings(database_url):
    return {"database_url": database_url}


@pytest.fixture
async def client(swarm):
    swarm.govern(PERMIT)
    await swarm.deploy(pinfold.App("shop", [echo], constitution=None))
    return swarm.client(echo)


def calls_with(subject, text):
    """Each public method, once for each parameter that takes text, with `text` there."""
    for method_name, _ in inspect.getmembers(type(subject), inspect.isfunction):
        if method_name.startswith("_"):
            continue
        method = getattr(subject, method_name)
        parameters = inspect.signature(method).parameters.values()
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        for tried in named:
            takes_text = tried.annotation is object or "str" in str(tried.annotation)
            if takes_text and tried.name not in CONTENT_AND_PATHS and "Path" not in str(tried.annotation):
                given = {each: "echo" for each in named if each.default is each.empty} | {tried: text}
                args = [value for each, value in given.items() if each.kind is each.POSITIONAL_ONLY]
                kwargs = {each.name: value for each, value in given.items() if each.kind is not each.POSITIONAL_ONLY}
                yield method, tried.name, args, kwargs


@pytest.mark.parametrize("fault", BAD)
async def test_every_method_refuses_it_by_the_name_of_the_argument(swarm, client, fault):
    before, tried = swarm.receipt_counts(), set()

    for subject in client, pinfold.Swarm(swarm._core), swarm.agent("echo"):
        for method, name, args, kwargs in calls_with(subject, BAD[fault]):
            tried.add(method.__name__)
            with pytest.raises(pinfold.Invalid, match=f"^`{name}` has a {fault}"):
                await method(*args, **kwargs)
    for option in "session", "on_behalf_of", "idempotency_key":
        with pytest.raises(pinfold.Invalid, match=f"^`{option}` has a {fault}"):
            await client.start(echo, "hi", **{option: BAD[fault]})
    with pytest.raises(pinfold.Invalid, match=f"^`roles` has a {fault}"):
        swarm.add_person("ann", ["finance", BAD[fault]])

    assert tried >= {"attach", "retry", "stream", "why", "erase", "approval", "receipts", "call_once", "send"}
    assert swarm.receipt_counts() == before


async def test_content_may_have_a_nul(swarm, client):
    run = await client.start(echo, "a\0b", context="c\0d")

    assert (await run.result(), await run.context()) == ("a\0b", "c\0d")
