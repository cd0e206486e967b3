"""A node that runs again in a later turn pays nothing twice, and a turn knows what the last one's tools did."""

import asyncio
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel

import pinfold
from pinfold.testing import calls
from tests.graphs.support import Log, chain, deployed, report, said, tool_loop
from tests.graphs.threads import THREAD, plain, turn
from tests.provider import calling, saying
from tests.runs.support import until


def saved(graph):
    return graph.builder.compile(InMemorySaver())


def question(state):
    (only,) = state["__interrupt__"]
    return only.value


@pytest.mark.parametrize("shape", ["node", "updated", "updated subgraph", "subgraph in an updated graph", "action"])
async def test_a_node_that_paid_and_asked_repeats_nothing(swarm, provider, llm, refund, paid, shape):
    def pay(state):
        order = llm.invoke("Which order?").text
        asyncio.run(pinfold.send("audit", "Paying."))
        return {"log": [refund.invoke(order), refund.invoke(order), interrupt("Close?"), refund.invoke("B2")]}

    inner = chain(Log, pay)
    graph = saved(chain(Log, ("inner", inner)) if "subgraph" in shape else inner)
    app = pinfold.App("desk", [graph])
    if shape == "action":
        app.action(graph, "pay")
    await deployed(swarm, app)
    swarm.add_agent("audit")
    provider.answers += [saying("A1"), saying("A2")]

    assert question(await turn(swarm, {"log": []})) == "Close?"
    if shape == "updated subgraph":
        graph.update_state(graph.get_state(THREAD, subgraphs=True).tasks[0].state.config, {"amount": 1})
    elif "updated" in shape:
        graph.update_state(THREAD, {"amount": 1})
        graph.update_state(THREAD, {"amount": 2})
    state = await turn(swarm, Command(resume="yes"))

    assert state["log"] == ["refunded 10", "refunded 10", "yes", "refunded 10"]
    assert [order for order, _ in paid] == ["A1", "A1", "B2"]
    assert (len(provider.requests), swarm.receipt_counts(kind="envelope.send")) == (1, {"envelope.send": 1})


async def test_a_resumed_node_that_would_pay_with_other_arguments_is_stopped(swarm, refund, paid):
    await deployed(swarm, saved(chain(Log, ("pay", lambda state: {"log": [refund.invoke(uuid4().hex), interrupt(1)]}))))
    await turn(swarm, {"log": []})

    with pytest.raises(pinfold.RunDiverged, match="'desk calls refund' has changed: order was"):
        await turn(swarm, Command(resume="yes"))
    assert len(paid) == 1


async def test_a_node_that_went_on_from_a_failure_meets_that_failure_again(swarm, paid):
    working = {"visa"}

    @tool
    def charge(card: str) -> str:
        """Charges a card."""
        if card not in working:
            raise LookupError(card)
        paid.append(card)
        return card

    def pay(state):
        try:
            card = charge.invoke("amex")
        except LookupError:
            card = charge.invoke("visa")
        return {"log": [card, interrupt("Close?")]}

    await deployed(swarm, saved(chain(Log, pay)))
    await turn(swarm, {"log": []})
    working.add("amex")

    assert (await turn(swarm, Command(resume="yes")), paid) == ({"log": ["visa", "yes"]}, ["visa"])


async def test_a_later_visit_to_a_node_pays_anew_as_does_a_branch(swarm, refund, paid):
    graph = saved(chain(Log, ("pay", lambda state: {"log": [refund.invoke("A1")]})))
    await deployed(swarm, graph)
    await turn(swarm, {"log": []})
    await turn(swarm, {"log": []})

    graph.update_state(list(graph.get_state_history(THREAD))[1].config, {"amount": 1})
    await turn(swarm)

    assert len(paid) == 3


async def test_a_copy_of_a_thread_gets_none_of_the_originals_results(swarm, refund, paid):
    def pay(state):
        return {"log": [interrupt("Pay?"), refund.invoke(pinfold.current().session), interrupt("Close?")]}

    await deployed(swarm, graph := saved(chain(Log, pay)))
    await turn(swarm, {"log": []})
    head, copy = graph.checkpointer.get_tuple(THREAD), {"configurable": {"thread_id": "t2", "checkpoint_ns": ""}}
    graph.checkpointer.put(copy, head.checkpoint, head.metadata, head.checkpoint["channel_versions"])

    for session in ("t1", "t2"):
        await swarm.run("desk", Command(resume="yes"), session=session)

    assert [order for order, _ in paid] == ["t1", "t2"]


@pytest.mark.parametrize("asking", ["in the tool", "in its graph"])
async def test_tools_that_ask_at_once_each_get_the_answer_to_their_own_question(swarm, forgetful, llm, paid, asking):
    confirm = chain(Log, ("confirm", lambda state: {"log": [interrupt(state["log"][0])]}))

    @tool
    def book(hotel: str) -> str:
        """Books, once a person agrees."""
        paid.append(
            (hotel, interrupt(hotel) if asking == "in the tool" else confirm.invoke({"log": [hotel]})["log"][1])
        )
        return "booked"

    await deployed(swarm, saved(tool_loop(llm, [book])), [[calls("book", hotel=each) for each in "abc"], report])
    state = await turn(swarm, "Book.")
    for by_id in (False, False, True):
        answer = question(state).upper()
        state = await turn(swarm, Command(resume={state["__interrupt__"][0].id: answer} if by_id else answer))

    assert said(state) == "booked | booked | booked"
    assert sorted(paid) == [("a", "A"), ("b", "B"), ("c", "C")]


async def test_an_entrypoint_that_sleeps_between_tasks_resumes_with_each_ones_result(swarm, refund, paid):
    pay = task(lambda amount: refund.invoke({"order": "A1", "amount": amount}), name="pay")

    @entrypoint(checkpointer=InMemorySaver())
    def desk(_):
        first = pay(1).result()
        asyncio.run(pinfold.sleep("1h"))
        return [first, pay(2).result(), interrupt("Close?")]

    await deployed(swarm, desk)
    await turn(swarm, {})

    assert await turn(swarm, Command(resume="yes")) == ["refunded 1", "refunded 2", "yes"]
    assert len(paid) == 2


async def test_an_answer_that_does_not_fit_fails_the_turn_and_leaves_the_question_open(swarm):
    class Limit(BaseModel):
        amount: int

    await deployed(swarm, saved(chain(Log, ("ask", lambda _: {"amount": interrupt(1, response_schema=Limit).amount}))))
    assert (await turn(swarm, {"log": []}))["__interrupt__"][0].response_schema == Limit.model_json_schema()

    with pytest.raises(pinfold.Invalid, match="the answer does not fit"):
        await turn(swarm, Command(resume="plenty"))
    assert (await turn(swarm, Command(resume=Limit(amount=5))))["amount"] == 5


async def test_langchains_human_in_the_loop_middleware_works(swarm, llm, refund, paid):
    middleware = [HumanInTheLoopMiddleware({"refund": True})]
    agent = create_agent(llm, [refund], middleware=middleware, checkpointer=InMemorySaver())
    await deployed(swarm, agent, [calls("refund", order="A1"), report])

    assert (question(await turn(swarm, "Refund."))["action_requests"][0]["name"], paid) == ("refund", [])
    assert said(await turn(swarm, Command(resume={"decisions": [{"type": "approve"}]}))) == "refunded 10"
    assert len(paid) == 1


@pytest.fixture
def notify():
    failures = [ConnectionRefusedError("the mail server is down")]

    @tool
    def notify() -> str:
        """Tells the customer."""
        if failures:
            raise failures.pop()
        return "told"

    return notify


async def test_a_failed_turn_that_is_continued_makes_only_the_call_that_failed(swarm, llm, refund, notify, paid):
    lines = [[calls("refund", order="A1"), calls("notify")], report]
    await deployed(swarm, saved(tool_loop(llm, [refund, notify])), lines)
    with pytest.raises(pinfold.PinfoldError, match="mail server"):
        await turn(swarm, "Refund.")

    assert (said(await turn(swarm)), len(paid)) == ("refunded 10 | told", 1)


async def test_a_call_that_succeeded_when_middleware_retried_it_is_not_made_again(swarm, llm, notify, paid):
    failures = [ConnectionRefusedError()]

    @tool
    def charge() -> str:
        """Charges the card."""
        if failures:
            raise failures.pop()
        paid.append("card")
        return "charged"

    retry = ToolRetryMiddleware(tools=["charge"], initial_delay=0, jitter=False)
    node = ToolNode([charge, notify], awrap_tool_call=retry.awrap_tool_call)
    await deployed(swarm, saved(tool_loop(llm, [], node)), [[calls("charge"), calls("notify")], report])
    with pytest.raises(pinfold.PinfoldError, match="mail server"):
        await turn(swarm, "Charge.")

    assert (said(await turn(swarm)), paid) == ("charged | told", ["card"])


@pytest.mark.parametrize("nested", [False, True])
async def test_a_new_message_after_a_failed_turn_comes_after_what_its_tools_did(
    swarm, provider, llm, refund, notify, nested
):
    agent = tool_loop(llm, [refund, notify])
    await deployed(swarm, saved(chain(MessagesState, ("agent", agent)) if nested else agent))
    provider.answers += [[calling("refund", order="A1"), calling("notify")], saying("It is paid.")]
    with pytest.raises(pinfold.PinfoldError, match="mail server"):
        await turn(swarm, "Refund.")

    state = await turn(swarm, [HumanMessage("Well?")])

    failure = [] if nested else ["ConnectionRefusedError: the mail server is down"]
    assert provider.requests[-1].results == ["refunded 10", *failure]
    asked = [call["id"] for call in state["messages"][1].tool_calls]
    assert [each.tool_call_id for each in state["messages"][2:-2]] == asked
    assert plain(state["messages"][-2:]) == [("human", "Well?"), ("ai", "It is paid.")]


async def test_a_new_message_hears_of_an_action_but_not_of_its_state(swarm, provider, llm, paid):
    def pay(state):
        paid.append("A1")
        return {"messages": ["The secret is 7."]}

    def check(state):
        return {"messages": [llm.invoke(state["messages"])]} if len(state["messages"]) > 1 else interrupt("Sure?")

    builder = StateGraph(MessagesState).add_node(pay).add_node(check)
    builder.add_conditional_edges(START, lambda state: ["check"] if paid else ["pay", "check"])
    app = pinfold.App("desk", [graph := builder.compile(InMemorySaver())])
    app.action(graph, "pay")
    await deployed(swarm, app)
    provider.answers.append(saying("It is paid."))
    await turn(swarm, "Pay.")

    state = await turn(swarm, "Well?")

    assert [(call["name"], call["args"]) for call in state["messages"][1].tool_calls] == [("pay", {})]
    assert provider.requests[0].results == ["Done."]


async def test_a_retried_node_starts_its_subgraph_afresh(swarm):
    inner, tries = chain(Log, ("note", lambda state: {"log": ["noted"]})), iter([1, 2])

    def flaky(state):
        if (state := inner.invoke({"log": [next(tries)]}))["log"][0] == 1 and len(state["log"]) == 2:
            raise ConnectionError
        return state

    await deployed(swarm, saved(chain(Log, flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))))

    assert await turn(swarm, {"log": []}) == {"log": [2, "noted"]}


async def test_a_turn_that_is_cancelled_in_a_tool_leaves_word_that_nobody_knows(swarm, provider, llm):
    entered, released = asyncio.Event(), asyncio.Event()

    @tool
    async def wire() -> str:
        """Wires money."""
        entered.set()
        await released.wait()
        return "wired"

    await deployed(swarm, saved(tool_loop(llm, [wire])))
    provider.answers += [calling("wire"), saying("I cannot tell.")]
    run = await swarm.start("desk", "Wire it.", session="t1")
    await entered.wait()
    await run.cancel()
    with pytest.raises(pinfold.RunCancelled):
        await run.result()
    released.set()
    await until(lambda: swarm.receipt_counts(kind="tool.result") == {"tool.result": 2})  # Unknown, and then late.

    await turn(swarm, "Well?")

    (told,) = provider.requests[-1].results
    assert "may or may not have taken effect" in told
