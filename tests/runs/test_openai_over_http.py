"""The SDK's real client against an OpenAI-compatible server on loopback."""

import pytest
from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

import pinfold
from tests.provider import calling, saying
from tests.runs.support import PERMIT


@function_tool
def double(number: int) -> int:
    return 2 * number


async def ask(swarm, agent, model=None):
    await swarm.deploy(pinfold.App("maths", [agent]), model=model)
    swarm.govern(PERMIT)
    return (await swarm.run(agent, "Double 21.")).final_output


@pytest.mark.parametrize("model", [None, "small-model"])
async def test_the_provider_is_sent_just_what_an_ungoverned_agent_would_send(swarm, provider, model):
    agent = Agent(name="doubler", instructions="Use the tool.", tools=[double], model=model)
    provider.answers += [calling("double", number=21), saying("42")] * 2

    assert await ask(swarm, agent) == "42"
    await Runner.run(agent, "Double 21.", run_config=RunConfig(tracing_disabled=True))

    for request in provider.requests:
        request.pop("prompt_cache_key", None)
    assert provider.requests[:2] == provider.requests[2:]
    assert provider.requests[1]["input"][-1]["output"] == "42"


async def test_an_agents_own_model_object_is_used(swarm, provider):
    model = OpenAIChatCompletionsModel("local", AsyncOpenAI(base_url=provider.url, api_key="not-a-key"))
    provider.answers.append(
        (200, {"id": "r", "choices": [{"index": 0, "message": {"role": "assistant", "content": "42"}}]})
    )

    assert await ask(swarm, Agent(name="doubler", model=model)) == "42"
    assert provider.requests[0]["model"] == "local"


async def test_a_named_model_replaces_every_agents_own(swarm, provider):
    provider.answers.append(saying("42"))

    await ask(swarm, Agent(name="doubler", model="large-model"), model="small-model")

    assert provider.requests[0]["model"] == "small-model"


async def test_a_refused_key_fails_the_run_without_a_retry(swarm, provider):
    provider.answers.append((401, {"error": {"message": "Incorrect API key"}}))

    with pytest.raises(pinfold.RunFailed, match="401"):
        await ask(swarm, Agent(name="doubler"))
    assert len(provider.requests) == 1
