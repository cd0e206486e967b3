"""Agents of different frameworks in one swarm, under one constitution."""

import pytest

import pinfold
from tests.conformance.frameworks import LANGGRAPH, OPENAI_AGENTS
from tests.conformance.rig import speaker
from tests.provider import calling

POLICY = """
@id("keep-the-vault-shut")
forbid (principal, action == Yutha::Action::"tool:count", resource) when { context.args.item == "gold" };

permit (principal, action, resource);
"""


@pytest.fixture
def apps(provider):
    OPENAI_AGENTS.require()
    LANGGRAPH.require()
    from agents import Agent, function_tool
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    @function_tool
    async def ask_the_stores(question: str) -> str:
        reply = await pinfold.ask("storekeeper", question)
        return f"{reply.sender} says: {reply.payload}"

    def count(item: str) -> int:
        """Counts the stock of an item."""
        return 12

    seller = Agent("seller", instructions="You are the seller.", tools=[ask_the_stores])
    storekeeper = create_agent(ChatOpenAI(model="gpt-4.1"), [count], system_prompt="You are the storekeeper.")
    stores = pinfold.App("stores")
    stores.agent(storekeeper, name="storekeeper", listens=True)
    return pinfold.App("sales", [seller]), stores


async def test_an_sdk_agent_asks_a_graph_by_envelope_and_gets_its_reply(swarm, provider, apps):
    for app in apps:
        await swarm.deploy(app)
    swarm.govern(POLICY)
    provider.answers += [
        calling("ask_the_stores", question="How many lamps?"),
        [calling("count", item="lamp"), calling("count", item="gold")],
        "There are 12.",
        "We have 12 lamps.",
    ]

    result = await swarm.run("seller", "Do you have lamps?")

    assert result.final_output == "We have 12 lamps."
    assert [speaker(request) for request in provider.requests] == ["seller", "storekeeper", "storekeeper", "seller"]
    _, asked, counted, answered = provider.requests
    assert asked.prompt == "How many lamps?"
    assert counted.results[0] == "12"
    assert "keep-the-vault-shut" in counted.results[1]
    assert answered.results == ["storekeeper says: There are 12."]
    (question,), (reply,) = swarm.inbox("storekeeper"), swarm.inbox("seller")
    assert reply.in_reply_to == question.id
    assert [receipt.agent for receipt in swarm.receipts(kind="envelope.send")] == ["seller", "storekeeper"]
    assert len({agent.framework for agent in swarm.agents()}) == 2
