"""Plain nodes that are declared as tools."""

import threading
from typing import TypedDict
from uuid import uuid4

import pytest
from langgraph.errors import NodeError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field

import pinfold
from tests.graphs.support import Log, answer, at_most_100, chain, deployed, restart, tool_loop
from tests.runs.support import PERMIT


def office(graph, **options):
    app = pinfold.App("desk", [graph])
    app.action(graph, "pay", **options)
    return app


async def test_an_action_is_judged_by_the_state_that_it_receives(swarm, paid):
    def pay(state):
        paid.append(state["amount"])
        return {"log": [pinfold.current().idempotency_key is not None]}

    app = office(chain(Log, ("add_tax", lambda state: {"amount": 2 * state["amount"]}), pay))
    assert "after a crash: add_tax. Declare" in (await swarm.deploy(app)).notes[0]
    swarm.govern(at_most_100("pay"))

    assert await swarm.run("desk", {"amount": 50}) == {"log": [True], "amount": 100}
    with pytest.raises(pinfold.ConstitutionDenied, match="forbid_rule_matched"):
        await swarm.run("desk", {"amount": 50.01})
    assert paid == [100]


async def test_rules_read_nested_state_and_a_missing_field_denies(swarm):
    class Line(TypedDict):
        vendor: str

    class State(MessagesState):
        invoice: Line | None
        lock: threading.Event

    async def pay(state):
        return Command(update={"messages": "Paid."}, goto="thank")

    def refused(state, error: NodeError):
        return {"messages": error.error.deny_reason}

    builder = StateGraph(State).add_node(pay, error_handler=refused).add_edge(START, "pay")
    graph = builder.add_node("thank", lambda state: {"messages": "Thanks."}).compile()
    rule = 'forbid (principal, action == Yutha::Action::"tool:pay", resource) unless { context.args has invoice && '
    await deployed(swarm, office(graph), policy=f'{rule} context.args.invoice.vendor == "acme" }};{PERMIT}')

    async def outcome(**state):
        return [each.content for each in (await swarm.run("desk", {"messages": "Pay.", **state}))["messages"][1:]]

    assert await outcome(invoice={"vendor": "acme"}) == ["Paid.", "Thanks."]
    assert await outcome(invoice={"vendor": "other"}) == await outcome() == ["forbid_rule_matched"]


async def test_a_finished_action_is_not_repeated_though_its_state_differs_on_a_replay(swarm, paid):
    class State(BaseModel):
        reference: str = Field(default_factory=lambda: uuid4().hex)
        receipt: str = ""

    def pay(state):
        paid.append(state.reference)
        return {"receipt": state.reference}

    app = await deployed(
        swarm, office(chain(State, pay, ("wait", lambda state: interrupt("Go on?")))), restartable=True
    )
    run = await swarm.start("desk")
    await run.prompt()

    await restart(swarm, app)
    await answer(swarm, run, None)

    assert [(await swarm.result(run))["receipt"]] == paid


@pytest.mark.parametrize("idempotent", [False, True])
async def test_only_an_idempotent_action_runs_again_after_its_timeout(swarm, paid, idempotent):
    release = threading.Event()

    def pay(state):
        paid.append(pinfold.current().idempotency_key)
        if len(paid) == 1:
            release.wait(60)
        return {"log": ["paid"]}

    await deployed(swarm, office(chain(Log, pay), timeout="0.5s", idempotent=idempotent))
    try:
        if idempotent:
            assert await swarm.run("desk") == {"log": ["paid"]}
        else:
            with pytest.raises(pinfold.Denied, match="outcome_unknown"):
                await swarm.run("desk")
    finally:
        release.set()
    assert (len(paid) > 1, len(set(paid))) == (idempotent, 1)


def test_only_a_plain_node_can_be_an_action(llm, refund):
    app, graph = pinfold.App("desk"), tool_loop(llm, [refund])

    for source, node, message in [
        (graph, "chatbo", "no node 'chatbo'. Did you mean 'chatbot'"),
        (graph, "tools", "is a tool node or a subgraph"),
        (graph.builder, "chatbot", "Give a compiled `StateGraph`"),
    ]:
        with pytest.raises(pinfold.Invalid, match=message):
            app.action(source, node)
