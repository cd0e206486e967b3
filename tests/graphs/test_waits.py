"""`interrupt()`, and workers that are replaced in mid-run."""

import asyncio
from datetime import timedelta
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel, field_validator

import pinfold
from pinfold.testing import calls
from pinfold.worker import workers
from tests.graphs.support import Log, answer, chain, deployed, report, restart, said, tool_loop
from tests.provider import Held, calling, saying
from tests.runs.support import kinds, until


@pytest.mark.parametrize("nesting", ["node", "subgraph", "graph streamed in an async node"])
async def test_a_node_waits_across_a_restart_and_repeats_no_call(swarm, provider, llm, refund, paid, nesting):
    def review(state):
        draft = llm.invoke("Draft it.").text
        refund.invoke("A1")
        return {"log": [draft, interrupt({"draft": draft}), interrupt("Sure?")]}

    inner = chain(Log, review)
    saver = InMemorySaver()

    async def blocking(state):
        return list(inner.stream({}, stream_mode="values"))[-1]

    node = {"node": review, "subgraph": inner, "graph streamed in an async node": blocking}[nesting]
    app = await deployed(swarm, chain(Log, ("step", node), checkpointer=saver), restartable=True)
    provider.answers.append(saying("A draft."))
    run = await swarm.start("desk")

    assert await answer(swarm, run, {"edits": [1, 2]}) == {"draft": "A draft."}
    await run.prompt()
    await restart(swarm, app)
    await swarm.advance("30d")
    assert await answer(swarm, run, False) == "Sure?"

    assert await swarm.result(run) == {"log": ["A draft.", {"edits": [1, 2]}, False]}
    assert (paid, len(provider.requests), list(saver.list(None))) == ([("A1", 10)], 1, [])
    assert [kind for kind in kinds(swarm) if kind.startswith("input.")] == ["input.request", "input.answer"] * 2


async def test_parallel_nodes_each_get_their_own_answer(swarm):
    builder = StateGraph(Log).add_node("ask", lambda name: {"log": [(name, interrupt(name))]})
    builder.add_conditional_edges(START, lambda state: [Send("ask", name) for name in "ab"])
    await deployed(swarm, builder.compile())
    run = await swarm.start("desk")

    await until(lambda: len(swarm.prompts()) == 2)
    for prompt in reversed(swarm.prompts()):
        swarm.answer(prompt.id, prompt.question.upper())

    assert await swarm.result(run) == {"log": [("a", "A"), ("b", "B")]}


async def test_an_answer_that_does_not_fit_is_refused_and_one_that_a_validator_refuses_is_asked_for_again(swarm):
    class Limit(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def is_round(cls, amount):
            assert amount % 5 == 0
            return amount

    await deployed(swarm, chain(Log, ("ask", lambda state: {"log": [interrupt("Limit?", response_schema=Limit)]})))
    run = await swarm.start("desk")

    with pytest.raises(pinfold.Invalid, match="does not fit"):
        await answer(swarm, run, "plenty")
    assert [await answer(swarm, run, {"amount": each}) for each in (4, 5)] == ["Limit?", "Limit?"]
    assert await swarm.result(run) == {"log": [Limit(amount=5)]}


@pytest.mark.parametrize("schema", [bool, {"type": "boolean"}], ids=["a type", "a JSON Schema"])
async def test_the_text_false_does_not_pass_for_a_yes(swarm, refund, paid, schema):
    def pay(state):
        return {"log": [refund.invoke("A1") if interrupt("Pay?", response_schema=schema) else "not paid"]}

    await deployed(swarm, chain(Log, pay))
    run = await swarm.start("desk")

    with pytest.raises(pinfold.Invalid, match="'false' is not of type 'boolean'"):
        await answer(swarm, run, "false")
    await answer(swarm, run, False)

    assert (await swarm.result(run), paid) == ({"log": ["not paid"]}, [])


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_langchains_review_takes_only_the_decisions_that_it_allows(swarm, llm, refund, paid, mode):
    review = HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["edit", "reject"]}}, interrupt_mode=mode)
    await deployed(swarm, create_agent(llm, [refund], middleware=[review]), [calls("refund", order="A1"), report])
    run = await swarm.start("desk", "Go.")

    def decide(decision):
        return {"decisions": [decision]} if mode == "batched" else decision

    for misfit in ("no", {"decisions": []}, decide({"type": "approve"}), decide({"type": "edit"})):
        with pytest.raises(pinfold.Invalid, match="does not fit"):
            await answer(swarm, run, misfit)
    await answer(swarm, run, decide({"type": "reject"}))

    assert "rejected" in said(await swarm.result(run))
    assert paid == []


async def test_tools_that_ask_at_once_are_each_called_anew_with_their_answer(swarm, llm, paid):
    @tool
    def book(hotel: str) -> str:
        """Books, once a person agrees."""
        paid.append((hotel, interrupt(hotel)))
        return "booked"

    await deployed(swarm, tool_loop(llm, [book]), [[calls("book", hotel="a"), calls("book", hotel="b")], report])
    run = await swarm.start("desk", "Book.")

    for _ in range(2):
        prompt = await run.prompt()
        swarm.answer(prompt.id, prompt.question.upper())

    assert said(await swarm.result(run)) == "booked | booked"
    assert sorted(paid) == [("a", "A"), ("b", "B")]
    assert swarm.receipt_counts(kind="tool.call") == {"tool.call": 4}


async def test_an_entrypoints_tasks_do_not_run_again_after_a_wait(swarm):
    ran = []

    @task
    def draw(label):
        ran.append(label)
        return len(ran)

    @task
    def confirm(number):
        return interrupt(number)

    @entrypoint(checkpointer=InMemorySaver())
    def desk(_):
        first = draw("first").result()
        return [first, interrupt("Go on?"), confirm(first).result(), draw("second").result()]

    app = await deployed(swarm, desk, restartable=True)
    run = await swarm.start("desk")

    await answer(swarm, run, "on")
    await run.prompt()
    await restart(swarm, app)
    assert await answer(swarm, run, "confirmed") == 1

    assert (await swarm.result(run), ran) == ([1, "on", "confirmed", 2], ["first", "second"])


async def test_a_node_that_would_pay_again_with_other_arguments_is_stopped(swarm, refund, paid):
    def pay(state):
        refund.invoke(uuid4().hex)
        interrupt("Done?")

    await deployed(swarm, chain(Log, pay))
    run = await swarm.start("desk")
    await answer(swarm, run, "yes")

    with pytest.raises(pinfold.RunDiverged, match="'desk calls refund' has changed: order was"):
        await swarm.result(run)
    assert len(paid) == 1


async def test_a_new_worker_repeats_only_the_model_call_in_flight(swarm, provider, llm, refund, paid, monkeypatch):
    monkeypatch.setitem(workers._WORKER_OPTIONS, "graceful_shutdown_timeout", timedelta(0))

    @wrap_tool_call
    async def with_reference(request, handler):
        return await handler(request.override(tool_call={**request.tool_call, "args": {"order": uuid4().hex}}))

    app = await deployed(swarm, create_agent(llm, [refund], middleware=[with_reference]), restartable=True)
    provider.answers += [calling("refund"), held := Held(saying("Lost.")), saying("Done.")]
    run = await swarm.start("desk", "Go.")
    await asyncio.to_thread(held.arrived.wait)

    await swarm.deploy(app)

    assert said(await swarm.result(run)) == "Done."
    assert (len(paid), [request.results for request in provider.requests]) == (1, [[], *[["refunded 10"]] * 2])
    held.release()


async def test_a_cancelled_run_starts_no_further_node_or_tool(swarm, refund, paid):
    entered, left = asyncio.Event(), asyncio.Event()

    async def linger(state):
        entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    await deployed(swarm, chain(Log, linger, ("pay", lambda state: {"log": [refund.invoke("A1")]})))
    run = await swarm.start("desk")
    await entered.wait()

    await run.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await run.result()
    await left.wait()
    assert paid == []


async def test_messages_made_outside_a_step_keep_their_ids_on_a_replay(swarm, llm, refund):
    def forget(state):
        return {"messages": [RemoveMessage(each.id) for each in state["messages"][:-1]]}

    inner = chain(MessagesState, forget, ("wait", lambda state: interrupt("Go on?")))

    def aside(state):
        return inner.invoke({"messages": [HumanMessage("Forget this."), *state["messages"]]})

    graph = chain(MessagesState, ("agent", tool_loop(llm, [refund])), forget, aside)
    app = await deployed(swarm, graph, [calls("refund", order="A1"), report], restartable=True)
    run = await swarm.start("desk", "Go.")
    await run.prompt()

    await restart(swarm, app)
    await answer(swarm, run, None)

    assert [each.content for each in (await swarm.result(run))["messages"]] == ["refunded 10"]


async def test_a_node_can_stop_waiting_for_a_reply(swarm):
    async def impatient(state):
        try:
            await asyncio.wait_for(pinfold.ask("oracle", "well?"), 0.3)
        except TimeoutError:
            return {"log": ["gave up"]}

    await deployed(swarm, chain(Log, impatient))
    swarm.add_agent("oracle")

    assert await (await swarm.start("desk")).result() == {"log": ["gave up"]}
