"""A user's checkpointer ends up with what LangGraph alone would have left in it."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

import pinfold
from tests.graphs.support import Log, chain, deployed, restart
from tests.graphs.threads import THREAD, history, on_disk, plain, turn
from tests.runs.support import until


def noting(name):
    return name, lambda state: {"log": [name]}


def ask(state):
    return {"log": [interrupt("First?"), interrupt("Second?")]}


def chat(saver):
    def count(state):
        return {"messages": [AIMessage(f"{len(state['messages'])} so far")]}

    graph = chain(MessagesState, count, checkpointer=saver)
    return graph, [{"messages": [HumanMessage("One.")]}, {"messages": [("user", "Two.")]}, None]


def breakpoints(saver):
    builder = chain(Log, *map(noting, "abc")).builder
    graph = builder.compile(saver, interrupt_before=["b"], interrupt_after=["b"])
    return graph, [{"log": []}, lambda: graph.update_state(THREAD, {"log": ["edited"]}), None, None]


def questions(saver):
    graph = chain(Log, noting("a"), ask, checkpointer=saver)
    return graph, [{"log": []}, Command(resume="x", update={"log": ["late"]}), Command(resume={"y": 1})]


def parallel(saver):
    builder = StateGraph(Log).add_node("ask", lambda name: {"log": [interrupt(name) if name != "c" else name]})
    builder.add_conditional_edges(START, lambda state: [Send("ask", name) for name in "abc"])
    graph = builder.compile(saver)
    by_id = lambda: Command(resume={each.id: each.value * 2 for each in graph.get_state(THREAD).interrupts})  # noqa: E731
    return graph, [{"log": []}, by_id]


def subgraph(saver):
    inner = chain(Log, ("one", lambda state: {"log": [interrupt("One?")]}), noting("b"), ("two", ask)).builder
    graph = chain(Log, ("inner", inner.compile(interrupt_before=["b"])), checkpointer=saver)
    return graph, [{"log": []}, Command(resume="x"), None, Command(resume="y"), Command(resume="z")]


def invoked_subgraphs(saver):
    asking = chain(Log, noting("a"), ("ask", lambda state: {"log": [interrupt("Well?")]}))
    forgetting = chain(Log, noting("b"), checkpointer=False)

    def both(state):
        return {"log": [each.invoke({})["log"] for each in (asking, forgetting, asking)]}

    return chain(Log, both, checkpointer=saver), [{"log": []}, Command(resume="x"), Command(resume="y")]


def remembering_subgraph(saver):
    inner = chain(Log, noting("a"), checkpointer=True)
    graph = chain(Log, ("count", lambda state: {"amount": len(inner.invoke({"log": []})["log"])}), checkpointer=saver)
    return graph, [{"log": []}, {"log": []}]


def functional(saver):
    double = task(lambda number: 2 * number, name="double")
    confirm = task(lambda number: interrupt(number), name="confirm")

    @entrypoint(checkpointer=saver)
    def desk(number, previous=None):
        doubled = double(double(number).result()).result()
        return [previous, confirm(doubled).result() if previous is None else doubled]

    return desk, [1, Command(resume="yes"), 2]


def deltas(saver):
    class State(TypedDict):
        log: Annotated[list, DeltaChannel(lambda log, writes: [*log, *(each for write in writes for each in write)])]

    return chain(State, noting("a"), noting("b"), checkpointer=saver), [{"log": [1]}, {"log": [2]}]


SCENES = [chat, breakpoints, questions, parallel, subgraph, invoked_subgraphs, remembering_subgraph, functional, deltas]


async def played(steps, runners):
    """A step is an input, or a function that gives one or updates the state. Each runner takes an input in turn."""
    results = []
    for step in steps:
        input = step() if callable(step) else step
        if not (callable(step) and isinstance(input, dict)):
            results.append(plain(await runners[len(results) % len(runners)](input)))
            if isinstance(results[-1], dict):
                results[-1].get("__interrupt__", []).sort(key=str)
    return results


def natively(graph):
    async def run(input):
        return graph.invoke(input, THREAD, durability="async")

    return run


@pytest.mark.parametrize("scene", SCENES)
async def test_a_thread_is_as_langgraph_leaves_it_although_the_loop_reruns_at_each_step(swarm, forgetful, scene):
    native, steps = scene(expected := InMemorySaver())
    results = await played(steps, [natively(native)])
    graph, steps = scene(saver := InMemorySaver())
    await deployed(swarm, graph)

    assert await played(steps, [lambda input: turn(swarm, input)]) == results
    assert history(saver, graph) == history(expected, native)
    assert len(saver.blobs) == len(expected.blobs)


@pytest.mark.parametrize(("scene", "first"), [(chat, 0), (subgraph, 0), (functional, 0), (questions, 1)])
async def test_pinfold_and_langgraph_take_turns_on_one_sqlite_file(swarm, tmp_path, scene, first):
    native, steps = scene(expected := on_disk(":memory:"))
    results = await played(steps, [natively(native)])
    outside, steps = scene(saver := on_disk(tmp_path / "threads.db"))
    await deployed(swarm, scene(on_disk(tmp_path / "threads.db"))[0])
    runners = [natively(outside), lambda input: turn(swarm, input)]

    assert await played(steps, runners[first:] + runners[:first]) == results
    assert history(saver, outside) == history(expected, native)


async def test_an_async_checkpointer_and_a_store_are_resources_of_the_worker(swarm, tmp_path):
    def count(state, runtime):
        runtime.store.put(("seen",), str(len(state["log"])), {})
        return {"log": [len(runtime.store.search(("seen",)))]}

    inner = chain(Log, count)  # Invoked by blocking code, for which an async checkpointer has no methods of its own.
    builder, path = (
        chain(Log, ("count", lambda state: {"log": inner.invoke(state)["log"][-1:]})).builder,
        tmp_path / "threads.db",
    )
    resources = {"checkpointer": lambda: AsyncSqliteSaver.from_conn_string(str(path)), "store": InMemoryStore}
    await deployed(swarm, pinfold.App("desk", [builder.compile(interrupt_after=["count"])], resources=resources))

    assert [await turn(swarm, {"log": []}) for _ in range(2)] == [{"log": [1]}, {"log": [1, 2]}]
    assert builder.compile(on_disk(path)).get_state(THREAD).values == {"log": [1, 2]}


async def test_a_node_that_blocks_the_loop_of_an_async_checkpointer_fails_and_does_not_hang(swarm):
    inner = chain(Log, noting("a"))

    async def blocks(state):
        return inner.invoke(state)

    resources = {"checkpointer": lambda: AsyncSqliteSaver.from_conn_string(":memory:")}
    await deployed(swarm, pinfold.App("desk", [chain(Log, blocks)], resources=resources))

    with pytest.raises(pinfold.PinfoldError, match="Synchronous calls"):
        await turn(swarm, {"log": []})


async def test_a_turn_goes_on_from_where_it_began_on_a_new_worker(swarm, tmp_path):
    async def nap(state):
        answer = interrupt("Go on?")
        await pinfold.sleep("1h")
        return {"log": [answer]}

    graph = chain(Log, noting("a"), nap, noting("b"), checkpointer=on_disk(tmp_path / "threads.db"))
    app = await deployed(swarm, graph, restartable=True)
    await turn(swarm, {"log": []})
    run = await swarm.start("desk", Command(resume="yes"), session="t1")
    await restart(swarm, app)

    assert graph.get_state(THREAD).values == {"log": ["a"]}
    assert await swarm.result(run) == {"log": ["a", "yes", "b"]}
    assert [each.metadata["step"] for each in graph.get_state_history(THREAD)] == [3, 2, 1, 0, -1]
    assert not any(task.error for each in graph.get_state_history(THREAD) for task in each.tasks)


async def test_a_turn_whose_thread_is_gone_fails(swarm):
    async def nap(state):
        await pinfold.sleep("1h")

    app = await deployed(swarm, chain(Log, nap, checkpointer=(saver := InMemorySaver())), restartable=True)
    await turn(swarm, {"log": []})
    run = await swarm.start("desk", {"log": []}, session="t1")
    await restart(swarm, app)
    saver.delete_thread("t1")

    with pytest.raises(pinfold.PinfoldError, match="no longer has the checkpoint"):
        await swarm.result(run)


async def test_a_thread_belongs_to_its_first_end_user(swarm):
    await deployed(swarm, chat(InMemorySaver())[0])
    await turn(swarm, "Mine.", on_behalf_of="ann")

    with pytest.raises(pinfold.PinfoldError, match="another"):
        await turn(swarm, "Whose?", on_behalf_of="bob")
    assert plain((await turn(swarm, HumanMessage("Still."), on_behalf_of="ann"))["messages"][2:]) == [
        ("human", "Still."),
        ("ai", "3 so far"),
    ]


async def test_what_cannot_be_resumed_is_refused(swarm):
    await deployed(swarm, breakpoints(InMemorySaver())[0])

    with pytest.raises(pinfold.Invalid, match=r"`interrupt_before`.*the run has no session"):
        await swarm.run("desk")
    with pytest.raises(pinfold.Invalid, match="nothing to resume"):
        await turn(swarm, Command(resume=1))


async def test_data_that_looks_like_a_command_stays_data(swarm):
    seen = []
    graph = chain(dict, ("look", seen.append))
    app = pinfold.App("desk", [])
    app.agent(graph, name="desk", listens=True)
    await deployed(swarm, app)
    command = app.catalog().adapter("desk").written_input("desk", Command(goto="look"))

    await swarm.run("desk", command)
    await pinfold.Client(swarm, swarm.temporal, None).run("desk", command)
    await swarm.add_agent("sender").send("desk", command)
    await until(lambda: len(seen) == 3)

    assert seen == [command] * 3
