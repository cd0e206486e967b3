"""Each framework's own run, with no Pinfold app. Only the model is scripted."""

import asyncio
import importlib
import json

import pytest

from pinfold.model import wire
from pinfold.remote.tools import tool_functions
from tests.provider import calling, saying
from tests.remote.support import hang_up
from tests.runs.support import until


async def openai_agents(tools):
    from agents import Agent, OpenAIProvider, RunConfig, Runner

    config = RunConfig(model_provider=OpenAIProvider(), tracing_disabled=True)
    return (await Runner.run(Agent(name="vendor", tools=tools), "Bid.", run_config=config)).final_output


async def langgraph(tools):
    from langchain.agents import create_agent

    state = await asyncio.to_thread(create_agent("openai:gpt-4o", tools).invoke, {"messages": "Bid."})
    return state["messages"][-1].content


async def crewai(tools):
    from tests.crews.support import agent, crew_of, task

    return (await crew_of(task(agent("Vendor", *tools), "Bid."), cache=True).kickoff_async()).raw


@pytest.mark.parametrize("run", [openai_agents, langgraph, crewai])
async def test_a_model_reads_bids_and_is_told_of_a_denial(run, host, vendor, provider):
    pytest.importorskip({"openai_agents": "agents"}.get(run.__name__, run.__name__))
    tools = importlib.import_module(f"pinfold.adapters.{run.__name__}").remote_tools(vendor, tags=["bid"])
    tender = await host.buyer.send("vendor", "Your price?")
    bid = {"message": '{"amount": 120}', "is_json": True, "performative": "propose", "in_reply_to": tender}
    provider.answers += [
        calling("read_messages"),
        calling("send_message", to="buyer", **bid),
        calling("ask_agent", to="rival", question="Your price?"),
        calling("read_messages"),
        saying("Done."),
    ]

    assert await run(tools) == "Done."

    read, sent, denied, read_again = provider.requests[-1].results
    assert (json.loads(read)["id"], json.loads(read)["payload"]) == (tender, "Your price?")
    (received,) = host.swarm.inbox("buyer")
    assert (received.payload, received.tags, received.in_reply_to) == ({"amount": 120}, ("bid",), tender)
    assert received.id in sent
    assert denied.startswith("Denied (")
    assert read_again == "There are no new messages."


async def test_a_models_mistakes_are_answers_and_send_nothing(host, vendor):
    send, ask, _ = tool_functions(vendor, {"timeout": "1ms"})

    assert "not JSON" in await send("buyer", "{", is_json=True)
    assert "JSON" in await send("buyer", "NaN", is_json=True)
    assert "performative" in await send("buyer", "hello", performative="shout")
    assert "in_reply_to" in await send("buyer", "hello", in_reply_to="the last one")
    assert host.mail() == []
    assert "no reply came" in await ask("buyer", '{"is": "text"}')
    assert host.mail() == ['{"is": "text"}']


async def test_mail_is_not_lost_with_the_answer_to_its_acknowledgement(host, front, vendor):
    _, ask, read = tool_functions(vendor, {})
    front.spoil[wire.ACKNOWLEDGEMENTS] = hang_up
    await host.buyer.send("vendor", "Your price?")

    assert "Your price?" in await read()

    asking = asyncio.create_task(ask("buyer", "How many?"))
    await until(host.mail)
    await host.buyer.send("vendor", "Twelve.", in_reply_to=host.swarm.inbox("buyer")[0].id)
    assert "Twelve." in await asking
