"""Plain nodes, edges and state. What a graph gives in a run is compared with what it gives by itself."""

import asyncio
import operator
import threading
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import RemoveMessage
from langchain_core.tools import tool
from langgraph.errors import NodeError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import pinfold
from pinfold.testing import calls
from tests.graphs.support import Log, answer, chain, deployed, report, restart, said, tool_loop
from tests.provider import saying

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=(ConnectionError, ValueError))


def map_reduce():
    def fan_out(state):
        return [Send("square", {"n": n}) for n in (1, 2, 2, 3)]

    async def square(item):
        return {"log": [item["n"] ** 2]}

    async def enough(state):
        return END if state["amount"] > 30 else "again"

    builder = StateGraph(Log)
    builder.add_node(square)
    builder.add_node("total", lambda state: {"amount": sum(state["log"])}, defer=True)
    builder.add_node("again", lambda state: Command(update={"log": Overwrite([20])}, goto=fan_out(state)))
    builder.add_conditional_edges(START, fan_out)
    builder.add_edge("square", "total")
    builder.add_conditional_edges("total", enough)
    return builder.compile(), {"log": []}


def typed_state():
    class Line(BaseModel):
        price: Decimal
        due: date | None = None

    class Order(BaseModel):
        lines: list[Line]
        steps: Annotated[list[tuple[str, int]], operator.add] = []
        tags: set[str] = set()

    def price(state):
        return {"lines": [Line(price=2 * line.price, due=date(2030, 1, 2)) for line in state.lines]}

    return chain(Order, price, ("count", lambda state: Order(lines=state.lines, steps=[("n", 1)], tags={"a"}))), {
        "lines": [{"price": "1.10"}]
    }


def subgraphs():
    @dataclass
    class Inner:
        words: list = field(default_factory=list)

    inner = chain(Inner, ("shout", lambda state: {"words": [word.upper() for word in state.words]}))
    leaving = chain(Log, ("leave", lambda state: Command(graph=Command.PARENT, goto="last", update={"amount": 7})))

    def wrapper(state):
        return {"log": [each["words"] for each in inner.batch([{"words": ["a"]}, {"words": ["b"]}])]}

    builder = StateGraph(Log)
    builder.add_sequence([("shared", chain(Log, ("one", lambda state: {"log": [1]}))), wrapper, ("leaving", leaving)])
    builder.add_node("last", lambda state: {"log": [state["amount"]]})
    builder.add_edge(START, "shared")
    return builder.compile(), {"log": []}


def edits_in_place():
    class Notes(TypedDict):
        notes: list
        count: int

    def jot(state):
        state["notes"].append("kept")

    def count(state):
        state["count"] = len(state["notes"])
        return state

    return chain(Notes, jot, count), {"notes": ["given"]}


def handled_error():
    def fail(state):
        raise KeyError("gone")

    def recover(state, error: NodeError):
        return {"log": [error.node, isinstance(error.error, KeyError), str(error.error)]}

    return chain(Log, fail, error_handler=recover), {"log": []}


def functional():
    @task
    def double(n):
        return 2 * n

    @entrypoint()
    def desk(numbers):
        return [each.result() for each in [double(n) for n in numbers]]

    return desk, [1, 2, 2]


@pytest.mark.parametrize("build", [map_reduce, typed_state, subgraphs, edits_in_place, handled_error, functional])
async def test_a_graph_gives_what_it_gives_by_itself(swarm, build):
    graph, input = build()
    await deployed(swarm, graph)

    assert await swarm.run("desk", input) == await graph.ainvoke(input)


async def test_applying_names_the_ungated_nodes_of_subgraphs_too(swarm):
    applied = await swarm.deploy(pinfold.App("desk", [subgraphs()[0]]))

    assert "after a crash: shared/one, wrapper, wrapper/shout, leaving/leave, last." in applied.notes[0]


async def test_more_blocking_nodes_run_at_once_than_the_loop_has_threads(swarm, refund, paid):
    together = threading.Barrier(40)

    def work(item):
        together.wait(60)
        return {"log": [refund.invoke({"order": item})]}

    builder = StateGraph(Log).add_node(work)
    builder.add_conditional_edges(START, lambda state: [Send("work", str(n)) for n in range(together.parties)])
    await deployed(swarm, builder.compile())

    assert len((await swarm.run("desk"))["log"]) == len(set(paid)) == 40


async def test_a_node_can_use_every_verb(swarm, refund):
    async def busy(state):
        await pinfold.send("oracle", "hello")
        result = await pinfold.call(refund, order="A1")
        await pinfold.sleep("30d")
        reply = await pinfold.ask("oracle", "well?")
        return {"log": [pinfold.current().agent, result, reply.payload]}

    app = pinfold.App("desk", [chain(Log, busy)])

    @app.agent(listens=True)
    async def oracle(question):
        return question.upper()

    await deployed(swarm, app)

    assert await swarm.run("desk") == {"log": ["desk", "refunded 10", "WELL?"]}
    assert swarm.receipt_counts(agent="desk", kind="envelope.send") == {"envelope.send": 2}
    assert swarm.receipt_counts(kind="tool.call") == {"tool.call": 1}


@pytest.fixture
def flaky():
    tries = []

    @tool
    def flaky() -> str:
        """Works at the third try."""
        tries.append(1)
        if len(tries) < 3:
            raise ConnectionRefusedError("down")
        return f"up at try {len(tries)}"

    return flaky


async def test_a_retry_makes_only_the_failed_call_again(swarm, provider, llm, refund, paid, flaky):
    def work(state):
        return {"log": [llm.invoke("Which?").text, refund.invoke("A1"), flaky.invoke({}), int(llm.invoke("N?").text)]}

    await deployed(swarm, chain(Log, work, retry_policy=AT_ONCE._replace(max_attempts=4)))
    provider.answers += [saying("A1"), saying("no number"), saying("7")]

    assert await swarm.run("desk") == {"log": ["A1", "refunded 10", "up at try 3", 7]}
    assert paid == [("A1", 10)]


async def test_a_retry_keeps_an_answer_that_was_acted_on(swarm, provider, llm, refund, paid):
    async def work(state, runtime):
        await pinfold.call(refund, order=(await llm.ainvoke("Which?")).text)
        if runtime.execution_info.node_attempt == 1:
            raise ConnectionError

    await deployed(swarm, chain(Log, work, retry_policy=AT_ONCE))
    provider.answers += [saying("A1"), saying("A2")]

    await swarm.run("desk")

    assert paid == [("A1", 10)]


@pytest.mark.parametrize("around", ["the tool node", "a subgraph"])
async def test_a_retry_of_more_than_one_step_repeats_none_that_succeeded(swarm, llm, refund, paid, flaky, around):
    if around == "a subgraph":
        graph = chain(MessagesState, ("agent", tool_loop(llm, [refund, flaky])), retry_policy=AT_ONCE)
    else:
        graph = tool_loop(llm, [refund, flaky], retry_policy=AT_ONCE)
    await deployed(swarm, graph, [[calls("refund", order="A1"), calls("flaky")], report])

    assert said(await swarm.run("desk", "Go.")) == "refunded 10 | up at try 3"
    assert paid == [("A1", 10)]


async def test_failures_say_what_and_where(swarm):
    def broken(state):
        raise KeyError("gone")

    def leaky(state):
        return {"log": [threading.Lock()]}

    async def slow(state):
        await asyncio.Event().wait()

    loop = StateGraph(Log).add_node("spin", lambda state: None).add_edge(START, "spin").add_edge("spin", "spin")
    cases = {
        r"KeyError: 'gone' \(test_nodes.py:\d+\)": chain(Log, broken, name="a"),
        "what the node leaky returned cannot be stored: it holds a lock": chain(Log, leaky, name="b"),
        "c took 3 steps, its recursion limit.*with_config": loop.compile(name="c").with_config(recursion_limit=3),
        "NodeTimeoutError.*slow": chain(Log, slow, name="d", timeout=0.01),
    }
    await deployed(swarm, list(cases.values()))

    for message, graph in cases.items():
        with pytest.raises(pinfold.PinfoldError, match=message):
            await swarm.run(graph)


async def test_input_is_a_message_or_the_state_and_anything_else_is_refused(swarm):
    class Topic(TypedDict):
        topic: str

    chat, log, topic = (
        chain(each, ("pass", lambda state: None), name=each.__name__) for each in (MessagesState, Log, Topic)
    )
    closed = StateGraph(Log, input_schema=TypedDict("Nothing", {})).add_node("pass", lambda state: {"log": []})
    await deployed(swarm, [chat, log, topic, closed.add_edge(START, "pass").compile()])

    assert await swarm.run("desk", {"amount": 2}) == await swarm.run("desk", "Hello.") == {"log": []}
    assert said(await swarm.run(chat, '{"a": 1}')) == '{"a": 1}'
    assert said(await swarm.run(chat, {"messages": [("user", "Hello.")]})) == "Hello."
    assert await swarm.run(log, '{"amount": 2}') == {"log": [], "amount": 2}
    assert await swarm.run(topic, "rust") == {"topic": "rust"}
    for graph, input in [(log, "Hello."), (log, [1]), (chat, {"question": "Hello."})]:
        with pytest.raises(pinfold.PinfoldError, match=f"the input does not fit {graph.name}. Give a JSON object"):
            await swarm.run(graph, input)


async def test_a_replay_meets_the_same_messages_route_and_edits(swarm):
    class State(MessagesState):
        notes: list

    routes, ran = iter(["greet", "wrong", "wrong"]), []

    def greet(state):
        ran.append("greet")
        state["notes"].append("greeted")
        return {"messages": [("ai", "Hello."), ("ai", "Bye.")]}

    def trim(state):
        ran.append("trim")
        return {"messages": [RemoveMessage(each.id) for each in state["messages"][:2]]}

    def wait(state):
        state["notes"].append("waited")
        interrupt("Go on?")

    builder = StateGraph(State).add_sequence([greet, trim, wait]).add_node("wrong", lambda state: None)
    app = await deployed(
        swarm, builder.add_conditional_edges(START, lambda state: next(routes)).compile(), restartable=True
    )
    run = await swarm.start("desk", {"messages": "Hi.", "notes": []})
    await run.prompt()

    await restart(swarm, app)
    await answer(swarm, run, "yes")

    state = await swarm.result(run)
    assert ([each.content for each in state["messages"]], state["notes"]) == (["Bye."], ["greeted", "waited"])
    assert (ran, list(routes)) == (["greet", "trim"], ["wrong"])
