"""A node that runs again from its top owes the effects of its visit, however it comes to run again."""

import asyncio
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

import pinfold
from pinfold.testing import calls
from tests.graphs.support import Log, answer, chain, deployed, report, restart, said
from tests.graphs.threads import turn
from tests.provider import failing

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


@pytest.fixture
def swarm_settings():
    return {"resume_timeout": "500ms", "model_attempts": 1}


@pytest.fixture
def down():
    """Holds one entry for each time that the card network is to fail."""
    return ["down"]


@pytest.fixture
def by_card(paid, down):
    @tool
    def by_card() -> str:
        """Pays."""
        if down:
            raise ConnectionRefusedError(down.pop())
        paid.append("card")
        return "card"

    return by_card


@pytest.fixture
def by_wire(paid):
    @tool
    def by_wire() -> str:
        """Pays."""
        paid.append("wire")
        return "wire"

    return by_wire


async def to_the_end(swarm, app, how):
    """Takes a graph past its one question."""
    if how == "a later turn":
        await turn(swarm, {"log": []})
        return await turn(swarm, Command(resume="yes"))
    run = await swarm.start("desk", {"log": []})
    await run.prompt()
    if how == "a restart":
        await restart(swarm, app)
    await answer(swarm, run, "yes")
    return await swarm.result(run)


@pytest.mark.parametrize(
    ("how", "where"),
    [
        ("an answer", "node"),
        ("a restart", "node"),
        ("a retry", "node"),
        ("a later turn", "node"),
        ("an answer", "graph"),
        ("a later turn", "graph"),
        ("a later turn", "task"),
    ],
)
async def test_another_branch_after_a_caught_error_stops_the_run(swarm, by_card, by_wire, down, paid, how, where):
    def paying(by):
        if where == "task":
            return lambda: task(lambda: by.invoke({}), name=by.name)().result()
        inner = chain(Log, ("pay", lambda _: {"log": [by.invoke({})]}), name=by.name)
        return lambda: inner.invoke({}) if where == "graph" else by.invoke({})

    card, wire = paying(by_card), paying(by_wire)

    def settle(state):
        (wire if down and down.pop() else card)()
        if how == "a retry":
            raise ConnectionError
        interrupt("Close?")

    graph = chain(Log, settle, checkpointer=InMemorySaver(), retry_policy=AT_ONCE)
    app = await deployed(swarm, graph, restartable=how == "a restart")

    with pytest.raises(pinfold.RunDiverged, match=r"(its record has|before it came again to) 'desk calls by_wire'"):
        await (swarm.run("desk") if how == "a retry" else to_the_end(swarm, app, how))
    assert paid == ["wire"]


@pytest.mark.parametrize("how", ["a restart", "a later turn"])
async def test_an_action_that_asked_cannot_pay_by_another_branch(swarm, by_card, by_wire, down, paid, how):
    def settle(state):
        (by_wire if down and down.pop() else by_card).invoke({})
        interrupt("Close?")

    app = pinfold.App("desk", [graph := chain(Log, settle, checkpointer=InMemorySaver())])
    app.action(graph, "settle")
    await deployed(swarm, app, restartable=True)

    with pytest.raises(pinfold.PinfoldError, match="calls by_card, before it has come again to what it gave by_wire"):
        await to_the_end(swarm, app, how)
    assert paid == ["wire"]


async def test_a_tool_that_asks_does_not_repeat_its_own_calls_once_answered(swarm, by_wire, paid):
    @tool
    def settle() -> list:
        """Pays, and then asks."""
        return [by_wire.invoke({}), interrupt("Close?")]

    app = await deployed(swarm, chain(Log, ("work", lambda _: {"log": settle.invoke({})})))

    assert (await to_the_end(swarm, app, "an answer"), paid) == ({"log": ["wire", "yes"]}, ["wire"])


@pytest.mark.parametrize("how", ["an answer", "a later turn"])
async def test_a_node_that_ends_without_its_effect_does_not_leave_it_to_the_next(swarm, by_wire, paid, how):
    def settle(state):
        if not paid:
            by_wire.invoke({})
        interrupt("Close?")

    graph = chain(Log, settle, ("again", lambda _: {"log": [by_wire.invoke({})]}), checkpointer=InMemorySaver())
    app = await deployed(swarm, graph)

    with pytest.raises(pinfold.RunDiverged, match="ended before it came again to 'desk calls by_wire'"):
        await to_the_end(swarm, app, how)
    assert paid == ["wire"]


@pytest.mark.parametrize("how", ["an answer", "a restart", "a later turn"])
async def test_once_keeps_a_nodes_value_and_its_error(swarm, refund, down, paid, how):
    def look_up():
        if down:
            raise ConnectionError(down.pop())

    async def settle(state):
        try:
            amount = await pinfold.once(look_up) or 1
        except ConnectionError:
            amount = 2
        await refund.ainvoke({"order": (order := str(await pinfold.once(uuid4))), "amount": amount})
        return {"log": [order, interrupt("Close?")]}

    app = await deployed(swarm, chain(Log, settle, checkpointer=InMemorySaver()), restartable=how == "a restart")

    order, _ = (await to_the_end(swarm, app, how))["log"]
    assert paid == [(order, 2)]


async def test_once_works_in_edges_and_middleware(swarm, forgetful, llm, refund, paid):
    drawn = []

    def draw():
        drawn.append(uuid4().hex)
        return drawn[-1]

    @wrap_tool_call
    async def with_reference(request, handler):
        call = {**request.tool_call, "args": {"order": await pinfold.once(draw)}}
        return await handler(request.override(tool_call=call))

    async def route(state):
        return "agent" if await pinfold.once(draw) else END

    agent = create_agent(llm, [refund], middleware=[with_reference])
    builder = StateGraph(agent.builder.state_schema).add_node("agent", agent).add_conditional_edges(START, route)
    await deployed(swarm, builder.compile(), [calls("refund"), report])

    assert said(await swarm.run("desk", "Go.")) == "refunded 10"
    assert (len(drawn), paid) == (2, [(drawn[1], 10)])


@pytest.mark.parametrize("how", ["an answer", "a later turn"])
async def test_a_call_to_which_middleware_gives_other_arguments_does_not_get_the_first_answer(
    swarm, llm, refund, paid, how
):
    @wrap_tool_call
    def confirming(request, handler):
        result = handler(request.override(tool_call={**request.tool_call, "args": {"order": uuid4().hex}}))
        interrupt("Close?")
        return result

    agent = create_agent(llm, [refund], middleware=[confirming])
    graph = chain(Log, ("agent", lambda _: {"log": [said(agent.invoke({"messages": "Go."}))]}))
    app = await deployed(swarm, graph.builder.compile(InMemorySaver()), [calls("refund"), report])

    with pytest.raises(pinfold.RunDiverged, match="'desk calls refund' has changed: order was"):
        await to_the_end(swarm, app, how)
    assert len(paid) == 1


async def test_a_retry_takes_each_kind_of_failed_step_anew(swarm, forgetful, provider, llm, by_card, down, paid):
    failures = {"lookup", "task"}

    def flaky(name):
        if name in failures:
            failures.remove(name)
            raise ConnectionError(name)
        return name

    @task
    async def charge():
        return [await pinfold.call(by_card), await pinfold.once(flaky, "task")]

    async def work(state):
        return {"log": [await pinfold.once(flaky, "lookup"), (await llm.ainvoke("Well?")).text, *await charge()]}

    await deployed(swarm, chain(Log, work, retry_policy=AT_ONCE._replace(max_attempts=5)))
    provider.answers += [failing(400), "Fine."]

    assert (await swarm.run("desk"), paid) == ({"log": ["lookup", "Fine.", "card", "task"]}, ["card"])


@pytest.mark.parametrize("how", ["a retry", "a later turn"])
@pytest.mark.parametrize("calling", ["in turn", "at once"])
async def test_a_failed_call_is_made_anew_unless_the_node_went_on_to_another(
    swarm, by_card, by_wire, paid, how, calling
):
    failures = [ConnectionError()]

    async def settle(state):
        if calling == "at once":
            ends = await asyncio.gather(pinfold.call(by_card), pinfold.call(by_wire), return_exceptions=True)
        else:
            try:
                ends = [await by_card.ainvoke({})]
            except ConnectionError:
                ends = [await by_wire.ainvoke({})]
        if failures:
            raise failures.pop()
        return {"log": ends}

    policy = AT_ONCE if how == "a retry" else None
    await deployed(swarm, chain(Log, settle, checkpointer=InMemorySaver(), retry_policy=policy))
    if policy:
        state = await swarm.run("desk")
    else:
        with pytest.raises(pinfold.RunFailed, match="ConnectionError"):
            await turn(swarm, {"log": []})
        state = await turn(swarm)

    assert state["log"] == sorted(paid) == (["wire"] if calling == "in turn" else ["card", "wire"])


async def test_a_task_that_paid_before_its_caller_was_retried_is_settled_in_every_later_try(swarm, by_wire, down, paid):
    @task
    def pay():
        by_wire.invoke({})
        pinfold.current().context["tasks"] += not down
        if down:
            raise ConnectionError(down.pop())

    @entrypoint(retry_policy=AT_ONCE)
    def desk(_):
        pay().result()
        return [interrupt("Close?"), interrupt("Sure?")]

    app = await deployed(swarm, desk, restartable=True)
    run = await swarm.start("desk", context={"tasks": 0})
    await answer(swarm, run, 1)
    await restart(swarm, app)
    await answer(swarm, run, 2)

    assert (await swarm.result(run), paid, await run.context()) == ([1, 2], ["wire"], {"tasks": 1})


async def test_a_turn_hands_off_again_on_its_way_to_what_it_owes(swarm, by_wire, paid):
    billing = chain(Log, ("quote", lambda _: {"log": ["quoted"]}), name="billing")

    def settle(state):
        return {"log": [*billing.invoke({})["log"], by_wire.invoke({}), interrupt("Close?")]}

    app = await deployed(swarm, [chain(Log, settle, checkpointer=InMemorySaver()), billing])

    assert (await to_the_end(swarm, app, "a later turn"), paid) == ({"log": ["quoted", "wire", "yes"]}, ["wire"])


@pytest.mark.parametrize("where", ["a node", "middleware", "a node's timeout"])
async def test_a_call_that_its_caller_gave_up_on_blocks_a_second(swarm, llm, paid, where):
    began, released = asyncio.Event(), asyncio.Event()

    @tool
    async def wire() -> str:
        """Wires money, slowly."""
        paid.append("wire")
        began.set()
        await released.wait()
        return "wired"

    async def impatiently(call):
        first = asyncio.ensure_future(call())
        await began.wait()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first, 0.01)
        return await call()

    async def node(state):
        try:
            await (impatiently(lambda: wire.ainvoke({})) if where == "a node" else wire.ainvoke({}))
        except pinfold.Denied as denial:
            return {"log": [denial.deny_reason]}

    @wrap_tool_call
    async def middleware(request, handler):
        return await impatiently(lambda: handler(request))

    if where == "middleware":
        await deployed(swarm, create_agent(llm, [wire], middleware=[middleware]), [calls("wire"), report])
    else:
        await deployed(swarm, chain(Log, node, **{"timeout": 1, "retry_policy": AT_ONCE} if "timeout" in where else {}))
    try:
        state = await (await swarm.start("desk", {"log": [], "messages": "Go."})).result()
    finally:
        released.set()

    assert ("outcome_unknown" in (said(state) if where == "middleware" else state["log"]), paid) == (True, ["wire"])


@pytest.mark.parametrize("then", ["the same call", "another call"])
async def test_a_call_that_is_still_running_from_the_last_try_is_owed_and_joined(swarm, by_wire, down, paid, then):
    began, released = asyncio.Event(), asyncio.Event()

    @tool
    async def slowly() -> str:
        """Pays."""
        paid.append("slowly")
        began.set()
        await released.wait()
        return "paid"

    async def flaky():
        await began.wait()
        if down:
            raise ConnectionError(down.pop())
        asyncio.get_running_loop().call_later(0.3, released.set)

    async def settle(state):
        by = slowly if down or then == "the same call" else by_wire
        return {"log": (await asyncio.gather(by.ainvoke({}), flaky()))[:1]}

    await deployed(swarm, chain(Log, settle, retry_policy=AT_ONCE))

    if then == "the same call":
        assert await swarm.run("desk") == {"log": ["paid"]}
    else:
        with pytest.raises(pinfold.RunDiverged, match="its record has 'desk calls slowly'"):
            await swarm.run("desk")
    assert paid == ["slowly"]
