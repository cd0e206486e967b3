"""Calls that have the same id, or none, each get their own result, approval and effect."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

import pinfold
from tests.call_ids import under_id
from tests.graphs.support import Log, chain, deployed, tool_loop
from tests.graphs.threads import turn
from tests.provider import calling


@pytest.fixture
def pay(paid):
    @tool
    def pay(amount: int) -> str:
        """Asks before it pays much, and fails for nothing."""
        if amount > 100 and not interrupt(amount):
            return "declined"
        if not amount:
            raise LookupError("nothing to pay")
        paid.append(amount)
        return f"paid {amount}"

    return pay


def results(state):
    return [each.text for each in state["messages"] if each.type == "tool"]


def made_by_hand(pay, amounts, id, sends):
    """No model is asked, so the ids stay as they are."""

    def ask(state):
        calls = [{"name": "pay", "args": {"amount": each}, "id": id} for each in amounts]
        return {"messages": AIMessage("", tool_calls=calls if state["messages"][-1].text == "Pay." else [])}

    def route(state):
        calls = state["messages"][-1].tool_calls
        return [Send("tools", [call]) for call in calls] if sends or not calls else "tools"

    builder = StateGraph(MessagesState).add_node(ask).add_node("tools", ToolNode([pay])).add_edge(START, "ask")
    return builder.add_conditional_edges("ask", route, ["tools"]).compile(InMemorySaver())


async def answered(swarm, state, *answers):
    for each in answers:
        state = await turn(swarm, Command(resume={state["__interrupt__"][0].id: each}))
    return state


@pytest.mark.parametrize("shape", ["create_agent", "one tool node", "sends by hand", "one tool node by hand"])
async def test_calls_with_one_id_each_get_their_own_answer(swarm, forgetful, provider, llm, pay, paid, shape):
    amounts = [500, 5, 500, 5]
    provider.script = under_id("", [calling("pay", amount=each) for each in amounts], "Done.")
    if "hand" in shape:
        graph = made_by_hand(pay, amounts, "pay", sends="sends" in shape)
    else:
        graph = create_agent(llm, [pay]) if shape == "create_agent" else tool_loop(llm, [pay])
        graph = graph.builder.compile(InMemorySaver())
    await deployed(swarm, graph)

    state = await answered(swarm, await turn(swarm, "Pay."), True, False)

    assert sorted(paid) == [5, 5, 500]
    assert (sorted(results(state)[::2]), results(state)[1::2]) == (["declined", "paid 500"], ["paid 5"] * 2)


async def test_a_node_that_makes_one_call_twice_is_asked_about_each(swarm, pay, paid):
    def twice(state):
        return {"log": [pay.invoke({"amount": 500}), pay.invoke({"amount": 500})]}

    await deployed(swarm, chain(Log, twice, checkpointer=InMemorySaver()))

    state = await answered(swarm, await turn(swarm, {"log": []}), True, False)

    assert (state["log"], paid) == (["paid 500", "declined"], [500])


@pytest.mark.parametrize(("id", "stream"), [("", False), (None, False), ("pay", True)])
async def test_a_reviewer_decides_each_call_by_itself(swarm, provider, llm, pay, paid, id, stream):
    review = HumanInTheLoopMiddleware({"pay": True})
    await deployed(swarm, create_agent(llm, [pay], middleware=[review], checkpointer=InMemorySaver()))
    provider.script = under_id(id, [calling("pay", amount=each) for each in (1, 2, 3)], "Done.")
    await turn(swarm, "Pay.", stream=stream)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 9}}}

    await turn(swarm, Command(resume={"decisions": [{"type": "reject"}, {"type": "approve"}, edit]}))

    assert sorted(paid) == [2, 9]
    _, asked, *answers = provider.requests[-1].conversation
    assert len({call["id"] for call in asked["tool_calls"]} & {each["tool_call_id"] for each in answers}) == 3


async def test_equal_calls_with_one_id_each_need_a_signed_approval(swarm, provider, llm, pay, paid):
    swarm.add_person("dana", ["approver"])
    await deployed(swarm, create_agent(llm, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})]))
    provider.script = under_id("pay", [calling("pay", amount=5)] * 2, "Done.")
    run = await swarm.start("desk", "Pay.")
    await swarm.settle()

    first, second = swarm.approvals()
    swarm.person("dana").approve(first)
    swarm.person("dana").reject(second, "Once is enough.")

    assert (results(await swarm.result(run)).count("paid 5"), paid) == (1, [5])


@pytest.mark.parametrize("sends", [False, True])
async def test_a_new_turn_is_told_of_each_call_although_an_earlier_turn_had_its_id(swarm, pay, paid, sends):
    amounts = [1]
    await deployed(swarm, made_by_hand(pay, amounts, "pay", sends))
    await turn(swarm, "Pay.")
    amounts[:] = [500, 1, 2]
    await turn(swarm, "Pay.")

    state = await turn(swarm, "Well?")

    assert (sorted(paid), results(state)[0]) == ([1, 1, 2], "paid 1")
    assert results(state)[1:] == ["This call was not made, since its turn ended first.", "paid 1", "paid 2"]


async def test_a_failed_turn_that_is_continued_gives_each_call_its_own_ending(swarm, pay, paid):
    await deployed(swarm, made_by_hand(pay, [5, 0], "", sends=True))
    for input in ("Pay.", None):
        with pytest.raises(pinfold.RunFailed, match="nothing to pay"):
            await turn(swarm, input)

    assert paid in ([], [5])  # The failure may come first, and call the other off.
