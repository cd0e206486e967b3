"""Whatever a graph does can wait for a signed approval, and then happens once."""

import asyncio
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState
from langgraph.types import Command, TimeoutPolicy, interrupt
from pydantic import BaseModel, Field

import pinfold
from pinfold.testing import calls
from tests.graphs.support import Log, answer, chain, deployed, report, restart, said, tool_loop
from tests.graphs.threads import turn
from tests.runs.support import PERMIT

BOTH = [[calls("refund", order="A"), calls("refund", order="B")], report]
REJECTED = "A person rejected this call of refund."


def asking(*actions):
    listed = ", ".join(f'Yutha::Action::"{action}"' for action in actions)
    return f'@id("ask") @approval("finance") forbid (principal, action in [{listed}], resource);{PERMIT}'


@pytest.fixture
def dana(swarm):
    swarm.add_person("dana", ["finance", "approver"])
    return swarm.person("dana")


async def waiting(swarm):
    await swarm.settle()
    return sorted(swarm.approvals(), key=lambda approval: str(approval.content))


@pytest.mark.parametrize("by", ["a rule, in a thread", "a rule, in one tool node", "batched", "per_call"])
async def test_of_two_calls_that_wait_at_once_only_the_approved_one_runs(swarm, dana, llm, refund, paid, by):
    is_flag, session = "rule" not in by, "t1" if "thread" in by else None
    middleware = [HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=by)] if is_flag else []
    agent = create_agent(llm, [refund], middleware=middleware, checkpointer=InMemorySaver())
    agent = tool_loop(llm, [refund]) if "tool node" in by else agent
    app = await deployed(swarm, agent, BOTH, PERMIT if is_flag else asking("tool:refund"), restartable=bool(session))
    run = await swarm.start("desk", "Refund both.", session=session)

    a, b = await waiting(swarm)
    assert (a.content["order"], b.content["order"], paid) == ("A", "B", [])
    if session:
        await restart(swarm, app)
    dana.approve(b)
    assert (await waiting(swarm), paid) == ([a], [("B", 10)])
    dana.reject(a, "Not ours.")

    rejected, approved = said(await run.result()).split(" | ")
    assert (REJECTED in rejected, "Not ours." in rejected, approved, paid) == (True, True, "refunded 10", [("B", 10)])


async def test_tasks_that_wait_at_once_each_get_their_own_answer(swarm, dana, refund, paid):
    @task
    async def pay(order):
        try:
            return await refund.ainvoke(order)
        except pinfold.Denied as denial:
            return denial.deny_reason

    @entrypoint()
    async def desk(_):
        return await asyncio.gather(pay("A"), pay("B"))

    await deployed(swarm, desk, policy=asking("tool:refund"))
    run = await swarm.start("desk")

    for _ in range(2):  # Within one node, a call that had not begun when the first paused is listed after that one.
        approval = (await waiting(swarm))[-1]
        (dana.approve if approval.content["order"] == "B" else dana.reject)(approval)

    assert (await run.result(), paid) == (["approval_rejected", "refunded 10"], [("B", 10)])


async def test_a_node_that_asks_after_an_approved_call_and_send_repeats_neither(swarm, dana, refund, paid):
    def pay(state):
        asyncio.run(pinfold.send("audit", "Paying."))
        return {"log": [refund.invoke("A1"), interrupt("Close?")]}

    await deployed(swarm, chain(Log, pay, checkpointer=InMemorySaver()), policy=asking("tool:refund", "SendEnvelope"))
    swarm.add_agent("audit")
    run = await swarm.start("desk", {"log": []}, session="t1")
    for _ in range(2):
        dana.approve(*await waiting(swarm))
    await run.result()

    resumed = await swarm.start("desk", Command(resume="yes"), session="t1")

    assert await waiting(swarm) == []
    assert (await resumed.result(), len(paid), len(swarm.inbox("audit"))) == ({"log": ["refunded 10", "yes"]}, 1, 1)


async def test_an_approved_call_is_not_made_again_when_the_one_beside_it_is_resumed(swarm, dana, llm, refund, paid):
    @tool
    def confirm() -> str:
        """Asks the customer."""
        return interrupt("Close?")

    graph = tool_loop(llm, [refund, confirm]).builder.compile(InMemorySaver())
    await deployed(swarm, graph, [[calls("refund", order="A"), calls("confirm")], report], asking("tool:refund"))
    run = await swarm.start("desk", "Go.", session="t1")
    dana.approve(*await waiting(swarm))
    await run.result()

    resumed = await swarm.start("desk", Command(resume="yes"), session="t1")

    assert await waiting(swarm) == []
    assert (said(await resumed.result()), len(paid)) == ("refunded 10 | yes", 1)


async def test_a_handoff_and_an_action_wait_for_days(swarm, dana, paid):
    billing = chain(Log, ("pay", lambda state: paid.append(state["amount"])), name="billing")
    app = pinfold.App("desk", [chain(Log, ("billing", billing), checkpointer=InMemorySaver()), billing])
    app.action(billing, "pay")
    await deployed(swarm, app, policy=asking("SendEnvelope", "tool:pay"))
    run = await swarm.start("desk", {"amount": 5}, session="t1")

    for agent in ("desk", "billing"):
        await swarm.advance("7d")
        (approval,) = swarm.approvals()
        assert (approval.agent, paid) == (agent, [])
        dana.approve(approval)

    assert (await run.result(), paid) == ({"log": [], "amount": 5}, [5])


@pytest.mark.parametrize("limit", ["run_timeout", "idle_timeout"])
async def test_a_nodes_timeout_leaves_out_its_waits_and_then_applies(swarm, dana, monkeypatch, limit):
    released = asyncio.Event()

    async def stall() -> None:
        await released.wait()

    async def pay(state):
        await pinfold.sleep("1h")
        await pinfold.call(stall)

    graph = chain(Log, pay, timeout=TimeoutPolicy(**{limit: 0.5}))
    await deployed(swarm, pinfold.App("desk", [graph], tools=[stall]), policy=asking("tool:stall"))
    run = await swarm.start("desk")
    try:
        for span in ("0s", "1h"):
            await swarm.advance(span)
            await asyncio.sleep(0.6)  # The limit runs on the real clock.
            assert not list(swarm.receipts(kind="run.finish"))
        dana.approve(*await waiting(swarm))

        with pytest.raises(pinfold.RunFailed, match="exceeded its"):
            await run.result()
    finally:
        released.set()


async def test_the_turn_after_one_that_was_cancelled_as_it_waited_hears_that_nothing_ran(swarm, llm, refund, paid):
    agent = create_agent(llm, [refund], checkpointer=InMemorySaver())
    lines = [lambda turn: calls("refund", order="A") if turn.input == "Refund." else "No."]
    await deployed(swarm, agent, lines, asking("tool:refund"))
    run = await swarm.start("desk", "Refund.", session="t1")
    assert len(await waiting(swarm)) == 1
    await run.cancel()

    state = await turn(swarm, "Well?")

    assert ("was not made" in state["messages"][2].text, swarm.approvals(), paid) == (True, [], [])


async def test_a_flags_condition_is_judged_once_however_often_the_tool_node_runs(swarm, forgetful, llm, refund, paid):
    unseen = {"B"}

    def is_new(request):
        order = request.tool_call["args"]["order"]
        return order in unseen and not unseen.remove(order)

    review = HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve"], "when": is_new}})
    await deployed(swarm, create_agent(llm, [refund], middleware=[review]), BOTH)
    await swarm.start("desk", "Refund both.")

    assert ([each.content["order"] for each in await waiting(swarm)], paid) == (["B"], [("A", 10)])


async def test_a_flag_that_might_not_reach_the_gate_is_a_prompt(swarm, llm, refund, paid):
    class Own(HumanInTheLoopMiddleware):
        async def awrap_tool_call(self, request, handler):
            return await handler(request)

    await deployed(swarm, create_agent(llm, [refund], middleware=[Own({"refund": True})]), BOTH)
    run = await swarm.start("desk", "Refund both.")

    await answer(swarm, run, {"decisions": [{"type": "reject"}, {"type": "approve"}]})
    await swarm.result(run)

    assert paid == [("B", 10)]


async def test_a_flagged_call_inside_a_tool_is_refused(swarm, llm, refund, paid):
    clerk = create_agent(llm, [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})], name="clerk")

    @tool
    def delegate() -> str:
        """Has the clerk do it."""
        return said(clerk.invoke({"messages": ["Refund."]}))

    outer = chain(MessagesState, ("go", lambda _: {"messages": [delegate.invoke({})]}))
    await deployed(swarm, outer, {"clerk": [calls("refund", order="A"), report]})
    await swarm.run("desk", "Go.")

    (denial,) = swarm.receipts(kind="constitution.evaluate.deny")
    assert (denial.evidence["deny_reason"], paid) == ("approval_cannot_wait", [])


async def test_a_default_that_varies_keeps_the_value_that_was_approved(swarm, dana, llm, paid):
    class Wire(BaseModel):
        amount: int
        reference: str = Field(default_factory=lambda: uuid4().hex)

    @tool(args_schema=Wire)
    def wire(amount, reference):
        """Wires money."""
        paid.append({"amount": amount, "reference": reference})

    await deployed(swarm, tool_loop(llm, [wire]), [calls("wire", amount=5), report], asking("tool:wire"))
    await swarm.start("desk", "Pay.")
    (approval,) = await waiting(swarm)
    dana.approve(approval)

    assert (await waiting(swarm), paid) == ([], [approval.content])


async def test_a_node_that_proposes_something_else_after_a_restart_needs_a_new_approval(swarm, dana, paid):
    def post(reference: str) -> None:
        paid.append(reference)

    async def node(_):
        await pinfold.call(post, reference=uuid4().hex)

    app = pinfold.App("desk", [chain(Log, node, name="desk")])
    app.tool(post, idempotent=True)
    await deployed(swarm, app, policy=asking("tool:post"), restartable=True)
    run = await swarm.start("desk", {"log": []})
    (first,) = await waiting(swarm)
    await restart(swarm, app)
    dana.approve(first)

    (second,) = await waiting(swarm)
    assert (second.content != first.content, paid) == (True, [])
    dana.approve(second)
    await run.result()
    assert paid == [second.content["reference"]]
