"""An input arrives with its types, and JSON from anyone else never becomes an object of its own choosing."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, TypedDict
from uuid import UUID

import pytest
from langchain_core.messages import HumanMessage, message_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import MessagesState
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, PrivateAttr, SecretStr, field_validator

import pinfold
from tests.graphs.support import chain, deployed
from tests.graphs.threads import plain, turn
from tests.runs.support import until


class Speed(Enum):
    FAST = 1


class Price(BaseModel):
    cents: int
    _note: str = PrivateAttr("")

    @field_validator("cents")
    @classmethod
    def from_whole(cls, cents):
        return 100 * cents


@dataclass
class Order:
    amount: Decimal
    due: date | None = None


class Anything(TypedDict, total=False):
    value: Any
    amount: Decimal


def everything():
    price = Price(cents=2)
    price._note = "agreed"
    simple = [Decimal("1.50"), datetime(2030, 1, 2, tzinfo=UTC), UUID(int=7), (1, "a"), {3}, b"\xff", Speed.FAST]
    return {"all": [*simple, price, Order(Decimal(5)), HumanMessage("Hi.", id="1")], 7: {"$type": "tuple"}}


def same(left, right):
    return left == right and repr(left) == repr(right)


def by_name(swarm):
    return pinfold.Client(swarm, swarm.temporal, None)


async def from_temporal(swarm, id, **fields):
    handle = await swarm.temporal.start_workflow("AgentRun", {"agent": "desk", **fields}, id=id, task_queue="desk")
    return await (await by_name(swarm).attach(handle.id)).result()


async def test_a_graph_and_an_entrypoint_get_the_very_values_and_give_them_back(swarm, forgetful):
    seen = []
    look = chain(Anything, ("a", lambda state: None), ("b", lambda state: seen.append(state["value"])), name="look")

    @entrypoint()
    def echo(value):
        seen.append(value)
        return value

    await deployed(swarm, [look, echo])

    results = [(await swarm.run("look", {"value": everything()}))["value"], await swarm.run("echo", everything())]

    assert [same(each, everything()) for each in (*seen, *results)] == [True] * 4


@pytest.mark.parametrize("messages", [("user", "Hello."), [("system", "Be brief."), ("user", "Hello.")]])
async def test_a_pair_is_one_message(swarm, messages):
    await deployed(swarm, graph := chain(MessagesState, ("look", lambda state: None)))

    native = plain(graph.invoke({"messages": messages}))

    assert plain(await swarm.run("desk", {"messages": messages})) == plain(await swarm.run("desk", messages)) == native


async def test_a_tuple_of_messages_is_the_new_messages(swarm):
    await deployed(swarm, chain(MessagesState, ("look", lambda state: None)))

    state = await swarm.run("desk", (HumanMessage("One."), HumanMessage("Two.")))

    assert plain(state["messages"]) == [("human", "One."), ("human", "Two.")]


async def test_an_instance_of_the_state_is_the_input_and_is_not_validated_otherwise_than_natively(swarm):
    class Priced(BaseModel):
        price: Price

    graphs = [chain(Order, ("double", lambda state: {"amount": state.amount * 2}), name="order")]
    graphs.append(chain(Priced, ("look", lambda state: None), name="priced"))
    await deployed(swarm, graphs)

    for graph, given in zip(graphs, [Order(Decimal(150)), Priced(price=Price(cents=2))], strict=True):
        assert same(await swarm.run(graph, given), dict(graph.invoke(given)))


async def test_a_command_keeps_the_types_of_its_answer_its_update_and_its_sends(swarm, forgetful):
    def ask(state):
        return {"value": (interrupt("How much?"), state["amount"] * 2)}

    await deployed(swarm, chain(Anything, ask, checkpointer=InMemorySaver()))
    await turn(swarm, {"value": 0})

    state = await turn(swarm, Command(resume=(Decimal(1), Speed.FAST), update={"amount": Decimal(150)}))
    assert same(state["value"], ((Decimal(1), Speed.FAST), Decimal(300)))

    await turn(swarm, Command(goto=Send("ask", {"amount": Decimal(4)})))
    assert same((await turn(swarm, Command(resume=True)))["value"], (True, Decimal(8)))


async def test_what_cannot_be_carried_is_refused_before_any_node_runs(swarm):
    seen = []
    await deployed(swarm, chain(Anything, ("look", seen.append)))

    for value in (object(), SecretStr("hunter2"), iter([1])):
        with pytest.raises(pinfold.Invalid, match=f"the input cannot be stored: it holds a {type(value).__name__}"):
            await swarm.run("desk", {"value": value})
    with pytest.raises(pinfold.Invalid, match="it holds a SecretStr"):
        await by_name(swarm).run("desk", {"value": SecretStr("hunter2")})
    for client in (swarm, by_name(swarm)):
        for value in (Decimal(1), (1, 2)):
            with pytest.raises(pinfold.Invalid, match="the context is not plain JSON"):
                await client.run("desk", {"value": 1}, context={"limit": value})
    assert seen == []


async def test_a_context_and_a_client_without_the_app_keep_types_too(swarm):
    seen = []

    def look(state, runtime):
        seen.append((state, runtime.context))

    await deployed(swarm, pinfold.App("desk", [chain(Anything, look)], context=Order))
    given = {"amount": Decimal(150)}, Order(Decimal(2), date(2030, 1, 2))

    for client in (swarm, by_name(swarm)):
        await client.run("desk", given[0], context=given[1])

    assert same(seen, [given] * 2)


async def test_an_idempotency_key_tells_typed_inputs_apart(swarm):
    await deployed(swarm, chain(Anything, ("look", lambda state: None)))

    first, again = [await swarm.start("desk", {"value": each}, idempotency_key="k") for each in ({0, 8}, {8, 0})]

    assert first.run_id == again.run_id
    with pytest.raises(pinfold.Invalid, match="a different run"):
        await swarm.start("desk", {"value": {0, 9}}, idempotency_key="k")


async def test_mail_and_text_get_the_types_that_the_state_declares(swarm):
    class Invoice(TypedDict, total=False):
        order: Order
        amount: Decimal
        note: int

    seen, app = [], pinfold.App("desk", [])
    app.agent(chain(Invoice, ("look", seen.append)), name="desk", listens=True)
    await deployed(swarm, app)

    await swarm.run("desk", '{"amount": "150", "order": {"amount": 5}, "note": "loose"}')
    await swarm.add_agent("sender").send("desk", {"amount": Decimal(150), "order": Order(Decimal(5)), "note": "loose"})
    await until(lambda: len(seen) == 2)

    assert same(seen, [{"order": Order(Decimal(5)), "amount": Decimal(150), "note": "loose"}] * 2)
    with pytest.raises(pinfold.Invalid, match="does not fit desk: amount"):
        await swarm.run("desk", '{"amount": "plenty"}')


async def test_whoever_reaches_temporal_can_give_json_and_no_object(swarm):
    seen = []
    await deployed(swarm, chain(Anything, ("look", lambda state: seen.append(state["value"]))))
    crafted = {"$type": f"{__name__}:Order", "value": {"amount": 1}}
    await swarm.run("desk", {"value": (1,)})

    await from_temporal(swarm, "json", input={"value": crafted})
    await from_temporal(swarm, "claimed", input={"value": crafted}, is_written=True)
    message = {"$langgraph": "message", "value": message_to_dict(HumanMessage("Hi."))}
    await from_temporal(swarm, "format-1", input={"value": message}, is_written=True)
    with pytest.raises(pinfold.Invalid, match="not from a client of this swarm"):
        await from_temporal(swarm, "forged", typed={"value": crafted})

    assert plain(seen) == [[1], crafted, crafted, ("human", "Hi.")]
