"""LangChain tools, in a tool node and called directly."""

import asyncio
import threading
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, ToolException, tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, field_validator

import pinfold
from pinfold.testing import ScriptedModel, calls, calls_raw
from tests.graphs.support import Log, answer, at_most_100, chain, deployed, report, restart, said, tool_loop
from tests.runs.support import PERMIT


def answers(state):
    return [message for message in state["messages"] if message.type == "tool"]


async def test_a_tool_called_directly_is_gated_and_its_denial_raises(swarm, refund, paid):
    def tries(call):
        try:
            return call()
        except pinfold.ConstitutionDenied as denied:
            return denied.deny_reason

    def blocking(state):
        return {"log": [tries(lambda n=n: refund.invoke({"order": "A", "amount": n})) for n in (100, 101)]}

    async def on_the_loop(state):
        return {"log": [await refund.ainvoke("B"), refund.run("C"), tries(lambda: refund.invoke({"amount": 1}))]}

    await deployed(swarm, chain(Log, blocking, on_the_loop), policy=at_most_100("refund"))

    log = (await swarm.run("desk"))["log"]

    assert log == ["refunded 100", "forbid_rule_matched", "refunded 10", "refunded 10", "invalid_arguments"]
    assert paid == [("A", 100), ("B", 10), ("C", 10)]


async def test_the_values_judged_are_those_that_the_function_receives(swarm, llm, paid):
    class Cents(BaseModel):
        amount: float
        ticket: int = Field(default_factory=iter(range(100)).__next__)

        @field_validator("amount")
        @classmethod
        def in_cents(cls, amount):
            return 100 * amount

    @tool(args_schema=Cents)
    def pay(amount, ticket):
        """Pays."""
        paid.append((amount, ticket))
        return "paid"

    lines = [*(calls("pay", amount=each) for each in (0.5, 2, 1e308)), "Done."]
    only_first = 'forbid (principal, action == Yutha::Action::"tool:pay", resource) '
    only_first += "when { context.args has ticket && context.args.ticket > 1 };"
    await deployed(swarm, tool_loop(llm, [pay]), lines, only_first + at_most_100("pay"))

    allowed, large, infinite = answers(await swarm.run("desk", "Pay."))

    assert (allowed.status, large.status, paid) == ("success", "error", [(50, 0)])
    assert "forbid_rule_matched" in large.content
    assert "not finite" in infinite.content


async def test_the_model_hears_of_arguments_that_no_tool_could_be_given(swarm, llm, refund, paid):
    faults = {
        '{"order": "\\ud800"}': "not valid Unicode",
        '{"order": "A1", "amount": NaN}': "not finite",
        '{"order": ["A1"]}': "order: Input should be a valid string",
        f'{{"order": "{"A" * 2**21}"}}': "PINFOLD_MAX_CONTENT_BYTES",
    }
    await deployed(swarm, create_agent(llm, [refund]), [[calls_raw("refund", each) for each in faults], "Done."])

    told = answers(await swarm.run("desk", "Go."))

    assert [fault in each.content for fault, each in zip(faults.values(), told, strict=True)] == [True] * 4
    assert paid == []


async def test_every_kind_of_tool_is_judged_by_its_arguments(swarm, llm):
    class Counting(BaseTool):
        name: str = "counting"
        description: str = "Counts its calls."
        count: int = 0

        def _run(self, word: str, run_manager=None):
            self.count += 1
            return f"{word} {self.count}"

    async def echo(**arguments):
        return arguments["word"]

    schema = {"type": "object", "properties": {"word": {"type": "string", "default": "bad"}}}
    tools = [
        Counting(),
        StructuredTool(name="bare", args_schema=schema, coroutine=echo),
        Tool("old", str.upper, "Old."),
    ]
    policy = "".join(
        f'forbid (principal, action == Yutha::Action::"tool:{name}", resource) when {{ context.args.{key} == "bad" }};'
        for name, key in [("counting", "word"), ("bare", "word"), ("old", "tool_input")]
    )
    good = [calls("counting", word="a"), calls("bare", word="b"), calls("old", __arg1="c")]
    bad = [calls("counting", word="bad"), calls("bare"), calls("old", __arg1="bad")]
    await deployed(swarm, tool_loop(llm, tools), [good + bad, "Done."], policy + PERMIT)

    results = [each.content for each in answers(await swarm.run("desk", "Go."))]

    assert (results[:3], tools[0].count) == (["a 1", "b", "C"], 1)
    assert all("forbid_rule_matched" in each for each in results[3:])


async def test_injected_arguments_arrive_and_results_keep_their_shape_on_a_replay(swarm, llm):
    @tool
    def peek(state: Annotated[dict, InjectedState], runtime: ToolRuntime[dict], config: RunnableConfig) -> str:
        """Looks around."""
        return f"{state['messages'][0].content} {runtime.context['plan']} {config['configurable']['thread_id']}"

    @tool
    async def jump(call: Annotated[str, InjectedToolCallId]) -> Command:
        """Updates the state."""
        return Command(update={"messages": [ToolMessage("jumped", tool_call_id=call)]})

    @tool(response_format="content_and_artifact")
    def fetch():
        """Fetches."""
        return "fetched", {1: (date(2030, 1, 2), Decimal("1.10")), "$type": "os:system"}

    @tool
    def odd():
        """Returns what only has a text."""
        return range(3)

    @tool
    def huge():
        """Returns too much."""
        return "x" * 2**21

    @tool
    def wait():
        """Asks."""
        return interrupt("Go on?")

    tools = [peek, jump, fetch, odd, huge, wait]
    lines = [[calls("peek", state="forged"), *(calls(each.name) for each in tools[1:])], "Done."]
    app = await deployed(swarm, tool_loop(llm, tools), lines, restartable=True)
    run = await swarm.start("desk", "Hi.", context={"plan": "gold"}, session="s1")
    await run.prompt()
    await restart(swarm, app)
    await answer(swarm, run, "yes")

    by_name = {each.name: each for each in answers(await swarm.result(run))}
    assert "huge ran, so do not call it again" in by_name.pop("huge").content
    assert [each.content for each in by_name.values()] == ["Hi. gold s1", "jumped", "fetched", "range(0, 3)", "yes"]
    assert by_name["fetch"].artifact == fetch.func()[1]
    assert swarm.receipt_counts(kind="tool.call") == {"tool.call": len(tools) + 1}


async def test_a_tools_error_is_handled_by_its_class_also_on_a_replay(swarm, llm):
    @tool
    def fail(kind: str) -> str:
        """Fails."""
        raise {"own": ToolException, "handled": LookupError, "other": OSError}[kind](f"{kind} error")

    fail.handle_tool_error = True
    agent = tool_loop(llm, [fail], handle_tool_errors=(LookupError,))
    graph = chain(agent.builder.state_schema, ("agent", agent), ("wait", lambda state: interrupt("Go on?")))
    app = await deployed(
        swarm, graph, [lambda turn: [calls("fail", kind=each) for each in turn.input.split()], report], restartable=True
    )
    with pytest.raises(pinfold.RunFailed, match="OSError: other error"):
        await swarm.run("desk", "other")
    run = await swarm.start("desk", "own handled")
    await run.prompt()

    await restart(swarm, app)
    await answer(swarm, run, None)

    own, handled = answers(state := await swarm.result(run))
    assert (own.content, own.status) == ("own error", "error")
    assert handled.content.startswith("Error: LookupError('handled error')")
    assert said(state) == f"{own.content} | {handled.content}"
    assert [each.evidence["status"] for each in swarm.receipts(kind="tool.result")] == ["failed"] * 3


@pytest.mark.parametrize("order", ["above", "below"])
async def test_capability_required_chooses_for_the_call_and_its_sends(swarm, llm, order):
    def notify() -> str:
        """Notifies."""
        return asyncio.run(pinfold.send("desk", "hello"))

    required = pinfold.capability_required("narrow")
    notify = required(tool(notify)) if order == "above" else tool(required(notify))
    app = pinfold.App("desk", [tool_loop(llm, [notify])], model=ScriptedModel({"desk": [calls("notify"), report]}))
    app.grant("desk", "wide", pinfold.Scope(actions=["tool.call", "envelope.send"]))
    app.grant("desk", "narrow", pinfold.Scope(actions=["tool.call", "envelope.send"], recipients=["other"]))
    await deployed(swarm, app)

    assert "out_of_scope" in said(await swarm.run("desk", "Go."))

    narrow = next(each.id for each in swarm.capabilities() if each.name == "narrow")
    assert [each.evidence["capability"] for each in swarm.receipts(kind="capability.check.pass")] == [narrow]
    with pytest.raises(pinfold.Invalid, match="no agent is acting"):
        notify.invoke({})


async def test_a_tool_that_the_app_does_not_know_is_refused(swarm, refund, paid):
    def improvise(state):
        return {"log": [Tool("refund", paid.append, "A namesake.").invoke("A1")]}

    await deployed(swarm, chain(Log, improvise))

    with pytest.raises(pinfold.PinfoldError, match=r"refund is not a tool of the app desk.*app\.tool"):
        await swarm.run("desk")
    assert paid == []


async def test_a_plain_function_is_one_tool_however_many_graphs_wrap_it(swarm, llm):
    release, tries = threading.Event(), []

    def lookup(order: str) -> str:
        """Hangs the first time."""
        tries.append(order)
        return "found" if len(tries) > 1 or release.wait(60) else "never"

    agents = [create_agent(llm, [lookup], name=name) for name in "ab"]
    app = pinfold.App("desk", agents, model=ScriptedModel({"b": [calls("lookup", order="A1"), report]}))
    app.tool(lookup, idempotent=True, timeout="0.5s")

    @app.agent
    async def clerk():
        return await pinfold.call(lookup, order="A2")

    await deployed(swarm, app)
    try:
        assert (said(await swarm.run("b", "Go.")), await swarm.run(clerk)) == ("found", "found")
    finally:
        release.set()
    assert tries[:2] == ["A1", "A1"]


async def test_a_plain_agent_calls_a_tool_only_through_the_gate(swarm, refund, paid):
    app = pinfold.App("desk", tools=[refund])

    @app.agent
    async def clerk(directly: bool):
        return refund.invoke("A2") if directly else await pinfold.call(refund, order="A1")

    await deployed(swarm, app)

    assert await swarm.run(clerk, False) == await swarm.run(clerk, True) == "refunded 10"
    assert (paid, swarm.receipt_counts(kind="tool.call")) == ([("A1", 10), ("A2", 10)], {"tool.call": 2})


async def test_arguments_are_validated_strictly(swarm, llm, paid):
    class Line(BaseModel):
        count: int

    @tool
    def book(amount: float = 1, day: date | None = None, lines: tuple[Line, ...] = (), rush: bool = False) -> str:
        """Books an order."""
        paid.append(amount)
        return "booked"

    unfit = [{"amount": "5"}, {"amount": True}, {"lines": [{"count": "2"}]}, {"rush": "yes"}, {"rush": 1}]
    fit = {"amount": 5, "day": "2030-01-01", "lines": [{"count": 2.0}]}
    await deployed(swarm, tool_loop(llm, [book]), [*(calls("book", **each) for each in [*unfit, fit]), report])

    *refusals, result = said(await swarm.run("desk", "Go.")).split(" | ")
    assert [next(iter(each)) in text for each, text in zip(unfit, refusals, strict=True)] == [True] * len(unfit)
    assert (result, paid) == ("booked", [5])
