"""A model is sent the whole conversation at each step. What is kept must not grow as the square of that."""

import json

import pytest
from agents import Agent, GuardrailFunctionOutput, function_tool, input_guardrail
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

import pinfold
from pinfold.store import chunks, tables
from pinfold.store.statements import Query
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, calls
from tests.runs.support import PERMIT, history

MIB = 1024 * 1024
_STORED = Query(int, select(func.coalesce(func.sum(func.length(tables.contents.c.body)), 0)))


@pytest.fixture
def database(tmp_path, database_url):
    with pinfold.Swarm.create(tmp_path, database_url=database_url) as swarm:
        yield core_of(swarm).database


def put(database, data, owner="run"):
    tree = chunks.Tree.of(data, owner)
    database.write(lambda tx: tree.put(tx, owner))
    return tree.root


def test_any_bytes_come_back_as_they_were(database):
    pieces = st.sampled_from([b"},", b"}]", b"}", b"L", b"N", b"x" * 1023, b"x" * 1024 + b"},"]) | st.binary()

    @settings(max_examples=30, deadline=None, database=None)
    @given(st.lists(pieces).map(b"".join), st.integers(1, 100))
    def check(piece, times):
        root = put(database, piece * times)
        assert database.read(lambda tx: chunks.joined(tx, root)) == piece * times

    check()


def test_owners_share_nothing_and_an_erased_payload_says_so(database):
    data = json.dumps([{"number": number} for number in range(1000)]).encode()
    first, second = put(database, data, "first"), put(database, data, "second")

    database.write(lambda tx: tables.contents.delete(tx, owner="first"))

    assert database.read(lambda tx: chunks.joined(tx, second)) == data
    with pytest.raises(pinfold.Invalid, match="erased"):
        database.read(lambda tx: chunks.joined(tx, first))


@pytest.mark.parametrize("instructions", [lambda step: "Count.", lambda step: "Count." + "!" * (step % 200)])
def test_the_last_of_a_thousand_steps_take_no_more_than_twice_the_room_of_early_ones(instructions):
    items, seen, sizes = [], {}, []
    for step in range(1000):
        items.append(json.dumps({"type": "function_call_output", "call_id": f"call_{step}", "output": "word " * 20}))
        data = f'{{"instructions":"{instructions(step)}","input":[{",".join(items)}],"tools":[]}}'
        seen |= chunks.Tree.of(data.encode(), "run").chunks
        if step % 250 == 249:
            sizes.append(sum(len(chunk.body) for chunk in seen.values()))

    assert sizes[3] - sizes[2] < 2 * sizes[0]
    assert sizes[3] < 4096 * 1000


@pytest.mark.parametrize("swarm_settings", [{"max_turns": 100}])
async def test_a_long_run_keeps_each_result_a_few_times_and_each_step_adds_the_same(swarm):
    database, stored = core_of(swarm).database, []

    @function_tool
    def fetch(page: int) -> str:
        stored.append(database.read(_STORED.one))
        return str(page) * MIB if page < 3 else f"page {page} " * 20

    agent = Agent(name="reader", tools=[fetch])
    model = ScriptedModel({"reader": lambda turn: calls("fetch", page=turn.step) if turn.step < 44 else "done"})
    await swarm.deploy(pinfold.App("library", [agent]), model=model)
    swarm.govern(PERMIT)

    await swarm.run(agent, "read")

    assert [len(text) for text in model.turns[-1].results[:3]] == [MIB] * 3
    assert stored[43] - stored[3] < 40 * 8192
    assert database.read(_STORED.one) < 6 * 3 * MIB


async def test_a_sessions_runs_share_the_history_that_they_are_given(swarm):
    database, stored = core_of(swarm).database, []
    agent = Agent(name="reader", input_guardrails=[input_guardrail(lambda *_: GuardrailFunctionOutput(None, False))])
    await swarm.deploy(pinfold.App("library", [agent]), model=ScriptedModel({"reader": ["noted"]}))
    swarm.govern(PERMIT)

    for text in ("word " * 400, "word " * 40_000, "and?", "so?"):
        await swarm.run(agent, text, session="s")
        stored.append(database.read(_STORED.one))

    assert stored[3] - stored[2] < 20_000


@pytest.mark.parametrize("swarm_settings", [{"max_turns": 100}])
async def test_a_small_conversation_is_not_repeated_in_the_history(swarm):
    agent = Agent(name="reader", tools=[function_tool(lambda: "word " * 300, name_override="fetch")])
    model = ScriptedModel({"reader": [*[calls("fetch")] * 12, "done"]})
    await swarm.deploy(pinfold.App("library", [agent]), model=model)
    swarm.govern(PERMIT)
    run = await swarm.start(agent, "read")
    await run.result()

    inputs = [event.activity_task_scheduled_event_attributes.input for event in await history(swarm, run.id)]
    assert max(each.ByteSize() for each in inputs) < 4200
