"""Facts in real runs, by each way that a request reaches the gate."""

import pytest

import pinfold
from pinfold.testing import ScriptedModel, calls, hands_off
from tests.facts.support import ORDERS, OWN_ORDERS
from tests.gate.rig import PERMIT, forbid
from tests.runs.support import history

NOT_FOR_THE_BARRED = (
    forbid("barred", "context.facts.barred", 'in [Yutha::Action::"SendEnvelope", Yutha::Action::"CallTool"]') + PERMIT
)


def owner(order: str, orders: dict) -> str | None:
    if order == "broken":
        raise ConnectionError("password=secret")
    return orders.get(order)


async def barred(on_behalf_of: str | None) -> bool:
    return on_behalf_of == "mallory"


def plain(refund):
    async def desk():
        results = []
        for order in ("A1", "B2", "broken"):
            try:
                results.append(await pinfold.call(refund, order=order))
            except pinfold.Denied as denial:
                results.append(str(denial))
        return results

    return {"agents": [desk], "tools": [refund]}


def openai_agents(refund):
    from agents import Agent, function_tool

    return {"agents": [Agent(name="desk", tools=[function_tool(refund)])]}


def langgraph(refund):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    return {"agents": [create_agent(ChatOpenAI(model="gpt-4o", api_key="unused"), [refund], name="desk")]}


def crewai(refund):
    from crewai.tools import tool

    from tests.crews.support import agent, crew_of, task

    return {"agents": [crew_of(task(agent("desk", tool(refund))))]}


@pytest.mark.parametrize("framework", [plain, openai_agents, langgraph, crewai])
async def test_a_customer_is_refunded_only_their_own_order(swarm, framework):
    refunds = []

    def refund(order: str) -> str:
        """Refunds an order."""
        refunds.append(order)
        return "refunded"

    model = ScriptedModel({"desk": [*(calls("refund", order=order) for order in ("A1", "B2", "broken")), "Done."]})
    app = pinfold.App("desk", **framework(refund), facts=[owner], resources={"orders": ORDERS.copy}, model=model)
    await swarm.deploy(app)
    swarm.govern(OWN_ORDERS)

    run = await swarm.start("desk", None if framework is plain else "Refund these.", on_behalf_of="customer-ann")
    output = await swarm.result(run)

    told = output if framework is plain else model.turns[-1].results
    assert refunds == ["A1"]
    assert "own-orders" in told[1]
    assert "could not supply owner" in told[2]
    recorded = str(await history(swarm, run.id))
    assert "calls refund" in recorded
    assert not any(private in f"{told}{recorded}" for private in ("secret", "customer-bob"))


async def test_sends_from_a_body_and_from_a_tool_have_facts(swarm):
    async def manager(): ...

    async def notify() -> None:
        await pinfold.send(manager, "from the tool")

    async def clerk():
        for attempt in (pinfold.send(manager, "from the body"), pinfold.call(notify)):
            try:
                await attempt
            except pinfold.Denied:
                continue

    await swarm.deploy(pinfold.App("office", [clerk, manager], tools=[notify], facts=[barred]))
    swarm.govern(forbid("barred", "context.facts.barred") + PERMIT)

    for customer in ("mallory", "ann"):
        await swarm.run(clerk, on_behalf_of=customer)

    assert [each.evidence["deny_reason"] for each in swarm.receipts(kind="constitution.evaluate.deny")] == [
        "forbid_rule_matched"
    ] * 2
    assert [message.payload for message in swarm.inbox("manager")] == ["from the body", "from the tool"]


async def test_handoffs_and_sub_agents_have_facts(swarm):
    from agents import Agent

    expert, billing = Agent(name="expert"), Agent(name="billing")
    triage = Agent(name="triage", tools=[expert.as_tool("consult", "Asks an expert.")], handoffs=[billing])
    lines = {"triage": [calls("consult", input="?"), hands_off("billing"), "Kept."], "expert": "!", "billing": "Taken."}
    await swarm.deploy(pinfold.App("desk", [triage, billing], facts=[barred], model=ScriptedModel(lines)))
    swarm.govern(NOT_FOR_THE_BARRED)

    outputs = [(await swarm.run(triage, "Help.", on_behalf_of=who)).final_output for who in ("mallory", "ann")]

    assert outputs == ["Kept.", "Taken."]
    assert [each.evidence["deny_reason"] for each in swarm.receipts(kind="constitution.evaluate.deny")] == [
        "forbid_rule_matched"
    ] * 2
    assert swarm.receipt_counts(kind="tool.call") == {"tool.call": 1}


async def test_a_hosted_tool_is_withheld_by_a_fact(swarm, provider):
    from agents import Agent, WebSearchTool

    reader = Agent(name="reader", tools=[WebSearchTool()])
    await swarm.deploy(pinfold.App("library", [reader], facts=[barred]))
    swarm.govern(NOT_FOR_THE_BARRED)
    provider.script = lambda _: "Done."

    for customer in ("mallory", "ann"):
        await swarm.run(reader, "Look it up.", on_behalf_of=customer)

    assert [len(request["tools"]) for request in provider.requests] == [0, 1]
    assert next(swarm.receipts(kind="tool.withhold")).evidence["deny_reason"] == "forbid_rule_matched"
