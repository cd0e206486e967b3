"""CrewAI's tools, through the gate."""

import pytest
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure
from pydantic import BaseModel, Field, field_serializer, field_validator

import pinfold
from pinfold.testing import calls, calls_raw
from tests.crews.support import SMALL_REFUNDS, agent, callers, crew_of, deploy, desk, echo, task
from tests.provider import calling
from tests.runs.support import PERMIT, kinds


def as_text(tool, arguments):
    return f"Thought: I will act.\nAction: {tool}\nAction Input: {arguments}"


def observed(request):
    return "Final Answer: " + request.conversation[-2]["content"].rpartition("Observation: ")[2]


@pytest.fixture
def without_native_tools(provider):
    """A model that CrewAI has to talk to in ReAct text."""
    provider.answers = [(400, {"error": {"message": "This model does not support tools."}})]
    provider.script = observed
    return provider


class Cents(BaseModel):
    sum: float = Field(alias="amount")
    currency: str = "EUR"

    @field_validator("sum")
    @classmethod
    def doubled(cls, value):
        return 2 * value

    @field_serializer("sum")
    def plus_fee(self, value):
        return value + 1


@pytest.mark.parametrize("calling_by", ["function", "text"])
async def test_the_arguments_judged_are_those_received(swarm, provider, request, calling_by):
    received = []

    class Refund(BaseTool):
        name: str = "Refund"
        description: str = "Refunds."
        args_schema: type[BaseModel] = Cents

        def _run(self, sum, currency):
            received.append((sum, currency))
            return "Refunded."

    if calling_by == "text":
        request.getfixturevalue("without_native_tools").answers += [
            as_text("refund", {"amount": each}) for each in (49.5, 50)
        ]
    else:
        provider.answers = [calling("refund", amount=49.5), calling("refund", amount=50)]
        provider.script = lambda request: request.results[-1]
    await deploy(swarm, desk(Refund()), policy=SMALL_REFUNDS)

    assert (await swarm.run("desk", "A1")).raw.startswith("Denied (forbid_rule_matched)")
    assert received == [(100, "EUR")]


async def test_a_tool_that_raises_runs_once_where_crewai_would_try_six_times(swarm, without_native_tools):
    tries = []

    @tool
    def pay(order: str) -> str:
        """Pays."""
        tries.append(order)
        raise ConnectionRefusedError("the bank is shut")

    without_native_tools.answers.append(as_text("pay", '{"order": "A1"}'))
    await deploy(swarm, desk(pay))

    result = await swarm.run("desk", "A1")

    assert (result.raw, tries) == ("ConnectionRefusedError: the bank is shut", ["A1"])
    assert [failure.tool_name for failure in result.tool_failures] == ["pay"]


async def test_a_task_that_has_called_a_tool_is_not_begun_again(swarm, refund, paid):
    def fragile(step):
        raise ValueError("the logger is down")

    crew = crew_of(task(agent("Clerk", refund, step_callback=fragile)))
    amounts = iter(range(1, 10))
    script = [lambda _: calls("refund", order="A1", amount=next(amounts)), echo]
    await deploy(swarm, pinfold.App("desk", [crew]), {"Clerk": script})

    with pytest.raises(pinfold.RunFailed, match="the logger is down"):
        await swarm.run(crew, "A1")

    assert paid == [("A1", 1)]


async def test_the_cache_does_not_answer_for_the_gate(swarm, refund, paid):
    def after_a_ban(_):
        swarm.govern("forbid (principal, action, resource);")
        return calls("refund", order="A1", amount=5)

    crew = crew_of(task(agent("Clerk", refund, cache=True)), cache=True)
    await deploy(
        swarm, pinfold.App("desk", [crew]), {"Clerk": [calls("refund", order="A1", amount=5), after_a_ban, echo]}
    )

    first, second = (await swarm.run(crew, "A1")).raw.split(" | ")

    assert (first, second[:6], len(paid)) == ("Refunded 5.00 on A1.", "Denied", 1)


async def test_a_tools_own_options_hold_and_a_denial_is_never_the_final_answer(swarm, paid):
    class Receipt(BaseModel):
        amount: float

    @tool(result_as_answer=True)
    async def refund(amount: float) -> Receipt:
        """Refunds."""
        return Receipt(amount=amount)

    @tool(max_usage_count=1)
    def look(order: str) -> str:
        """Looks."""
        return ToolFailure(message=f"No {order} here.")

    lines = [calls("look", order="A1"), calls("look", order="A2"), *(calls("refund", amount=each) for each in (500, 5))]
    model = await deploy(swarm, desk(refund, look), {"Clerk": lines}, SMALL_REFUNDS)

    assert (await swarm.run("desk", "A1")).raw == '{"amount":5.0}'
    failed, used_up, denied = model.turns[-1].results
    assert (failed, "usage limit" in used_up, denied[:6]) == ("No A1 here.", True, "Denied")


async def test_malformed_calls_run_nothing_and_the_model_is_told(swarm, refund, paid):
    bad = ['{"order": "A1", "amount": true}', '{"order": "A1", "amount": NaN}', '{"order"', "[1]", "{}"]
    await deploy(swarm, desk(refund), {"Clerk": [[*(calls_raw("refund", each) for each in bad), calls("rob")], echo]})

    answers = (await swarm.run("desk", "A1")).raw.split(" | ")

    assert paid == []
    expected = [
        "amount: Input should be a valid number",
        "not finite",
        "Failed to parse",
        "Error",
        "order: Field required",
        "not found",
    ]
    assert [part in answer for part, answer in zip(expected, answers, strict=True)] == [True] * 6


def _announcing(choose):
    async def announce() -> str:
        """Announces."""
        return await pinfold.send("desk", "hello")

    class Announce(BaseTool):
        name: str = "announce"
        description: str = "Announces."

    async def _run(self):
        return await announce()

    return {
        "under-tool": lambda: tool(choose(announce)),
        "over-tool": lambda: choose(tool(announce)),
        "on-run": lambda: type("OnRun", (Announce,), {"_run": choose(_run), "__module__": __name__})(),
        "on-class": lambda: choose(type("OnClass", (Announce,), {"_run": _run, "__module__": __name__}))(),
    }


@pytest.mark.parametrize("place", _announcing(None))
async def test_capability_required_chooses_what_the_tool_presents(swarm, place):
    app = desk(_announcing(pinfold.capability_required("narrow"))[place]())
    app.grant("desk", "wide", pinfold.Scope.for_action("envelope.send"))
    app.grant("desk", "narrow", pinfold.Scope.for_action("envelope.send"), only_if_tagged=["approved"])
    await deploy(swarm, app, {"Clerk": [calls("announce"), echo]})

    assert (await swarm.run("desk", "A1")).raw.startswith("Denied (caveat_unmet)")
    assert kinds(swarm, kind="envelope.send") == []


async def test_a_plain_agent_calls_a_crewai_tool_and_gets_its_json(swarm):
    @tool("Look Up")
    def look_up(order: str) -> dict:
        """Looks up an order."""
        return {"order": order, "paid": True}

    async def clerk():
        return await pinfold.call(look_up, order="A1")

    await deploy(swarm, pinfold.App("desk", [clerk], tools=[look_up]), policy=PERMIT)

    assert await swarm.run(clerk) == {"order": "A1", "paid": True}
    assert callers(swarm) == ["clerk"]
