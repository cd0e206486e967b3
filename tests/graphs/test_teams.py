"""Graphs inside graphs, with passports of their own."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

import pinfold
from pinfold.testing import calls, hands_off
from tests.graphs.support import answer, chain, deployed, report, restart, said, tool_loop
from tests.provider import calling, saying
from tests.runs.support import PERMIT


def barring(agent):
    return f'forbid (principal == Yutha::Agent::"{agent}", action, resource == Yutha::Agent::"billing");{PERMIT}'


def handoffs(swarm):
    return [(each.sender, sorted(each.tags)) for each in swarm.inbox("billing")]


def handoff_from(agent):
    return [(agent, [f"handoff_from:{agent}", "handoff_to:billing", "langgraph_handoff"])]


@tool
def whoami() -> str:
    """Says who acts."""
    return pinfold.current().agent


@tool
def transfer_to_billing(runtime: ToolRuntime) -> Command:
    """Hands the customer over."""
    messages = [*runtime.state["messages"], ToolMessage("transferred", tool_call_id=runtime.tool_call_id)]
    return Command(goto="billing", graph=Command.PARENT, update={"messages": messages})


@pytest.fixture
def billing(llm):
    return create_agent(llm, [whoami], name="billing")


def script(*triage):
    return {"triage": triage, "billing": [calls("whoami"), report]}


@pytest.mark.parametrize("shape", ["as it is", "a copy", "called in a node"])
async def test_a_member_as_a_subgraph_is_a_handoff_and_its_denial_ends_the_run(swarm, billing, shape):
    shapes = {"as it is": billing, "a copy": billing.with_config(tags=["copy"])}
    node = shapes.get(shape, lambda state: billing.invoke(state))
    desk = chain(MessagesState, ("bill", node), ("after", lambda state: {"messages": whoami.invoke({})}))
    await deployed(swarm, [desk, billing], script())

    state = await swarm.run(desk, "Help.")

    assert [each.content for each in state["messages"][-2:]] == ["billing", "desk"]
    assert handoffs(swarm) == handoff_from("desk")
    swarm.govern(barring("desk"))
    with pytest.raises(pinfold.ConstitutionDenied):
        await swarm.run(desk, "Help.")
    assert swarm.receipt_counts(kind="tool.call") == {"tool.call": 2}


async def test_a_subgraph_that_the_app_does_not_list_acts_under_the_outer_passport(swarm, billing):
    await deployed(swarm, chain(MessagesState, ("bill", billing)), script())

    assert said(await swarm.run("desk", "Help.")) == "desk"
    assert swarm.receipt_counts(kind="envelope.send").get("envelope.send", 0) == 0


@pytest.mark.parametrize("shape", ["subgraph", "called in a node"])
async def test_a_jump_is_the_handoff_of_the_agent_that_asked_for_it(swarm, llm, billing, shape):
    triage = create_agent(llm, [transfer_to_billing], name="triage")
    builder = StateGraph(MessagesState).add_edge(START, "triage").add_node(billing)
    builder.add_node("triage", triage if shape == "subgraph" else lambda state: triage.invoke(state))
    builder.add_node("wait", lambda state: interrupt("Go on?")).add_edge("billing", "wait")
    lines = script(hands_off("billing"), report)
    app = await deployed(swarm, [builder.compile(), triage, billing], lines, barring("desk"), restartable=True)
    run = await swarm.start("desk", "Help.")
    await run.prompt()

    await restart(swarm, app)
    await answer(swarm, run, None)

    assert said(await swarm.result(run)) == "transferred | billing"
    assert handoffs(swarm) == handoff_from("triage")
    swarm.govern(barring("triage"))
    refused = (await swarm.run("desk", "Help."))["messages"][-1]
    assert (refused.name, "forbid_rule_matched" in refused.content) == ("triage", True)


async def test_a_plain_nodes_jump_is_its_agents_handoff_too(swarm, billing):
    triage = chain(MessagesState, ("route", lambda _: Command(goto="billing", graph=Command.PARENT)), name="triage")
    desk = StateGraph(MessagesState).add_edge(START, "triage").add_node(triage).add_node(billing).compile()
    await deployed(swarm, [desk, triage, billing], script(), barring("desk"))

    assert said(await swarm.run(desk, "Help.")) == "billing"
    assert handoffs(swarm) == handoff_from("triage")
    swarm.govern(barring("triage"))
    with pytest.raises(pinfold.ConstitutionDenied):
        await swarm.run(desk, "Help.")


async def test_a_sub_agent_in_a_tool_is_a_call_and_a_handoff(swarm, llm, billing):
    @tool
    def consult(question: str) -> str:
        """Asks billing."""
        return said(billing.invoke({"messages": question}))

    triage = create_agent(llm, [consult], name="triage")
    await deployed(swarm, [triage, billing], script(calls("consult", question="Who?"), report))

    assert said(await swarm.run(triage, "Help.")) == "billing"
    made = [(each.agent, each.evidence["tool"]) for each in swarm.receipts(kind="tool.call")]
    assert (made, handoffs(swarm)) == ([("triage", "consult"), ("billing", "whoami")], handoff_from("triage"))
    swarm.govern(barring("triage"))
    assert "forbid_rule_matched" in said(await swarm.run(triage, "Help."))


async def test_a_sub_agent_in_an_idempotent_tool_goes_on_from_where_it_was(swarm, provider, llm, refund, paid):
    billing, tries = create_agent(llm, [refund], name="billing"), []

    @tool
    async def consult() -> str:
        """Is cut off once, after billing has done the work."""
        state = await billing.ainvoke({"messages": "Refund."})
        tries.append(said(state))
        if len(tries) == 1:
            raise pinfold.OutcomeUnknown
        return said(state)

    app = pinfold.App("desk", [tool_loop(llm, [consult]), billing])
    app.tool(consult, idempotent=True)
    await deployed(swarm, app)
    provider.answers += [calling("consult"), calling("refund", order="A1"), saying("Refunded."), saying("Done.")]

    assert said(await swarm.run("desk", "Help.")) == "Done."
    assert (tries, paid, len(provider.requests)) == (["Refunded."] * 2, [("A1", 10)], 4)
    assert handoffs(swarm) == handoff_from("desk")
