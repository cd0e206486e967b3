"""A run that is open goes on under changed code."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model, before_agent, before_model, wrap_tool_call
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import pinfold
from tests.graphs.support import Log, answer, chain, deployed, restart, said
from tests.graphs.threads import turn
from tests.provider import calling


@tool
def confirm() -> str:
    """Asks the customer."""
    return interrupt("Go on?")


def guardrails(judged):
    @before_agent
    def entry(state, runtime):
        judged.append("entry")

    @before_model
    def question(state, runtime):
        judged.append(f"question {len(state['messages'])}")

    @after_model
    def reply(state, runtime):
        judged.append(f"reply {len(state['messages'])}")

    @wrap_tool_call
    def no_refunds(request, handler):
        if request.tool_call["name"] == "refund":
            return ToolMessage("No.", tool_call_id=request.tool_call["id"])
        return handler(request)

    return [entry, question, reply, no_refunds]


async def across_a_deploy(swarm, old, new, input, **options):
    await deployed(swarm, old, restartable=True)
    run = await swarm.start("desk", input, **options)
    await run.prompt()
    await restart(swarm, pinfold.App("desk", [new]))
    await answer(swarm, run, "yes")
    return await swarm.result(run)


@pytest.mark.parametrize("where", ["the agent", "a subgraph", "a graph in a node"])
@pytest.mark.parametrize("guardrails_are", ["added", "removed"])
async def test_guardrails_prompt_model_and_tools_may_change(swarm, provider, llm, refund, paid, where, guardrails_are):
    judged = []

    @tool
    def look() -> str:
        """Looks."""

    def placed(agent):
        node = agent if where == "a subgraph" else lambda state: agent.invoke(state)
        return agent if where == "the agent" else chain(MessagesState, ("agent", node))

    before, after = ([], guardrails(judged)) if guardrails_are == "added" else (guardrails([])[:3], [])
    old = create_agent(llm, [refund, confirm], system_prompt="Old.", middleware=before)
    other = llm.model_copy(update={"model_name": "mini"})
    new = create_agent(other, [look, refund, confirm], system_prompt="New.", middleware=after)
    provider.answers += [calling("refund", order="A1"), calling("confirm"), "Done."]

    state = await across_a_deploy(swarm, placed(old), placed(new), "Refund.")

    assert (said(state), paid, provider.requests[-1].results) == ("Done.", [("A1", 10)], ["refunded 10", "yes"])
    assert [request["model"] for request in provider.requests] == ["gpt-4o", "gpt-4o", "mini"]
    assert judged == (["question 5", "reply 6"] if guardrails_are == "added" else [])


@pytest.mark.parametrize("in_thread", [False, True])
async def test_an_answer_stands_for_its_conversation_in_a_node_that_runs_again(
    swarm, provider, llm, refund, paid, in_thread
):
    saver = InMemorySaver()

    def graph(model, instructions, last_question):
        def settle(state):
            for each in instructions:
                refund.invoke(model.invoke([SystemMessage(each), HumanMessage("Which order?")]).text)
            return {"log": [model.invoke(last_question).text, interrupt("Close?")]}

        return chain(Log, settle, checkpointer=saver)

    old = graph(llm, ["Be brief.", "Be kind."], "Why?")
    new = graph(llm.model_copy(update={"model_name": "mini"}).bind_tools([refund]), ["Be short.", "Be kind."], "How?")
    provider.answers += ["A1", "B2", "Because.", "Thus."]
    if in_thread:
        await deployed(swarm, old, restartable=True)
        await turn(swarm, {"log": []})
        await restart(swarm, pinfold.App("desk", [new]))
        state = await turn(swarm, Command(resume="yes"))
    else:
        state = await across_a_deploy(swarm, old, new, {"log": []})

    assert (state["log"], paid) == (["Thus.", "yes"], [("A1", 10), ("B2", 10)])


async def test_a_run_that_waits_in_a_removed_node_goes_where_the_node_before_now_leads(swarm, refund, paid):
    pay, close = ("pay", lambda _: {"log": [refund.invoke("A1")]}), ("close", lambda _: {"log": ["closed"]})
    old = chain(Log, pay, ("review", lambda _: {"log": [interrupt("Fine?")]}), close)

    assert await across_a_deploy(swarm, old, chain(Log, pay, close), {"log": []}) == {"log": ["refunded 10", "closed"]}
    assert len(paid) == 1


async def test_a_run_stops_where_its_record_leads_to_an_edge_that_is_gone(swarm):
    def graph(*branches):
        builder = StateGraph(Log).add_node("end", lambda _: {"log": ["end"]})
        for name in branches:
            builder.add_node(name, lambda _, name=name: {"log": [interrupt(1) if name == "b" else name]})
            builder.add_edge(START, name)
        return builder.add_edge(list(branches), "end").compile()

    with pytest.raises(pinfold.RunDiverged, match=r"its node a led to the edge join:a\+b:end, which the graph"):
        await across_a_deploy(swarm, graph("a", "b"), graph("a", "b", "c"), {"log": []})
