"""Calls that have the same id, or none, each get their own result, approval and effect."""

import pytest
from agents import Agent, OpenAIChatCompletionsModel, RunHooks, Runner, SQLiteSession, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from openai import AsyncOpenAI

import pinfold
from tests.call_ids import under_id
from tests.provider import calling
from tests.runs.support import PERMIT


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @function_tool(needs_approval=lambda context, arguments, id: arguments["amount"] > 100)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay


async def deploy(swarm, *agents, **options):
    await swarm.deploy(pinfold.App("shop", agents, **options))
    swarm.govern(PERMIT)


@pytest.mark.parametrize(("id", "api", "stream"), [("", "chat", True), ("pay", "chat", False), ("", "responses", True)])
async def test_calls_at_once_each_run_or_wait_by_themselves(swarm, provider, pay, paid, id, api, stream):
    chat = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=provider.url, api_key="not-a-key"))
    await deploy(swarm, Agent("desk", tools=[pay], model=chat if api == "chat" else "m"))
    swarm.add_person("dana", ["approver"])
    provider.script = under_id(id, [calling("pay", amount=each) for each in (5, 5, 500, 500)], "Done.")
    run = await swarm.start("desk", "Pay.", stream=stream)
    await swarm.settle()

    first, second = swarm.approvals()
    swarm.person("dana").approve(first)
    swarm.person("dana").reject(second, "Once is enough.")
    await swarm.result(run)

    told = provider.requests[-1].results
    assert (sorted(paid), told[:2], len(told), told.count("paid 500")) == ([5, 5, 500], ["paid 5"] * 2, 4, 1)


@pytest.mark.parametrize("own_store", [False, True])
async def test_an_id_that_comes_again_in_a_run_or_a_session_is_another_call(swarm, provider, pay, paid, own_store):
    store = SQLiteSession("s")
    await deploy(swarm, Agent("desk", tools=[pay]), sessions=(lambda _: store) if own_store else None)
    calls = [calling("pay", amount=each) for each in (1, 1, 2)]
    provider.script = under_id("call_0", *calls[:2], "Done.", calls[2], "Done.")

    for _ in range(2):
        await swarm.run("desk", "Pay.", session="s")

    assert (paid, provider.requests[-1].results) == ([1, 1, 2], ["paid 1", "paid 1", "paid 2"])


async def test_an_id_that_a_filter_has_hidden_is_not_used_again_and_hooks_still_run(swarm, provider, pay, paid):
    heard = []

    class Listening(RunHooks):
        async def on_llm_end(self, context, agent, response):
            heard.append(agent.name)

        async def on_tool_end(self, context, agent, tool, result):
            heard.append(result)

    triage = Agent(
        "triage", handoffs=[handoff(billing := Agent("billing", tools=[pay]), input_filter=remove_all_tools)]
    )

    async def desk(text: str) -> str:
        return (await Runner.run(triage, text, hooks=Listening())).final_output

    await deploy(swarm, desk, helpers=[triage, billing])
    provider.script = under_id("call_0", calling("transfer_to_billing"), calling("pay", amount=1), "Done.")

    assert (await swarm.run(desk, "Pay."), paid) == ("Done.", [1])
    assert heard[-4:] == ["triage", "billing", "paid 1", "billing"]
