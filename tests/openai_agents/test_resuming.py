"""A run goes on after a restart as it would have without, whatever its callbacks do or a deploy has changed."""

import asyncio
import itertools
import threading
import uuid
from dataclasses import dataclass, field

import httpx
import pytest
from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)

import pinfold
from pinfold.testing import ScriptedModel, calls, hands_off
from tests.openai_agents.test_approvals import approver, report
from tests.provider import calling
from tests.runs.support import PERMIT, until


@pytest.fixture
def swarm_settings():
    return {"resume_timeout": "2s"}


@dataclass
class Job:
    references: list[str] = field(default_factory=list)
    total: int = 0


class Shop:
    """Its clerk reserves, and then waits for an approval to pay."""

    def __init__(self, swarm):
        self.swarm, self.done, self.judged = swarm, [], []
        self.model = ScriptedModel({"clerk": [calls("reserve"), calls("pay"), report]})
        self.person = approver(swarm)

    def tool(self, name, **options):
        def act() -> str:
            self.done.append(name)
            return f"{name} done"

        return function_tool(act, name_override=name, **options)

    def clerk(self, reserve=None, pay=None, more=(), **options):
        tools = [self.tool("reserve", **reserve or {}), self.tool("pay", **{"needs_approval": True, **(pay or {})})]
        return Agent("clerk", tools=[*tools, *more], **options)

    def guardrail(self, kind, name, refuses=False):
        def check(*_):
            self.judged.append(name)
            if kind in (input_guardrail, output_guardrail):
                return GuardrailFunctionOutput(None, refuses)
            return ToolGuardrailFunctionOutput.reject_content(name) if refuses else ToolGuardrailFunctionOutput.allow()

        return kind(check, name=name)

    async def deploy(self, *agents, **options):
        await self.swarm.deploy(pinfold.App("shop", agents, **options), model=self.model, restartable=True)

    async def start(self, *agents, context=None, **options):
        await self.deploy(*agents, **options)
        self.swarm.govern(PERMIT)
        self.run = await self.swarm.start(agents[0], "Pay.", context=context)
        await until(self.swarm.approvals)
        await self.swarm.settle()

    async def finish(self, *agents, **options):
        await self.deploy(*agents, **options)
        for approval in self.swarm.approvals():
            self.person.approve(approval)
        result = await self.swarm.result(self.run)
        return getattr(result, "final_output", result)


@pytest.fixture
def shop(swarm):
    return Shop(swarm)


async def test_a_new_prompt_model_or_tool_applies_from_the_next_model_call(swarm, provider, shop):
    shop.model = None
    provider.answers += [calling("refund"), calling("reserve"), calling("pay"), "Done."]
    await shop.start(shop.clerk(instructions="Be brief.", model="old"))

    new = shop.clerk({"is_enabled": False}, more=[shop.tool("refund")], instructions="Be kind.", model="new")

    assert (await shop.finish(new), shop.done) == ("Done.", ["reserve", "pay"])
    assert [each["model"] for each in provider.requests] == ["old", "old", "old", "new"]
    assert (provider.requests[-1].instructions, provider.requests[-1].tools) == ("Be kind.", ["pay", "refund"])


async def test_new_guardrails_judge_only_what_is_still_to_come(shop):
    def guarded(tool, refuses):
        return {
            "tool_input_guardrails": [shop.guardrail(tool_input_guardrail, f"before {tool}", refuses)],
            "tool_output_guardrails": [shop.guardrail(tool_output_guardrail, f"after {tool}", refuses)],
        }

    await shop.start(shop.clerk())
    new = shop.clerk(
        guarded("reserve", True),
        guarded("pay", False),
        input_guardrails=[shop.guardrail(input_guardrail, "input", True)],
        output_guardrails=[shop.guardrail(output_guardrail, "output")],
    )

    assert await shop.finish(new) == "reserve done | pay done"
    assert (shop.done, shop.judged) == (["reserve", "pay"], ["before pay", "after pay", "output"])


@pytest.mark.parametrize("name", ["another", "first"])
async def test_a_new_guardrail_stops_a_call_that_waits_for_its_approval(shop, name):
    first = shop.guardrail(tool_input_guardrail, "first")
    await shop.start(shop.clerk(pay={"tool_input_guardrails": [first]}))

    new = shop.clerk(pay={"tool_input_guardrails": [shop.guardrail(tool_input_guardrail, name, True), first]})

    assert (await shop.finish(new), shop.done) == (f"reserve done | {name}", ["reserve"])


@pytest.mark.parametrize(("kind", "done"), [(tool_input_guardrail, []), (tool_output_guardrail, ["reserve"])])
async def test_the_verdicts_of_removed_guardrails_stand(shop, kind, done):
    @input_guardrail
    def shout(context, agent, items):
        items[0]["content"] = "PAY!"
        return GuardrailFunctionOutput(None, False)

    def desk(clerk):
        async def desk(text: str) -> str:
            return (await Runner.run(clerk, [{"role": "user", "content": text}])).final_output

        return desk

    old = shop.clerk({f"{kind.__name__}s": [shop.guardrail(kind, "withheld", True)]}, input_guardrails=[shout])
    await shop.start(desk(old), helpers=[old])

    assert await shop.finish(desk(new := shop.clerk()), helpers=[new]) == "withheld | pay done"
    assert (shop.done, [turn.input for turn in shop.model.turns]) == ([*done, "pay"], ["PAY!"] * 3)


async def test_a_run_configs_guardrail_judges_once_and_its_caught_trip_stands_when_it_is_gone(shop):
    clerk = shop.clerk()

    def desk(*guardrails):
        async def desk(text: str) -> str:
            try:
                await Runner.run(clerk, "Rob.", run_config=RunConfig(input_guardrails=list(guardrails)))
            except Exception as error:
                text = error.guardrail_result.guardrail.get_name()
            return f"{text}: {(await Runner.run(clerk, text)).final_output}"

        return desk

    await shop.start(desk(shop.guardrail(input_guardrail, "honest", True)), helpers=[clerk])

    assert await shop.finish(desk(), helpers=[clerk]) == "honest: reserve done | pay done"
    assert (shop.done, shop.judged) == (["reserve", "pay"], ["honest"])


@pytest.mark.parametrize("later", ["the opposite", "an error"])
async def test_callbacks_that_answer_differently_on_a_replay_undo_nothing(shop, later):
    has_restarted = False

    def answering(first):
        def callback(*_):
            if has_restarted and later == "an error" and len(shop.done) < 2:
                raise ConnectionError
            return first != has_restarted

        return callback

    shop.model = ScriptedModel({"front": [hands_off("clerk")], "clerk": [calls("reserve"), calls("pay"), report]})
    clerk = shop.clerk({"needs_approval": answering(False)}, {"needs_approval": answering(True)})
    if later == "the opposite":
        clerk.tools[0].is_enabled = clerk.tools[1].is_enabled = answering(True)
    front = Agent("front", handoffs=[handoff(clerk, is_enabled=answering(True))])
    await shop.start(front)
    has_restarted = True

    assert (await shop.finish(front)).endswith("reserve done | pay done")
    assert (shop.done, len(shop.model.turns)) == (["reserve", "pay"], 4)


async def test_a_tool_that_is_switched_off_while_the_model_thinks_is_not_called(swarm, shop):
    await shop.deploy(shop.clerk({"is_enabled": lambda *_: not shop.model.turns}))
    swarm.govern(PERMIT)

    with pytest.raises(pinfold.RunFailed, match="reserve is currently disabled"):
        await swarm.run("clerk", "Pay.")
    assert shop.done == []


@pytest.mark.parametrize("whose", ["the run's", "a body's"])
async def test_what_callbacks_draw_and_count_in_a_context_is_the_same_after_a_restart(shop, whose):
    seen = []

    def draw(run):
        run.context.references.append(uuid.uuid4().hex)
        run.context.total += 1
        return True

    class Hooks(AgentHooks):
        async def on_start(self, run, agent):
            draw(run)

    @function_tool
    def reserve(run: RunContextWrapper[Job]) -> None:
        seen.append((list(run.context.references), run.context.total))

    @function_tool(needs_approval=True)
    def pay(run: RunContextWrapper[Job]) -> None:
        seen.append((list(run.context.references), run.context.total))

    def with_references(data):
        references = " ".join(data.run_context.context.references)
        return draw(data.run_context) and data.clone(input_history=references)

    shop.model = ScriptedModel({"front": [hands_off("clerk")], "clerk": [calls("reserve"), calls("pay"), "Done."]})
    clerk = Agent[Job]("clerk", tools=[reserve, pay], hooks=Hooks())
    onward = handoff(clerk, on_handoff=draw, is_enabled=lambda run, _: draw(run), input_filter=with_references)
    front = Agent[Job]("front", instructions=lambda run, _: str(draw(run)), handoffs=[onward])

    async def desk(text: str) -> str:
        return (await Runner.run(front, text, context=Job())).final_output

    agents = [front] if whose == "the run's" else [desk, front]
    await shop.start(*agents, context=Job() if whose == "the run's" else None)

    assert (await shop.finish(*agents), len(shop.model.turns)) == ("Done.", 4)
    assert (seen[0], len(seen[0][0]), seen[0][1]) == (seen[1], 5, 5)


async def test_callbacks_may_await_a_service_or_block(swarm, provider, shop):
    loop, statuses = asyncio.get_running_loop(), []

    async def look_up(*_):
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            statuses.append((await client.get(provider.url)).status_code)
        return "Be kind."

    def block(*_):
        """It would never return if it held the worker's loop."""
        loop.call_soon_threadsafe((answered := threading.Event()).set)
        assert answered.wait(10)
        return False

    class Hooks(AgentHooks):
        on_start = on_tool_end = look_up

    shop.model = ScriptedModel({"front": [hands_off("clerk")], "clerk": [calls("reserve"), "Done."]})
    clerk = shop.clerk({"needs_approval": block}, {"is_enabled": block}, instructions=look_up, hooks=Hooks())
    onward = handoff(clerk, on_handoff=lambda run: block(), is_enabled=lambda *_: not block())
    await shop.deploy(Agent("front", instructions=lambda run, agent: str(block()), handoffs=[onward]))
    swarm.govern(PERMIT)

    assert (await swarm.run("front", "Pay.")).final_output == "Done."
    assert (len(statuses), shop.model.turns[-1].instructions) == (4, "Be kind.")


async def test_equal_calls_and_equal_runs_keep_their_results_whichever_hook_is_quicker(shop):
    numbers, has_restarted = itertools.count(1), False

    class Uneven(RunHooks):
        """Of each two that arrive, the first is overtaken, but only on a replay."""

        def __init__(self):
            self.waiting = None

        async def overtaken(self, *_):
            if has_restarted and self.waiting is None:
                self.waiting = asyncio.Event()
                await self.waiting.wait()
            elif has_restarted:
                asyncio.get_running_loop().call_later(0.01, self.waiting.set)

    class AtTools(Uneven):
        on_tool_start = Uneven.overtaken

    class AtStart(Uneven):
        on_agent_start = Uneven.overtaken

    ticket = function_tool(lambda: f"ticket {next(numbers)}", name_override="ticket")
    clerk, poet = shop.clerk(more=[ticket]), Agent("poet")

    async def desk() -> str:
        hooks = AtStart()
        poems = await asyncio.gather(*(Runner.run(poet, "Rhyme.", hooks=hooks) for _ in range(2)))
        return (await Runner.run(clerk, " ".join(each.final_output for each in poems), hooks=AtTools())).final_output

    lines = {"poet": lambda _: f"poem {next(numbers)}", "clerk": [[calls("ticket")] * 2, calls("pay"), "Done."]}
    shop.model = ScriptedModel(lines)
    await shop.start(desk, helpers=[clerk, poet])
    has_restarted = True

    assert (await shop.finish(desk, helpers=[clerk, poet]), len(shop.model.turns)) == ("Done.", 5)
    assert shop.done == ["pay"]


async def test_blocking_code_runs_a_governed_agent_once_and_async_code_is_told_to_await(swarm, shop):
    helper = Agent("helper", tools=[shop.tool("look")])

    def consult(*_) -> str:
        return Runner.run_sync(helper, "Well?").final_output

    async def hasty() -> str:
        return consult()

    lines = [calls("consult"), calls("pay"), report]
    shop.model = ScriptedModel({"clerk": lines, "helper": [calls("look"), "Fine."]})
    clerk = shop.clerk(
        more=[function_tool(lambda: consult(), name_override="consult")],
        input_guardrails=[input_guardrail(lambda *_: GuardrailFunctionOutput(consult(), False))],
    )
    await shop.start(clerk, hasty, helpers=[helper])

    assert await shop.finish(clerk, hasty, helpers=[helper]) == "Fine. | pay done"
    assert (shop.done, len(list(swarm.receipts(kind="tool.call")))) == (["look", "look", "pay"], 4)
    with pytest.raises(pinfold.Invalid, match="cannot block"):
        await swarm.run(hasty)
