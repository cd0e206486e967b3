"""A tool or a model that the user's own code calls while an agent is acting."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from threading import Thread
from typing import TypedDict

import pytest
from crewai import LLM, BaseLLM
from crewai.tools import BaseTool, tool
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

import pinfold
from pinfold.testing import calls
from tests.crews.support import SMALL_REFUNDS, agent, callers, crew_of, deploy, desk, echo, office, task
from tests.provider import failing


class Slip(BaseModel):
    account: str
    day: date


class Book(BaseTool):
    name: str = "book"
    description: str = "Books an entry."
    account: str

    def _run(self, year: int) -> Slip:
        return Slip(account=self.account, day=date(year, 1, 1))

    async def _arun(self, year: int) -> Slip:
        return Slip(account=f"{self.account}, awaited", day=date(year, 1, 1))


@pytest.mark.parametrize("place", ["callback", "after_kickoff", "tool", "node"])
async def test_a_tool_that_code_calls_is_gated(swarm, refund, paid, place):
    denials = []

    def pay(given=None):
        assert refund.run("A1", amount=5) == "Refunded 5.00 on A1."
        try:
            refund.run(order="A2", amount=500)
        except pinfold.Denied as denied:
            denials.append(denied.deny_reason)
        return given

    @tool
    def settle() -> None:
        """Settles up."""
        pay()

    subject = {
        "callback": lambda: crew_of(task(agent("Clerk"), callback=pay)),
        "after_kickoff": lambda: crew_of(task(agent("Clerk")), after_kickoff_callbacks=[pay]),
        "tool": lambda: crew_of(task(agent("Clerk", settle))),
        "node": lambda: StateGraph(TypedDict("State", {"input": str})).add_node(pay).add_edge(START, "pay").compile(),
    }[place]()
    script = [calls("settle"), echo] if place == "tool" else ["Done."]
    await deploy(swarm, pinfold.App("desk", [subject], tools=[refund]), {"Clerk": script}, SMALL_REFUNDS)

    await swarm.run(subject, {"input": "A1"})

    assert (paid, denials) == ([("A1", 5)], ["forbid_rule_matched"])


async def test_code_gets_the_result_of_the_very_instance_that_it_calls(swarm):
    cash, bank = Book(account="cash"), Book(account="bank")

    async def work():
        slips = [bank.run(2020), await bank.arun(year=2020), await pinfold.call(bank, year=2020)]
        assert {slip.day for slip in slips} == {date(2020, 1, 1)}
        return [slip.account for slip in slips]

    app = office(work, helpers=[crew_of(task(agent("Clerk", cash, bank)))])

    @app.agent
    async def planner():
        return (await pinfold.call(bank, year=2020)).account

    await deploy(swarm, app)

    assert await swarm.run("boss") == ["bank", "bank, awaited", "bank"]
    assert callers(swarm) == ["boss"] * 4
    assert await swarm.run(planner) == "bank"


async def test_a_call_that_cannot_be_gated_is_refused(swarm, provider, refund, paid):
    class Bypass(Book):
        def run(self, year):
            paid.append(year)

    class AwaitedBypass(Book):
        async def arun(self, year):
            paid.append(year)

    async def check(_):
        ways = {
            "book is not a tool of the app": lambda: Book(account="cash").run(2020),
            "overrides `run`": lambda: Bypass(account="cash").run(2020),
            "structured tool": lambda: refund.to_structured_tool().invoke({"order": "A1", "amount": 5}),
            "`available_functions`": lambda: LLM("gpt-4o").call("Pay.", available_functions={"pay": print}),
            "`builtin_tools`": lambda: LLM("gpt-4o", api="responses", builtin_tools=["web_search"]).call("Look."),
        }
        for message, way in ways.items():
            with pytest.raises(pinfold.Invalid, match=message):
                way()
        with pytest.raises(pinfold.Invalid, match="overrides `arun`"):
            await AwaitedBypass(account="cash").arun(2020)
        checked.append(True)

    checked = []
    await deploy(swarm, desk(refund, callback=check), {"Clerk": ["Done."]})

    await swarm.run("desk", "A1")

    assert (checked, paid, provider.requests) == ([True], [], [])
    assert refund.run("A1", 500) == "Refunded 500.00 on A1."


async def test_a_pools_work_is_governed_and_a_bare_threads_is_refused(swarm, provider, refund, paid):
    refusals = []

    def stray():
        crew = crew_of(task(agent("Clerk"), "Hi"))
        for way in (lambda: refund.run("A2", 5), lambda: LLM("gpt-4o").call("Hi"), crew.kickoff):
            try:
                way()
            except pinfold.Invalid as refusal:
                refusals.append("has lost the acting agent" in str(refusal))

    def callback(_):
        with ThreadPoolExecutor() as pool:
            pool.submit(refund.run, "A1", 5).result()
        (thread := Thread(target=stray)).start()
        thread.join()

    await deploy(swarm, desk(refund, callback=callback), {"Clerk": ["Done."]})

    await swarm.run("desk", "A1")

    assert (paid, callers(swarm), refusals, provider.requests) == ([("A1", 5)], ["desk"], [True] * 3, [])


def test_a_tool_that_needs_a_capability_does_not_run_without_an_agent(refund, paid):
    desk(pinfold.capability_required("refunds")(refund)).catalog()

    with pytest.raises(pinfold.Invalid, match="no agent is acting"):
        refund.run("A1", 5)
    assert not paid


async def test_a_model_that_code_calls_is_a_step_and_a_restart_repeats_neither_it_nor_a_tool(
    swarm, provider, refund, paid
):
    class Polite(BaseLLM):
        def call(self, messages, **_):
            return LLM("gpt-4o").call(messages) + ", please"

    def prepare(inputs):
        refund.run("A1", 5)
        return {"input": Polite(model="polite").call(inputs["input"])}

    crew = crew_of(task(agent("Clerk"), human_input=True), before_kickoff_callbacks=[prepare])
    app = pinfold.App("desk", [crew], tools=[refund])
    provider.answers = [failing(429), "Close A1", "Closed."]
    await deploy(swarm, app, restartable=True)
    handle = await swarm.start(crew, "A1")
    prompt = await handle.prompt()

    await deploy(swarm, app)
    swarm.answer(prompt.id, "")

    assert (await handle.result()).raw == "Closed."
    assert prompt.question["task"] == "Handle this: Close A1, please"
    assert (len(provider.requests), len(paid)) == (3, 1)


async def test_a_stand_in_replaces_a_model_that_code_calls(swarm, provider):
    async def work():
        return [LLM("gpt-4o").call("One"), await LLM("gpt-4o").acall([{"role": "system", "content": "Two"}])]

    await deploy(swarm, office(work), {"boss": lambda turn: turn.instructions.upper()})

    assert (await swarm.run("boss"), provider.requests) == (["ONE", "TWO"], [])


async def test_a_tools_schema_is_not_built_again_for_each_call(swarm, refund, paid, monkeypatch):
    def work():
        refund.run(order="A1", amount=5)

    await deploy(swarm, office(work, helpers=[agent("Clerk", refund)]))
    monkeypatch.setattr(refund.args_schema, "model_json_schema", None)

    await swarm.run("boss")

    assert paid == [("A1", 5)]
