import sqlite3
from dataclasses import dataclass, field
from typing import Any

import pytest
from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
)
from agents.tool_context import ToolContext
from pydantic import BaseModel

import pinfold
from pinfold.testing import ScriptedModel, calls
from tests.provider import Broken, calling
from tests.runs.support import PERMIT, until


@dataclass
class Visit:
    customer: str
    seen: list[str] = field(default_factory=list)


class VisitModel(BaseModel):
    customer: str
    seen: list[str] = []


def team(kind, ran):
    """Each piece of the user's code leaves its mark in the context."""

    def mark(wrapper, name):
        assert type(wrapper.context) is kind
        if name not in wrapper.context.seen:
            wrapper.context.seen.append(name)
        return True

    def once(wrapper, name):
        ran.append(name)
        return mark(wrapper, name) and " ".join(wrapper.context.seen)

    @tool_input_guardrail
    def before_tool(data):
        return mark(data.context, "tool_guardrail") and ToolGuardrailFunctionOutput.allow()

    @function_tool(is_enabled=lambda wrapper, _: mark(wrapper, "is_enabled"), tool_input_guardrails=[before_tool])
    def look(wrapper: RunContextWrapper[kind]) -> str:
        return once(wrapper, "tool")

    @function_tool
    async def dig(wrapper: RunContextWrapper[kind]) -> str:
        return once(wrapper, "sub_agent")

    class Hooks(AgentHooks):
        async def on_start(self, wrapper, agent):
            mark(wrapper, "hook")

    def checking(name):
        return lambda wrapper, *_: GuardrailFunctionOutput(once(wrapper, name), False)

    billing = Agent(
        name="billing",
        instructions=lambda wrapper, _: mark(wrapper, "instructions") and " ".join(wrapper.context.seen),
        tools=[Agent(name="digger", tools=[dig]).as_tool("ask", "Asks.")],
        output_guardrails=[output_guardrail(checking("output_guardrail"))],
    )
    return Agent(
        name="triage",
        tools=[look],
        hooks=Hooks(),
        input_guardrails=[input_guardrail(checking("input_guardrail"))],
        handoffs=[handoff(billing, on_handoff=lambda wrapper: mark(wrapper, "on_handoff"))],
    )


@pytest.mark.parametrize(("kind", "restart"), [(Visit, True), (VisitModel, False)])
async def test_every_callback_shares_the_typed_context_as_in_a_native_run(swarm, provider, kind, restart):
    answers = [calling("look"), calling("transfer_to_billing"), calling("ask", input="?"), calling("dig"), "dug", "ok"]
    provider.answers += answers
    native = kind(customer="ann")
    await Runner.run(team(kind, []), "hello", context=native, run_config={"tracing_disabled": True})
    natively_told = provider.requests[-1].instructions
    provider.reset()

    triage, given = team(kind, ran := []), kind(customer="ann")
    await swarm.deploy(app := pinfold.App("shop", [triage]), restartable=restart)
    swarm.govern(PERMIT)
    provider.answers += answers[:4] if restart else answers
    provider.script = lambda _: Broken("There is no answer until the worker has been replaced.")
    run = await swarm.start(triage, "hello", context=given)
    if restart:
        await until(lambda: len(provider.requests) > 4)
        await swarm.deploy(app, restartable=True)
        provider.answers += answers[4:]
    final = (await run.result()).context_wrapper.context

    assert type(final) is kind
    assert sorted(final.seen) == sorted(native.seen)
    assert len(final.seen) == 9
    assert ran == ["input_guardrail", "tool", "sub_agent", "output_guardrail"]
    assert sorted(provider.requests[-1].instructions.split()) == sorted(natively_told.split())
    assert given.seen == []


async def test_a_resource_reaches_tools_guardrails_and_callbacks(swarm):
    @dataclass
    class Desk:
        db: sqlite3.Connection
        sums: list[int] = field(default_factory=list)

    def add(desk, sum):
        desk.sums.append(desk.db.execute(f"select {sum}").fetchone()[0])

    @function_tool
    async def count(wrapper: RunContextWrapper[Desk]) -> None:
        add(wrapper.context, "2 + 2")

    @input_guardrail
    async def counted(wrapper, *_):
        return GuardrailFunctionOutput(add(wrapper.context, "1 + 1"), False)

    @function_tool
    async def delegate(wrapper: RunContextWrapper[Desk]) -> None:
        await Runner.run(boss, "count", context=wrapper.context)

    async def instructions(wrapper, agent):
        add(wrapper.context, "0")

    boss = Agent(name="boss", tools=[Agent(name="counter", tools=[count]).as_tool("ask", "Asks.")])
    desk = Agent(name="desk", instructions=instructions, tools=[count, delegate], input_guardrails=[counted])
    app = pinfold.App("shop", [desk], helpers=[boss], resources={"db": lambda: sqlite3.connect(":memory:")})
    lines = {
        "desk": [calls("count"), calls("delegate"), "done"],
        "boss": [calls("ask", input="count"), "asked"],
        "counter": [calls("count"), "counted"],
    }
    await swarm.deploy(app, model=ScriptedModel(lines))
    swarm.govern(PERMIT)

    assert (await swarm.run(desk, "go", context=Desk(None))).context_wrapper.context.sums == [2, 0, 4, 0, 4, 0]


@dataclass
class LongVisit(Visit):
    days: int = 2


class VisitAgent(Agent[Visit]):
    pass


def tool_for(hint, name="tool"):
    def function(wrapper):
        pass

    function.__annotations__["wrapper"] = hint
    return function_tool(function, name_override=name)


def visit_instructions(wrapper: RunContextWrapper[Visit], agent):
    return ""


@pytest.mark.parametrize(
    ("agent", "kind"),
    [
        (Agent[Visit](name="a"), Visit),
        (VisitAgent(name="a"), Visit),
        (Agent(name="a", instructions=visit_instructions), Visit),
        (Agent(name="a", tools=[tool_for(ToolContext[VisitModel | None])]), VisitModel),
        (Agent[Visit](name="a", handoffs=[Agent(name="b", tools=[tool_for(RunContextWrapper[LongVisit])])]), LongVisit),
        (Agent[Any](name="a", tools=[tool_for(RunContextWrapper[dict[str, int]])]), None),
        (Agent[Visit](name="a", tools=[tool_for(RunContextWrapper[VisitModel])]), None),
    ],
    ids=["Agent[T]", "a subclass", "instructions", "an optional one", "the most derived", "JSON", "a conflict"],
)
def test_the_class_of_the_context_is_read_from_the_annotations(agent, kind):
    assert pinfold.App("shop", [agent]).catalog().adapter("a").context_type("a") is kind


def test_the_app_may_declare_a_subclass_of_the_agents_context():
    contexts = pinfold.App("shop", [Agent[Visit](name="a")], context=LongVisit).catalog().contexts

    assert contexts.read("a", {"customer": "ann", "days": 3}, None) == LongVisit("ann", days=3)
