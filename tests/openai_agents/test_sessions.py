import asyncio

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    Runner,
    SQLiteSession,
    function_tool,
    input_guardrail,
    output_guardrail,
)

import pinfold
from pinfold.model.content import Content
from pinfold.model.errors import Unavailable
from pinfold.store import sessions, tables
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, TestSwarm
from pinfold.worker.workers import replayer
from tests.provider import Held, calling, failing
from tests.runs.support import PERMIT, kinds, until


@function_tool
def look_up(order: str) -> str:
    return f"{order} was sent"


@function_tool(failure_error_function=None)
def explode() -> str:
    raise KeyError("boom")


@input_guardrail
def no_secrets(context, agent, input):
    return GuardrailFunctionOutput(None, "secret" in str(input))


@output_guardrail
def no_insults(context, agent, output):
    return GuardrailFunctionOutput(None, "fool" in output)


AGENT = Agent(name="desk", tools=[look_up, explode], input_guardrails=[no_secrets], output_guardrails=[no_insults])
APP = pinfold.App("shop", [AGENT])


@pytest.fixture
async def desk(swarm, provider):
    await swarm.deploy(APP)
    swarm.govern(PERMIT)
    provider.script = lambda request: "noted"

    async def heard(**options):
        """What the model is shown before a new message."""
        await swarm.run(AGENT, "and now?", **{"session": "s", **options})
        return [item.get("role") or item["type"] for item in provider.requests[-1].conversation[:-1]]

    return heard


UNKNOWN = "Denied (outcome_unknown)"
TOOL_TURN = ["user", "function_call", "function_call_output"]


async def test_the_model_is_sent_what_the_sdks_own_session_would_send(swarm, provider, desk):
    provider.answers += [calling("look_up", order="A1"), "It was sent.", "Yes."] * 2
    own = SQLiteSession("s")
    for text in ("Where is A1?", "Sure?"):
        await swarm.deploy(APP)  # Another worker each time.
        governed = await swarm.run(AGENT, text, session="s")
    for text in ("Where is A1?", "Sure?"):
        plain = await Runner.run(AGENT, text, session=own, run_config={"tracing_disabled": True})

    sent = [request.conversation for request in provider.requests]
    assert sent[:3] == sent[3:]
    assert len(sent[2]) == 5
    assert governed.to_input_list() == plain.to_input_list()


async def test_a_session_belongs_to_one_name_end_user_and_app(swarm, provider, desk):
    other = Agent(name="other")
    await swarm.deploy(pinfold.App("elsewhere", [other]))
    await swarm.run(AGENT, "I am Ann", session="s", on_behalf_of="ann")

    assert await desk(on_behalf_of="bob") == []
    assert await desk() == []
    assert await desk(on_behalf_of="ann", session="t") == []
    assert await desk(on_behalf_of="ann", session=None) == []
    await swarm.run(other, "hello", session="s", on_behalf_of="ann")
    assert provider.requests[-1].prompt == "hello"
    assert await desk(on_behalf_of="ann") == ["user", "assistant"]


async def test_one_end_users_unknown_outcome_does_not_block_anothers_session_of_that_name(swarm, provider):
    @function_tool
    def pay() -> str:
        if pinfold.current().on_behalf_of == "ann":
            raise pinfold.OutcomeUnknown
        return "paid"

    await swarm.deploy(pinfold.App("shop", [Agent(name="desk", tools=[pay])]))
    swarm.govern(PERMIT)
    provider.answers += [calling("pay"), "done"] * 3

    for user in ("ann", "bob", "ann"):
        await swarm.run("desk", "pay", session="s", on_behalf_of=user)

    assert [request.results[-1][:24] for request in provider.requests[1::2]] == [UNKNOWN, "paid", UNKNOWN]
    assert kinds(swarm).count("tool.call") == 2


async def test_a_turn_is_kept_once_through_a_retry_a_replay_and_a_repeated_key(swarm, desk, monkeypatch):
    database, write, lost = core_of(swarm).database, core_of(swarm).database.write, []

    def losing_the_first_answer(work):
        result = write(work)
        if not lost and database.read(tables.turns.all):
            lost.append(work)
            raise Unavailable("the connection broke after the commit")
        return result

    monkeypatch.setattr(database, "write", losing_the_first_answer)
    run = await swarm.start(AGENT, "hello", session="s", idempotency_key="k")
    await run.result()
    await swarm.run(AGENT, "hello", session="s", idempotency_key="k")
    history = await swarm.temporal.get_workflow_handle(run.id).fetch_history()
    await replayer(core_of(swarm)).replay_workflow(history)

    assert lost
    assert await desk() == ["user", "assistant"]


@pytest.mark.parametrize(
    ("text", "answers", "kept"),
    [
        ("my secret", [], []),
        ("hello", ["you fool"], []),
        ("hello", [calling("look_up", order="A1"), "you fool"], TOOL_TURN),
        ("hello", [calling("look_up", order="A1"), failing(401)], TOOL_TURN),
        ("hello", [calling("look_up", order="A1"), [calling("look_up", order="B"), calling("explode")]], TOOL_TURN),
    ],
    ids=["input refused", "output refused", "output refused after a tool", "the model fails", "a tool fails"],
)
async def test_a_failed_run_leaves_only_its_finished_tool_turns(swarm, provider, desk, text, answers, kept):
    provider.answers += answers
    with pytest.raises(pinfold.PinfoldError):
        await swarm.run(AGENT, text, session="s")

    stored = core_of(swarm).database.read(
        lambda tx: [tables.get_content(tx, t.items_digest) for t in tables.turns.all(tx)]
    )
    assert [item.get("role") or item["type"] for turn in stored for item in turn.value] == kept
    assert await desk() == kept


async def test_a_tools_answer_that_was_refused_as_the_output_is_not_kept(swarm, provider):
    agent = AGENT.clone(tool_use_behavior="stop_on_first_tool")
    await swarm.deploy(pinfold.App("shop", [agent]))
    swarm.govern(PERMIT)
    provider.answers += [calling("look_up", order="you fool"), "noted"]

    with pytest.raises(pinfold.GuardrailTripped):
        await swarm.run(agent, "hello", session="s")
    await swarm.run(agent, "again", session="s")

    assert "fool was sent" not in str(provider.requests[-1].results)


async def test_a_run_cancelled_in_a_tool_leaves_no_dangling_call(swarm, provider):
    started, release = [], asyncio.Event()

    @function_tool
    async def wait() -> str:
        started.append(1)
        await release.wait()
        return "late"

    agent = Agent(name="desk", tools=[look_up, wait])
    await swarm.deploy(pinfold.App("shop", [agent]))
    swarm.govern(PERMIT)
    provider.answers += [calling("look_up", order="A1"), calling("wait")]
    run = await swarm.start(agent, "hello", session="s")
    await until(lambda: started)
    await run.cancel()
    with pytest.raises(pinfold.RunCancelled):
        await run.result()
    release.set()

    provider.answers.append("noted")
    later = await swarm.start(agent, "again", session="s")
    await later.result()
    (turn,) = core_of(swarm).database.read(lambda tx: sessions.earlier_turns(tx, later.run_id))
    assert [item.get("role") or item["type"] for item in turn.value] == TOOL_TURN
    assert provider.requests[-1].results == ["A1 was sent"]


async def test_a_turn_that_was_started_early_hears_the_whole_of_the_one_before(swarm, provider, desk):
    provider.answers += [calling("look_up", order="A1"), slow := Held("first")]
    first = await swarm.start(AGENT, "one", session="s")
    await until(slow.arrived.is_set)
    second = await swarm.start(AGENT, "two", session="s")
    assert (await anext(second.events())).kind == "wait"
    slow.release()
    await asyncio.gather(first.result(), second.result())

    assert provider.requests[-1].prompt == "one\ntwo"
    assert await desk() == [*TOOL_TURN, "assistant", "user", "assistant"]


async def test_a_history_can_outgrow_a_temporal_payload(swarm, provider, desk):
    for letter in "abc":
        await swarm.run(AGENT, letter * 1_000_000, session="s")

    assert await desk() == ["user", "assistant"] * 3
    assert len(provider.requests[-1].prompt) > 3_000_000


async def test_either_store_keeps_turns_in_order_and_a_completed_one_for_good(tmp_path, database_url):
    async with TestSwarm.running(tmp_path, database_url=database_url) as swarm:
        await swarm.deploy(APP, model=ScriptedModel({"desk": ["noted"]}))
        runs = []
        texts = ["one " * 10_000, "two", "three"]  # So that the history travels in chunks.
        for text in texts:
            runs.append(await swarm.start(AGENT, text, session="s"))
            await runs[-1].result()
        database = core_of(swarm).database

        database.write(lambda tx: sessions.keep_turn(tx, runs[0].run_id, Content.of([], "a reset's turn")))

        turns = database.read(lambda tx: sessions.earlier_turns(tx, runs[2].run_id))
        assert [turn.value[0]["content"] for turn in turns] == texts[:2]
