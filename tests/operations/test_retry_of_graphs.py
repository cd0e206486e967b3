"""A graph keeps records of its own, in the run's journal and across a thread's turns. A retry must get past both."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import pinfold
from tests.cli.harness import PERMIT_ALL, write
from tests.graphs.support import Log, chain

ACTIONS = {"refused call": "tool:refund", "refused send": "SendEnvelope"}


class Desk:
    """One node, which takes a note, does what is to go wrong, and ends as it is told."""

    def __init__(self, mishap):
        self.mishap, self.ending, self.done = mishap, "returns", Counter()
        self.error = ConnectionError("the bank is down")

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
        action = ACTIONS.get(self.mishap)
        forbid = f'forbid (principal, action == Yutha::Action::"{action}", resource);' if action else ""
        self.swarm.activate(write("rules.cedar", forbid + PERMIT_ALL))
        run = await client.start("desk", {"log": []}, **options)
        with pytest.raises(pinfold.Denied if action else pinfold.RunFailed):
            await run.result()
        self.swarm.activate(write("rules.cedar", PERMIT_ALL))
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
    with pinfold.Swarm.create() as swarm:
        async with pinfold.up(desk.app, swarm=swarm) as client:
            yield client


async def retried(client, run):
    return await (await client.retry(run.id, rerun_tool=True)).result()


async def test_the_step_that_ended_the_run_is_taken_anew_and_no_other(client, desk):
    run = await desk.failed_and_mended(client, session="t1")

    assert (await retried(client, run), desk.effects) == ({"log": ["closed"]}, (1, 1))


async def test_the_turn_that_answers_a_retried_runs_question_sees_what_the_retry_did(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.ending = "asks"
    assert "__interrupt__" in await retried(client, run)

    state = await client.run("desk", Command(resume="yes"), session="t1")

    assert (state, desk.effects) == ({"log": ["yes"]}, (1, 1))


async def test_the_turn_after_a_retry_that_failed_further_on_repeats_nothing(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.ending = "raises"
    with pytest.raises(pinfold.RunFailed, match="a slip"):
        await retried(client, run)
    desk.ending = "returns"

    state = await client.run("desk", None, session="t1")

    assert (state, desk.effects) == ({"log": ["closed"]}, (1, 1))


@pytest.mark.parametrize("desk", ["tool's error"], indirect=True)
async def test_a_node_that_got_past_another_error_in_the_retry_meets_that_one_again(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.error, desk.ending = LookupError("no such order"), "asks"
    assert "__interrupt__" in await retried(client, run)
    desk.error = None

    state = await client.run("desk", Command(resume="yes"), session="t1")

    assert (state, desk.effects) == ({"log": ["yes"]}, (1, 0))


@pytest.mark.parametrize("desk", ["tool's error"], indirect=True)
async def test_a_second_retry_meets_the_error_that_the_first_got_past(client, desk):
    run = await desk.failed_and_mended(client, session="t1")
    desk.error, desk.ending = LookupError("no such order"), "raises"
    with pytest.raises(pinfold.RunFailed, match="a slip"):
        await retried(client, run)
    desk.error, desk.ending = None, "returns"

    assert (await retried(client, run), desk.effects) == ({"log": ["closed"]}, (1, 0))
