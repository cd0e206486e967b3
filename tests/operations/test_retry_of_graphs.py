"""A graph keeps records of its own, in the run's journal and across a thread's turns. A retry must get past both."""

import asyncio
import threading
from collections import Counter
from contextlib import suppress

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import NodeError
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import pinfold
from tests.graphs.support import Log, chain
from tests.operations.retries import ended, govern, lost, retried, serving
from tests.runs.support import until

ACTIONS = {"refused call": "tool:refund", "refused send": "SendEnvelope"}


class Desk:
    """One node, which takes a note, does what is to go wrong, and ends as it is told."""

    def __init__(self, mishap):
        self.mishap, self.ending, self.done = mishap, "returns", Counter()
        self.error = ConnectionRefusedError("the bank is down")

        @tool
        def note() -> str:
            """Takes a note."""
            self.done["note"] += 1
            return "noted"

        @tool
        def refund() -> str:
            """Refunds the order."""
            if self.error:
                raise self.error
            self.done["refund"] += 1
            return "done"

        def work(state):
            note.invoke({})
            if mishap == "refused send":
                asyncio.run(pinfold.send("audit", "Refund it."))
            else:
                with suppress(LookupError):
                    assert refund.invoke({}) == "done"
            if self.ending == "raises":
                raise ValueError("a slip")
            return {"log": [interrupt("Close?") if self.ending == "asks" else "closed"]}

        self.app = pinfold.App(
            "desk", [chain(Log, work, checkpointer=InMemorySaver())], tools=[note, refund], constitution=None
        )

    async def failed_and_mended(self, client, **options):
        self.swarm = client.swarm
        self.swarm.add_agent("audit")
        govern(client, action := ACTIONS.get(self.mishap))
        run = await ended(await client.start("desk", {"log": []}, **options), "forbids" if action else "bank is down")
        govern(client)
        self.error = None
        return run

    @property
    def effects(self):
        return self.done["note"], self.done["refund"] + len(self.swarm.inbox("audit"))


@pytest.fixture(params=[*ACTIONS, "tool's error"])
def desk(request):
    return Desk(request.param)


@pytest.fixture
async def client(temporal, project, desk):
    async with serving(desk.app) as client:
        yield client


async def test_the_step_that_ended_the_run_is_taken_anew_and_no_other(client, desk):
    run = await desk.failed_and_mended(client, session="t1")

    assert (await retried(client, run, rerun_tool=True), desk.effects) == ({"log": ["closed"]}, (1, 1))


async def test_the_turn_that_answers_a_retried_runs_question_sees_what_the_retry_did(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.ending = "asks"
    assert "__interrupt__" in await retried(client, run, rerun_tool=True)

    state = await client.run("desk", Command(resume="yes"), session="t1")

    assert (state, desk.effects) == ({"log": ["yes"]}, (1, 1))


async def test_the_turn_after_a_retry_that_failed_further_on_repeats_nothing(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.ending = "raises"
    with pytest.raises(pinfold.RunFailed, match="a slip"):
        await retried(client, run, rerun_tool=True)
    desk.ending = "returns"

    state = await client.run("desk", None, session="t1")

    assert (state, desk.effects) == ({"log": ["closed"]}, (1, 1))


@pytest.mark.parametrize("desk", ["tool's error"], indirect=True)
async def test_a_node_that_got_past_another_error_in_the_retry_meets_that_one_again(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.error, desk.ending = LookupError("no such order"), "asks"
    assert "__interrupt__" in await retried(client, run, rerun_tool=True)
    desk.error = None

    state = await client.run("desk", Command(resume="yes"), session="t1")

    assert (state, desk.effects) == ({"log": ["yes"]}, (1, 0))


@pytest.mark.parametrize("desk", ["tool's error"], indirect=True)
async def test_a_second_retry_meets_the_error_that_the_first_got_past(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.error, desk.ending = LookupError("no such order"), "raises"
    with pytest.raises(pinfold.RunFailed, match="a slip"):
        await retried(client, run, rerun_tool=True)
    desk.error, desk.ending = None, "returns"

    assert (await retried(client, run, rerun_tool=True), desk.effects) == ({"log": ["closed"]}, (1, 0))


@pytest.mark.usefixtures("temporal", "project")
async def test_one_retry_takes_again_all_branches_that_one_outage_ended():
    down, both_failing = [True], threading.Barrier(2)

    def look_up(state):
        if down:
            both_failing.wait(30)
            raise ConnectionError("the database is down")
        return {"log": ["found"]}

    builder = StateGraph(Log)
    for name in ("left", "right"):
        builder.add_node(name, look_up).add_edge(START, name)

    async with serving(pinfold.App("desk", [builder.compile()], constitution=None)) as client:
        run = await ended(await client.start("desk", {"log": []}), "database is down")
        down.clear()

        assert await retried(client, run) == {"log": ["found", "found"]}


@pytest.mark.usefixtures("temporal", "project")
async def test_a_wait_in_vain_that_a_node_got_past_stands():
    down, paid = [True], []

    def by_card() -> None:
        paid.append("card")

    def by_voucher() -> None:
        paid.append("voucher")

    async def expert(question: str) -> str:
        if down:
            raise ValueError("a slip")
        return "here"

    async def pay(state):
        try:
            await pinfold.ask("expert", "Which card?")
            await pinfold.call(by_card)
        except pinfold.NoReply:
            await pinfold.call(by_voucher)
        return {"log": [(await pinfold.ask("expert", "Which address?")).payload]}

    app = pinfold.App("desk", [chain(Log, pay)], tools=[by_card, by_voucher], constitution=None)
    app.agent(expert, listens=True)
    async with serving(app) as client:
        run = await ended(await client.start("desk", {"log": []}), "could not answer")
        down.clear()
        for answering in (each for each in client.swarm.runs() if each.agent == "expert"):
            await retried(client, answering)

        assert (await retried(client, run), paid) == ({"log": ["here"]}, ["voucher"])


@pytest.mark.usefixtures("temporal", "project")
async def test_a_graph_that_was_terminated_goes_on_while_its_old_node_still_runs():
    entered, paid, go = [], [], threading.Event()

    def pay() -> None:
        paid.append(1)

    async def work(state):
        await pinfold.call(pay)
        entered.append(1)
        await until(go.is_set)
        return {"log": ["done"]}

    async with serving(pinfold.App("desk", [chain(Log, work)], tools=[pay], constitution=None)) as client:
        run = await client.start("desk", {"log": []})
        await until(lambda: entered)
        await lost(client, run)

        again = await client.retry(run.id)
        await until(lambda: len(entered) == 2)
        go.set()

        assert (await again.result(), paid) == ({"log": ["done"]}, [1])


@pytest.mark.parametrize("is_handled", [False, True])
async def test_an_action_that_is_confirmed_without_a_result_says_so_and_is_not_run_again(is_handled):
    paid = []

    def pay(state):
        paid.append(state)
        raise TimeoutError

    def carry_on(state, error: NodeError):
        if not (is_handled and isinstance(error.error, pinfold.ToolFailed)):
            raise error.error
        return {"log": ["paid"]}

    graph = StateGraph(Log).add_node(pay, error_handler=carry_on).add_edge(START, "pay").compile()
    app = pinfold.App("desk", [graph], constitution=None)
    app.action(graph, "pay")
    async with serving(app) as client:
        run = await ended(await client.start("desk", {"log": []}), "pinfold resolve")
        client.swarm.resolve(client.swarm.unknown_outcomes()[0].id, happened=True)
        again = await client.retry(run.id)

        if is_handled:
            assert await again.result() == {"log": ["paid"]}
        else:
            await ended(again, "the action pay took effect, and what it returned is not on record")
    assert len(paid) == 1
