"""Each way of naming a provider, through its real client, against the server on loopback."""

import os
import subprocess
import sys
from functools import partial

import agents
import pytest
from agents import Agent, ModelSettings, MultiProvider, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic import BaseModel

import pinfold
from pinfold.store import steps
from pinfold.swarm.swarm import core_of
from tests.provider import NONSENSE, calling, failing
from tests.runs.support import PERMIT, history


class Sum(BaseModel):
    total: int


@function_tool
def double(number: int) -> int:
    return 2 * number


def client(provider):
    return AsyncOpenAI(base_url=provider.url, api_key="not-a-key", max_retries=0)


@pytest.fixture
def chat_by_default():
    agents.set_default_openai_api("chat_completions")
    yield
    agents.set_default_openai_api("responses")


@pytest.fixture(params=["chat by default", "a chat model object", "a LiteLLM name"])
def model(request, provider):
    if request.param == "chat by default":
        request.getfixturevalue("chat_by_default")
        return "openai/makers/local"
    if request.param == "a chat model object":
        return OpenAIChatCompletionsModel("makers/local", client(provider))
    return "litellm/hosted_vllm/makers/local"


async def ask(swarm, agent):
    await swarm.deploy(pinfold.App("maths", [agent]))
    swarm.govern(PERMIT)
    return (await swarm.run(agent, "Double 21.")).final_output


async def test_tools_and_typed_output_work_over_chat_completions(swarm, provider, model, monkeypatch):
    monkeypatch.setenv("HOSTED_VLLM_API_BASE", provider.url)
    agent = Agent(name="doubler", instructions="Use the tool.", tools=[double], model=model, output_type=Sum)
    provider.answers += [calling("double", number=21), '{"total": 42}', failing(401)]

    assert await ask(swarm, agent) == Sum(total=42)
    assert [(each.is_chat, each["model"], each.results) for each in provider.requests] == [
        (True, "makers/local", []),
        (True, "makers/local", ["42"]),
    ]
    with pytest.raises(
        pinfold.RunFailed, match=r"the model of doubler failed: AuthenticationError.*The provider answered 401"
    ):
        await swarm.run(agent, "Again.")
    assert len(provider.requests) == 3


async def test_litellm_reaches_a_provider_with_an_api_of_its_own(swarm, provider, monkeypatch):
    def message(block, why):
        usage = {"input_tokens": 1, "output_tokens": 1}
        return 200, {
            "id": "m",
            "model": "c",
            "role": "assistant",
            "content": [block],
            "stop_reason": why,
            "usage": usage,
        }

    monkeypatch.setenv("ANTHROPIC_API_BASE", provider.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
    provider.answers += [
        message({"type": "tool_use", "id": "t", "name": "double", "input": {"number": 21}}, "tool_use"),
        message({"type": "text", "text": "42"}, "end_turn"),
    ]

    assert await ask(swarm, Agent(name="doubler", tools=[double], model="litellm/anthropic/claude-sonnet-4-5")) == "42"
    assert provider.requests[1].path == "/v1/messages"
    assert provider.requests[1]["messages"][-1]["content"][0]["content"] == "42"


WATCHED_RUN = """
import asyncio, pathlib, sys

def watch(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        print("looked up", arguments[0])
        raise OSError("no network here")

sys.addaudithook(watch)
import agents, pinfold, pinfold.testing

async def main():
    agent = agents.Agent(name="a", model="litellm/openai/local")
    async with pinfold.testing.TestSwarm.running(pathlib.Path("home")) as swarm:
        await swarm.deploy(pinfold.App("app", [agent]))
        print((await swarm.run(agent, "hello")).final_output)

asyncio.run(main())
"""


def test_a_run_on_litellm_looks_up_no_other_host(provider, tmp_path, monkeypatch):
    # A proxy would hide the host that was wanted.
    for name in [name for name in os.environ if name.startswith("LITELLM_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    provider.answers.append("hi")

    done = subprocess.run([sys.executable, "-c", WATCHED_RUN], cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout.endswith("hi\n"), done.stderr
    assert "looked up" not in done.stdout


@pytest.mark.parametrize("swarm_settings", [{"model_attempts": 1}])
@pytest.mark.parametrize("answer", NONSENSE.values(), ids=NONSENSE)
async def test_nonsense_is_blamed_on_the_model_once(swarm, provider, answer, caplog):
    provider.answers.append(answer)

    with pytest.raises(pinfold.RunFailed, match="the model of doubler failed"):
        await ask(swarm, Agent(name="doubler"))
    assert "Error getting response" not in caplog.text


async def test_keys_in_model_settings_reach_the_provider_and_are_stored_nowhere(swarm, provider):
    sent = []

    async def note(request):
        sent.append(f"{request.headers} {request.url} {request.content}")
        request.url = request.url.copy_with(query=None)

    http = DefaultAsyncHttpxClient(event_hooks={"request": [note]})
    model = OpenAIChatCompletionsModel("local", client(provider).with_options(http_client=http))
    keys = {f"extra_{where}": {"user": f"hush-{where}"} for where in ("headers", "query", "body")}
    settings = ModelSettings(temperature=0.5, extra_args={"safety_identifier": "hush-args"}, **keys)
    agent = Agent(name="doubler", model=model, model_settings=settings)

    async def manager(how: str):
        await Runner.run(agent, "well?", run_config=RunConfig(model_settings=ModelSettings(**{how: {"tools": "hush"}})))

    await swarm.deploy(pinfold.App("maths", [agent, manager]))
    swarm.govern(PERMIT)
    provider.script = lambda _: "42"

    runs = [await swarm.start(agent, "Double 21.")]
    await runs[0].result()
    runs.append(await swarm.start(manager, "extra_headers"))
    await runs[1].result()
    with pytest.raises(pinfold.Invalid, match="passes tools"):
        await swarm.run(manager, "extra_body")

    assert [f"hush-{where}" in sent[0] for where in ("headers", "query", "body", "args")] == [True] * 4
    assert (provider.requests[0]["temperature"], len(sent), "'tools': 'hush'" in sent[1]) == (0.5, 2, True)
    for run in runs:
        journal = core_of(swarm).database.read(partial(steps.read, run=run.run_id))
        assert "hush" not in str((journal, await history(swarm, run.id)))


async def test_a_run_configs_provider_is_used_in_a_tool_and_in_an_agents_body(swarm, provider):
    helper = Agent(name="helper", model="local")
    config = RunConfig(model_provider=MultiProvider(openai_client=client(provider), openai_use_responses=False))

    async def consult():
        return (await Runner.run(helper, "well?", run_config=config)).final_output

    async def manager(where: str):
        return await (pinfold.call(consult) if where == "a tool" else consult())

    await swarm.deploy(pinfold.App("maths", [manager], tools=[consult], helpers=[helper]))
    swarm.govern(PERMIT)
    provider.script = lambda _: "fine"

    assert await swarm.run(manager, "a tool") == "fine"
    assert await swarm.run(manager, "its body") == "fine"
    assert [request.is_chat for request in provider.requests] == [True, True]
