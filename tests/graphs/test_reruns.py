"""What the journal gives a node that runs again, and how much it keeps."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

import pinfold
from pinfold.store import tables
from pinfold.swarm.swarm import core_of
from tests.graphs.support import Log, answer, chain, deployed


@pytest.mark.parametrize("shape", ["tasks", "graphs"])
async def test_a_tool_that_a_finished_inner_step_called_can_be_called_anew_after_a_wait(swarm, refund, paid, shape):
    inner = chain(Log, ("pay", lambda state: {"log": [refund.invoke(state["log"][0])]}))
    outer = chain(Log, ("delegate", lambda state: inner.invoke(state)))
    as_task = task(lambda order: refund.invoke(order), name="pay")

    @entrypoint()
    def desk(_):
        for order in ("A1", "A2", "A3"):
            as_task(order).result() if shape == "tasks" else outer.invoke({"log": [order]})
            interrupt(order)

    await deployed(swarm, desk)
    run = await swarm.start("desk")

    assert [await answer(swarm, run, True) for _ in range(3)] == ["A1", "A2", "A3"]
    await swarm.result(run)
    assert [order for order, _ in paid] == ["A1", "A2", "A3"]


@pytest.mark.parametrize("unlike", ["model", "tools"])
async def test_calls_with_the_same_messages_keep_their_own_answers_in_any_order(swarm, provider, llm, refund, unlike):
    other = llm.bind_tools([refund]) if unlike == "tools" else llm.model_copy(update={"model_name": "mini"})
    order = [("plain", llm), ("other", other)]

    async def panel(state):
        order.reverse()  # As threads may.
        views = {name: (await model.ainvoke("Well?")).text for name, model in order}
        interrupt("Agreed?")
        return {"log": [views]}

    await deployed(swarm, chain(Log, panel))
    provider.script = lambda request: "other" if request.tools or request["model"] == "mini" else "plain"
    run = await swarm.start("desk")
    await answer(swarm, run, True)

    assert await swarm.result(run) == {"log": [{"plain": "plain", "other": "other"}]}
    assert len(provider.requests) == 2


async def test_nodes_that_return_the_whole_conversation_keep_it_once(swarm):
    turns, size = 60, 2000

    def speak(state):
        if len(state["messages"]) == turns - 1:
            interrupt("Go on?")
        return {"messages": [*state["messages"], AIMessage(f"{len(state['messages']):{size}}")]}

    builder = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
    builder.add_conditional_edges("speak", lambda state: END if len(state["messages"]) == turns else "speak")
    await deployed(swarm, builder.compile())
    run = await swarm.start("desk", {"messages": []})
    await answer(swarm, run, True)

    assert [int(message.text) for message in (await swarm.result(run))["messages"]] == list(range(turns))

    def stored(tx):
        steps, contents = tables.steps.all(tx, run=run.run_id), tables.contents.all(tx, owner=run.run_id)
        return sum(len(row.entry) for row in steps) + sum(len(row.body) for row in contents)

    assert turns * size < core_of(swarm).database.read(stored) < 5 * turns * size


async def test_a_call_that_a_retried_node_comes_to_again_changes_the_context_once(swarm):
    failures = [ConnectionError()]

    @tool
    def reserve() -> str:
        """Reserves."""
        pinfold.current().context["done"].append("reserved")
        return "reserved"

    def work(state):
        reserve.invoke({})
        if failures:
            raise failures.pop()

    await deployed(swarm, chain(Log, work, retry_policy=RetryPolicy(initial_interval=0, jitter=False)))
    run = await swarm.start("desk", {"log": []}, context={"done": ["asked"]})
    await swarm.result(run)

    assert await run.context() == {"done": ["asked", "reserved"]}
