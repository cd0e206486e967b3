"""A crew that other code kicks off while an agent is acting is governed, or refused."""

import asyncio
import importlib
import re
import sys
from typing import TypedDict

import pytest
from crewai import Flow
from crewai.flow import start
from crewai.lite_agent import LiteAgent
from langgraph.graph import START, StateGraph

import pinfold
from pinfold.testing import calls
from tests.crews.support import SMALL_REFUNDS, agent, callers, crew_of, deploy, echo, handoffs, office, task
from tests.crews.test_restarts import crew_threads
from tests.runs.support import until

SCRIPTS = {"Cashier": [[calls("refund", order="A1", amount=each) for each in (5, 500)], echo]}


@pytest.mark.parametrize("way", ["kickoff", "kickoff_for_each", "kickoff_async", "akickoff", "agent", "agent-async"])
async def test_a_crew_in_a_tool_is_governed_under_its_members_passport(swarm, refund, paid, way):
    crew = crew_of(task(cashier := agent("Cashier", refund)))
    inputs = {"input": "A1"}
    blocking = {
        "kickoff": lambda: crew.kickoff(inputs),
        "kickoff_for_each": lambda: crew.kickoff_for_each([inputs])[0],
        "agent": lambda: cashier.kickoff("A1"),
    }

    def work():
        return blocking[way]().raw

    async def awaited_work():
        return (await (cashier.kickoff("A1") if way == "agent-async" else getattr(crew, way)(inputs=inputs))).raw

    app = office(work if way in blocking else awaited_work, helpers=[crew])
    app.member(crew, "Cashier")
    await deploy(swarm, app, SCRIPTS, SMALL_REFUNDS)

    assert "Denied (forbid_rule_matched)" in await swarm.run("boss")
    assert (paid, callers(swarm)) == ([("A1", 5)], ["boss", "Cashier"])
    assert handoffs(swarm) == [("boss", "boss", "Cashier")]


async def test_a_crew_in_a_graphs_node_is_a_handoff_and_may_wait_for_a_person(swarm, refund, paid):
    class State(TypedDict):
        text: str

    crew = crew_of(task(agent("Cashier", refund), human_input=True), name="tills")

    def settle(state):
        return {"text": crew.kickoff({"input": state["text"]}).raw}

    graph = StateGraph(State).add_node(settle).add_edge(START, "settle").compile(name="intake")
    await deploy(swarm, pinfold.App("office", [graph, crew]), SCRIPTS, SMALL_REFUNDS)

    handle = await swarm.start(graph, {"text": "A1"})
    swarm.answer((await handle.prompt()).id, "")

    assert "Denied (forbid_rule_matched)" in (await handle.result())["text"]
    assert (paid, callers(swarm)) == ([("A1", 5)], ["tills"])
    assert handoffs(swarm) == [("intake", "intake", "tills")]


@pytest.mark.usefixtures("forgetful")
async def test_a_plain_agent_may_kick_off_crews_and_call_their_tools(swarm, refund, paid):
    crew = crew_of(task(agent("Cashier", refund)))

    async def boss():
        results = await asyncio.gather(*(crew.akickoff({"input": order}) for order in ("A1", "A2")))
        return [*(each.raw for each in results), await asyncio.to_thread(refund.run, "A3", 5)]

    def cashier(turn):
        return echo(turn) or calls("refund", order=re.search(r"A\d", turn.input)[0], amount=5)

    model = await deploy(swarm, pinfold.App("office", [boss], helpers=[crew]), {"Cashier": cashier})

    assert await swarm.run(boss) == [f"Refunded 5.00 on A{number}." for number in (1, 2, 3)]
    assert (sorted(paid), len(model.turns)) == ([("A1", 5), ("A2", 5), ("A3", 5)], 4)


async def test_a_crew_that_is_no_longer_awaited_takes_no_further_step(swarm, refund, paid):
    crew, asked, given_up = crew_of(task(agent("Cashier", refund))), asyncio.Event(), asyncio.Event()

    async def cashier(_):
        asked.set()
        await given_up.wait()
        return calls("refund", order="A1", amount=5)

    async def boss():
        kickoff = asyncio.create_task(crew.akickoff({"input": "A1"}))
        await asked.wait()
        kickoff.cancel()
        await asyncio.wait([kickoff])
        given_up.set()
        await until(lambda: not crew_threads())

    await deploy(swarm, pinfold.App("office", [boss], helpers=[crew]), {"Cashier": cashier})
    await swarm.run(boss)

    assert paid == []


class Pipeline(Flow):
    _skip_auto_memory: bool = True

    @start()
    def begin(self):
        return "begun"


async def test_every_other_way_in_is_refused(swarm, provider, refund, paid):
    def fresh():
        return crew_of(task(agent("Cashier", refund)))

    ways = {
        "refund is not a tool of the app": lambda: fresh().kickoff(),
        "would work ungoverned": lambda: fresh().tasks[0].execute_sync(),
        "'Cashier' would work": lambda: (crew := fresh()).agents[0].execute_task(crew.tasks[0]),
        "the crew has `stream`": lambda: crew_of(task(agent("Cashier")), stream=True).kickoff(),
        "a kickoff has `input_files`": lambda: fresh().kickoff({}, {"notes": "notes.txt"}),
        "Pipeline is a CrewAI Flow": lambda: Pipeline().kickoff(),
        "is a LiteAgent": lambda: LiteAgent(role="Cashier", goal="Pay.", backstory="", llm="gpt-4o").kickoff("A1"),
    }

    def work():
        for message, way in ways.items():
            with pytest.raises(pinfold.Invalid, match=message):
                way()

    async def impatient():
        fresh().kickoff()

    app = office(work)
    app.tool(impatient)

    @app.agent
    async def hasty():
        await pinfold.call(impatient)

    await deploy(swarm, app)

    await swarm.run("boss")
    with pytest.raises(pinfold.ToolFailed, match=r"await crew\.akickoff"):
        await swarm.run(hasty)
    assert (provider.requests, paid) == ([], [])


def test_outside_a_run_crewai_is_left_alone(provider):
    crew = crew_of(task(agent("Clerk")))
    pinfold.App("desk", [crew]).catalog()
    provider.answers = ["Done."]

    assert crew.kickoff({"input": "A1"}).raw == "Done."
    assert crew.tasks[0].output.raw == "Done."
    assert Pipeline().kickoff() == "begun"


@pytest.mark.parametrize("module", ["crewai.crew", "langgraph.pregel"])
async def test_a_framework_that_a_tool_is_the_first_to_import_is_refused(swarm, monkeypatch, module):
    def work():
        importlib.import_module(module)

    await deploy(swarm, office(work))
    monkeypatch.delitem(sys.modules, module)

    with pytest.raises(pinfold.ToolFailed, match="was first imported while an agent was acting"):
        await swarm.run("boss")
