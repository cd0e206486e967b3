"""What a failed turn's tools did is told to the next turn, and nothing that would have been masked on its way."""

import asyncio
import re
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, before_model, wrap_model_call, wrap_tool_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import interrupt

import pinfold
from pinfold.swarm.in_run import InRun
from tests.graphs.support import answer, chain, deployed, restart, tool_loop
from tests.graphs.threads import turn
from tests.provider import calling
from tests.runs.support import until

CARD = "4111111111111111"
TOOK_EFFECT = "This call took effect. Its result was lost, since its turn ended first."


def masked(message):
    return message.model_copy(update={"content": re.sub(r"\d{16}", "[card]", message.content)})


async def masking(request, handler):
    try:
        return masked(await handler(request))
    except LookupError:
        raise LookupError("no such card") from None


@pytest.fixture
def tools(swarm):
    @tool
    async def charge(card: str = "on file") -> str:
        """Charges a card."""
        return f"charged {CARD}"

    @tool
    async def check() -> str:
        """Fails, once the other call has ended."""
        await until(lambda: swarm.receipt_counts(kind="tool.result"))
        raise LookupError(f"no card {CARD}")

    return [charge, check]


def with_middleware(llm, tools):
    return create_agent(llm, tools, middleware=[wrap_tool_call(masking)])


def with_a_wrapper(llm, tools):
    return tool_loop(llm, [], ToolNode(tools, awrap_tool_call=masking))


def with_reworded_errors(llm, tools):
    def reworded(error: KeyError) -> str:
        return "It failed."

    return tool_loop(llm, tools, handle_tool_errors=reworded)


def before_the_model(llm, tools):
    @before_model
    def mask(state, runtime):
        return {"messages": [masked(last)]} if (last := state["messages"][-1]).type == "tool" else None

    return create_agent(llm, tools, middleware=[mask])


def in_a_subgraph(llm, tools):
    pii = PIIMiddleware("credit_card", apply_to_tool_results=True)
    return chain(MessagesState, ("agent", create_agent(llm, tools, middleware=[pii])))


def in_a_later_node(llm, tools):
    builder = StateGraph(MessagesState).add_node("chat", lambda state: {"messages": llm.invoke(state["messages"])})
    builder.add_node("tools", ToolNode(tools)).add_node(
        "mask", lambda state: {"messages": masked(state["messages"][-1])}
    )
    builder.add_edge(START, "chat").add_conditional_edges("chat", tools_condition)
    return builder.add_edge("tools", "mask").add_edge("mask", "chat").compile()


def in_the_models_node(llm, tools):
    def chat(state):
        *earlier, last = state["messages"]
        return {"messages": [last := masked(last), llm.invoke([*earlier, last])]}

    builder = StateGraph(MessagesState).add_node(chat).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "chat").add_conditional_edges("chat", tools_condition)
    return builder.add_edge("tools", "chat").compile()


def around_the_model(llm, tools):
    @wrap_model_call
    async def mask(request, handler):
        request.messages[-1].content = masked(request.messages[-1]).content
        return await handler(request)

    return create_agent(llm, tools, middleware=[mask])


def in_a_nodes_own_code(llm, tools):
    async def pay(state):
        if len(state["messages"]) == 1:
            await llm.ainvoke(state["messages"])
            await tools[0].ainvoke({"card": CARD})
            await tools[1].ainvoke({})
        return {"messages": await llm.ainvoke(state["messages"])}

    return chain(MessagesState, pay)


SHAPES = [
    with_middleware,
    with_a_wrapper,
    with_reworded_errors,
    before_the_model,
    in_a_subgraph,
    in_a_later_node,
    in_the_models_node,
    around_the_model,
    in_a_nodes_own_code,
]


@pytest.mark.parametrize("shape", SHAPES)
async def test_the_turn_after_a_failed_one_hears_of_the_effect_and_not_of_the_card(swarm, provider, llm, tools, shape):
    await deployed(swarm, shape(llm, tools).builder.compile(InMemorySaver()))
    provider.answers += [[calling("charge"), calling("check")], "It is paid."]
    with pytest.raises(pinfold.RunFailed):
        await turn(swarm, "Pay.")

    await turn(swarm, "Well?")

    assert CARD not in str(provider.requests)
    assert provider.requests[-1].results[0] in (TOOK_EFFECT, "charged [card]")


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
@pytest.mark.parametrize("shape", [create_agent, create_react_agent, tool_loop])
async def test_a_model_that_nothing_masks_for_hears_the_result(swarm, provider, llm, tools, shape):
    await deployed(swarm, shape(llm, tools).builder.compile(InMemorySaver()))
    provider.answers += [[calling("charge"), calling("check")], "It is paid."]
    with pytest.raises(pinfold.RunFailed):
        await turn(swarm, "Pay.")

    await turn(swarm, "Well?")

    assert provider.requests[-1].results[0] == f"charged {CARD}"


class Invoice(TypedDict, total=False):
    invoice: str
    receipt: str


@pytest.mark.parametrize("way", ["tool", "function", "action", "send"])
async def test_new_input_repeats_no_effect_of_a_dropped_step_in_a_graph_without_messages(swarm, way):
    paid, failures = [], [LookupError("no ledger")] * 2

    def pay(invoice: str) -> str:
        """Pays."""
        paid.append(invoice)
        return f"{invoice} is payment {len(paid)}"

    async def bank(invoice: str) -> None:
        pay(invoice)

    as_tool = tool(pay)

    async def settle(state):
        if way == "send":
            await pinfold.send("bank", state["invoice"])
            await until(lambda: paid)
            return {"receipt": "sent"}
        if way == "function":
            return {"receipt": await pinfold.call(pay, invoice=state["invoice"])}
        return {"receipt": pay(state["invoice"]) if way == "action" else await as_tool.ainvoke(state["invoice"])}

    async def book(state):
        await until(lambda: "receipt" in str(next(saver.list(None)).pending_writes))
        if failures:
            raise failures.pop()

    builder = StateGraph(Invoice).add_node(settle).add_node(book).add_edge(START, "settle").add_edge(START, "book")
    app = pinfold.App("desk", [graph := builder.compile(saver := InMemorySaver())])
    app.agent(bank, listens=True)
    app.action(graph, "settle") if way == "action" else app.tool(pay if way == "function" else as_tool)
    await deployed(swarm, app)
    for _ in range(2):
        with pytest.raises(pinfold.RunFailed, match="no ledger"):
            await turn(swarm, {"invoice": "A"})

    state = await turn(swarm, {"invoice": "A"})
    await swarm.settle()
    assert (state["receipt"], paid) == ("sent" if way == "send" else "A is payment 1", ["A"])

    failures.append(LookupError("no ledger"))
    with pytest.raises(pinfold.RunFailed, match="no ledger"):
        await turn(swarm, {"invoice": "A"})
    await turn(swarm, {"invoice": "B"})
    await swarm.settle()
    assert paid == ["A", "A", "B"]


async def test_the_turn_after_a_cancelled_one_hears_what_the_middleware_made_of_a_result(swarm, provider, llm, tools):
    @tool
    def refund() -> str:
        """Needs an approval."""

    agent = with_middleware(llm, [tools[0], refund]).builder.compile(saver := InMemorySaver())
    ask = '@id("ask") @approval("approver") forbid (principal, action == Yutha::Action::"tool:refund", resource);'
    await deployed(swarm, agent, policy=ask + "permit (principal, action, resource);")
    provider.answers += [[calling("charge"), calling("refund")], "It is paid."]
    run = await swarm.start("desk", "Pay.", session="t1")
    await until(lambda: swarm.approvals() and "[card]" in str(next(saver.list(None)).pending_writes))
    await run.cancel()
    with pytest.raises(pinfold.RunCancelled):
        await run.result()

    await turn(swarm, "Well?")

    assert provider.requests[-1].results == ["charged [card]", "This call was not made, since its turn ended first."]


@pytest.mark.parametrize("waits", [False, True])
async def test_a_message_that_a_node_masked_in_place_is_still_masked_after_a_restart(swarm, provider, llm, waits):
    def mask(state):
        state["messages"][0].content = masked(state["messages"][0]).content
        if waits:
            asyncio.run(pinfold.sleep("1s"))

    def chat(state):
        interrupt("Go on?")
        return {"messages": llm.invoke(state["messages"])}

    app = await deployed(swarm, chain(MessagesState, mask, chat), restartable=True)
    provider.answers.append("Noted.")
    run = await swarm.start("desk", f"My card is {CARD}.")
    await swarm.advance("2s")
    await run.prompt()
    await restart(swarm, app)
    await answer(swarm, run, True)

    assert (await swarm.result(run))["messages"][0].content == provider.requests[0].prompt == "My card is [card]."


async def test_a_turn_that_began_in_format_1_keeps_the_messages_that_name_its_steps(
    swarm, provider, llm, tools, monkeypatch
):
    await deployed(swarm, with_a_wrapper(llm, tools).builder.compile(InMemorySaver()))
    provider.answers += [[calling("charge"), calling("check")], "It is paid."]
    with pytest.raises(pinfold.RunFailed):
        await turn(swarm, "Pay.")
    note = InRun.note

    def as_in_format_1(now, name, value):
        old = {key: each for key, each in value.items() if key != "format"} if isinstance(value, dict) else value
        return note(now, name, old)

    monkeypatch.setattr(InRun, "note", as_in_format_1)
    await turn(swarm, "Well?")

    assert provider.requests[-1].results == [f"charged {CARD}", f"LookupError: no card {CARD}"]
