"""Later runs read what an earlier one was told. Erasing that one leaves no copy with them."""

import asyncio
from contextlib import suppress

import pytest
from agents import Agent, GuardrailFunctionOutput, SQLiteSession, input_guardrail
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

import pinfold
from pinfold.swarm.swarm import core_of
from tests.erasure.support import tables_with
from tests.graphs.support import Log, chain, deployed, tool_loop
from tests.provider import calling, failing
from tests.runs.support import until

GONE, KEPT = "zqgone", "zqkept"
# Enough for a conversation to be stored in chunks.
PADDINGS = {"short": "", "long": " Help." * 7000}


@pytest.fixture
def swarm_settings(database_url):
    return {"database_url": database_url}


async def ended(swarm, input, agent="desk", session="chat"):
    run = await swarm.start(agent, input, session=session, stream=True)
    with suppress(pinfold.RunFailed):
        await swarm.result(run)
    return run


def erase(swarm, run, **options):
    return swarm.erase(receipt=next(swarm.receipts(run=run.run_id)).id, **options)


@pytest.mark.parametrize(("store", "size"), [("own", "short"), ("own", "long"), ("pinfold's", "long")])
async def test_later_turns_of_an_openai_session_lose_the_history_and_keep_their_own_words(swarm, provider, store, size):
    own = SQLiteSession("chat")
    quoting = input_guardrail(lambda context, agent, input: GuardrailFunctionOutput(input, tripwire_triggered=False))
    desk = Agent("desk", input_guardrails=[quoting])
    await deployed(swarm, pinfold.App("desk", [desk], sessions=(lambda _: own) if store == "own" else None))
    provider.answers += ["Noted.", f"Hello, {KEPT}.", failing(401)]
    turns = [await ended(swarm, text) for text in (GONE + PADDINGS[size], "Hello.", "Are you there?")]
    assert tables_with(core_of(swarm), GONE)

    report = erase(swarm, turns[0])

    assert (report.runs, report.left, report.workflows) == (1, (), ())
    assert tables_with(core_of(swarm), GONE) == set()
    assert tables_with(core_of(swarm), KEPT)
    with pytest.raises(pinfold.Erased, match="an earlier turn"):
        await swarm.client("desk").retry(turns[2].id)


@pytest.mark.parametrize(("by", "size"), [("receipt", "short"), ("age", "long")])
async def test_a_turn_of_a_thread_takes_the_later_ones_with_it(swarm, provider, by, size):
    @tool
    def look() -> str:
        """Looks."""
        return "seen"

    def archive(state):
        """An action is given the whole state, and this one returns it too."""
        return state

    def close(state):
        return {"messages": [*state["messages"], interrupt(str(state["messages"]))]}

    inner = tool_loop(ChatOpenAI(model="gpt-4o", max_retries=0), [look])
    graph = chain(MessagesState, ("inner", inner), archive, close, checkpointer=InMemorySaver())
    app = pinfold.App("desk", [graph])
    app.action(graph, "archive")
    await deployed(swarm, app)
    provider.answers += ["Noted.", calling("look"), "Seen.", failing(401), "Noted."]
    first = await ended(swarm, GONE + PADDINGS[size])
    await swarm.advance("2d")
    for input in (Command(resume="Bye."), "Look.", "Are you there?"):
        await ended(swarm, input)
    await ended(swarm, KEPT, session="another")
    assert tables_with(core_of(swarm), GONE)

    report = erase(swarm, first) if by == "receipt" else swarm.erase(older_than="1d")

    assert (report.runs, report.left, report.sessions) == (4, (), ("chat",))
    assert tables_with(core_of(swarm), GONE) == set()
    assert tables_with(core_of(swarm), KEPT)


@pytest.mark.parametrize("database_url", [""])
async def test_by_age_a_turn_stays_until_its_copy_can_go_too(swarm):
    @tool
    def wire() -> str:
        """Wires money."""
        raise TimeoutError

    def work(state):
        return {"log": [*state["log"], *([wire.invoke({})] if "wire" in state["log"] else [])]}

    await deployed(swarm, chain(Log, work, checkpointer=InMemorySaver()))
    await ended(swarm, {"log": [GONE]})
    await swarm.advance("2d")
    with pytest.raises(pinfold.Denied):
        await ended(swarm, {"log": ["wire"]})

    assert len(swarm.erase(older_than="1d").left) == 2
    swarm.resolve(next(swarm.receipts(kind="tool.call")).evidence["call"], happened=True)
    assert (swarm.erase(older_than="1d").runs, tables_with(core_of(swarm), GONE)) == (2, set())


async def test_a_reply_goes_from_the_run_that_asked_and_from_those_that_it_told_afterwards(swarm):
    def relay(state):
        asyncio.run(pinfold.ask("echo", KEPT))
        secret = asyncio.run(pinfold.ask("vault", "Which?")).payload
        return {"log": [asyncio.run(pinfold.ask("echo", secret)).payload]}

    async def vault(question: str) -> str:
        return GONE

    app = pinfold.App("desk", [chain(Log, relay, name="desk")])
    app.agent(vault, listens=True)
    app.agent(chain(MessagesState, ("echo", lambda state: state)), name="echo", listens=True)
    await deployed(swarm, app)
    await ended(swarm, {"log": []}, session=None)
    await until(lambda: all(run.finished_at for run in swarm.runs()))

    report = swarm.erase(receipt=next(swarm.receipts(kind="run.start", agent="vault")).id)

    assert (report.runs, report.left, tables_with(core_of(swarm), GONE)) == (3, (), set())
    assert tables_with(core_of(swarm), KEPT)
