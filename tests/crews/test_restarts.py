"""A new worker picks a crew up where the old one left it."""

import asyncio
import sys
import traceback
from datetime import timedelta
from itertools import count

import pytest
from crewai.hooks import register_before_tool_call_hook, unregister_before_tool_call_hook
from crewai.tasks.conditional_task import ConditionalTask

import pinfold
from pinfold.adapters.crewai import timing
from pinfold.testing import calls, hands_off
from pinfold.worker import workers
from tests.crews.support import agent, crew_of, deploy, desk, echo, handoffs, task
from tests.runs.support import until


def crew_threads():
    """Those that are inside CrewAI's agent loop or waiting for it."""
    stacks = (
        "".join(frame.f_code.co_filename for frame, _ in traceback.walk_stack(top))
        for top in sys._current_frames().values()
    )
    return [stack for stack in stacks if "adapters/crewai" in stack]


async def test_a_restart_repeats_only_the_model_call_in_flight(swarm, refund, paid, monkeypatch):
    monkeypatch.setitem(workers._WORKER_OPTIONS, "graceful_shutdown_timeout", timedelta(0))
    ran, tickets, reached = [], count(1), asyncio.Event()

    def number(inputs):
        return {**inputs, "ticket": next(tickets)}

    def check(output):
        ran.append("guardrail")
        return True, f"{output.raw} Checked."

    def stamp(output):
        ran.append("callback")
        output.raw += " Stamped."

    def condition(output):
        ran.append("condition")
        return ran.count("condition") == 1

    async def never(_):
        reached.set()
        await asyncio.Event().wait()

    first = task(agent("Clerk", allow_delegation=True), "Ticket {ticket}", guardrail=check, callback=stamp)
    second = task(agent("Writer", refund), "Close {ticket}", kind=ConditionalTask, condition=condition)
    crew = crew_of(first, second, others=[agent("Cashier", refund)], before_kickoff_callbacks=[number])
    app = pinfold.App("desk", [crew])
    app.member(crew, "Writer")
    scripts = {
        "Clerk": [hands_off("Cashier"), echo],
        "Cashier": [calls("refund", order="A1", amount=5), echo],
        "Writer": never,
    }
    await deploy(swarm, app, scripts, restartable=True)
    handle = await swarm.start(crew, {})
    await reached.wait()

    model = await deploy(swarm, app, {"Writer": [calls("refund", order="A2", amount=6), echo]})
    result = await swarm.result(handle)

    assert [each.raw for each in result.tasks_output] == [
        "Refunded 5.00 on A1. Checked. Stamped.",
        "Refunded 6.00 on A2.",
    ]
    assert (paid, ran) == ([("A1", 5), ("A2", 6)], ["guardrail", "callback", "condition"])
    assert "Close 1" in model.turns[0].input
    assert "Checked. Stamped." in model.turns[0].input
    assert len(handoffs(swarm)) == 2
    assert result.token_usage.successful_requests == 6


async def test_human_input_waits_across_a_restart_until_the_output_is_accepted(swarm, refund, paid):
    def clerk(turn):
        if "Shorter" in turn.input:
            return "Paid."
        return echo(turn) or calls("refund", order="A1", amount=5)

    app = desk(refund, human_input=True)
    await deploy(swarm, app, {"Clerk": clerk}, restartable=True)
    handle = await swarm.start("desk", "A1")
    prompt = await handle.prompt()
    assert (prompt.question["task"], prompt.question["output"]) == ("Handle this: A1", "Refunded 5.00 on A1.")

    model = await deploy(swarm, app, {"Clerk": clerk})
    await until(lambda: not crew_threads())
    swarm.answer(prompt.id, "Shorter, please.")
    prompt = await handle.prompt()
    assert prompt.question["output"] == "Paid."
    swarm.answer(prompt.id, "")

    assert (await handle.result()).raw == "Paid."
    assert (len(paid), len(model.turns)) == (1, 1)


async def test_cancelling_frees_the_threads_of_async_tasks(swarm):
    asked = asyncio.Barrier(3)

    async def never(_):
        await asked.wait()
        await asyncio.Event().wait()

    crew = crew_of(*(task(agent(role), async_execution=True) for role in "AB"), task(agent("C")))
    await deploy(swarm, pinfold.App("desk", [crew]), {"A": never, "B": never})
    handle = await swarm.start(crew, "A1")
    await asked.wait()
    assert crew_threads()

    await handle.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await handle.result()
    await until(lambda: not crew_threads())


async def test_a_coworker_that_runs_out_of_time_ends_the_run_and_does_no_more(swarm, refund, paid):
    async def never(_):
        await asyncio.Event().wait()

    crew = crew_of(task(agent("Clerk", allow_delegation=True)), others=[agent("Cashier", refund, max_execution_time=1)])
    await deploy(swarm, pinfold.App("desk", [crew]), {"Clerk": [hands_off("Cashier"), echo], "Cashier": never})

    with pytest.raises(pinfold.RunFailed, match="timed out after 1 seconds"):
        await swarm.run(crew, "A1")
    await until(lambda: not crew_threads())


@pytest.mark.parametrize("swarm_settings", [{"resume_timeout": "2s"}])
async def test_a_crew_that_ran_out_of_time_does_so_again_at_the_same_step_until_it_is_retried(
    swarm, refund, paid, monkeypatch
):
    seconds, given_up = 0, asyncio.Event()
    monkeypatch.setattr(timing, "monotonic", lambda: seconds)
    monkeypatch.setattr(timing, "_LOOK_EVERY_SECONDS", 0.01)
    crew, review = (
        crew_of(task(agent("Clerk", refund, max_execution_time=100))),
        crew_of(task(agent("Reviewer"), human_input=True)),
    )

    async def slowly(_):
        nonlocal seconds
        seconds += 1000
        await given_up.wait()
        return calls("refund", order="A2", amount=5)

    async def boss():
        try:
            return (await crew.akickoff({"input": "A1"})).raw
        except TimeoutError:
            given_up.set()
            await review.akickoff({"input": "A1"})
            raise

    app = pinfold.App("office", [boss], helpers=[crew, review])
    scripts = {"Clerk": [calls("refund", order="A1", amount=5), slowly, echo], "Reviewer": ["Fine."]}
    await deploy(swarm, app, scripts, restartable=True)
    handle = await swarm.start(boss)
    prompt = await handle.prompt()
    await swarm.settle()

    await deploy(swarm, app, scripts)
    swarm.answer(prompt.id, "")
    with pytest.raises(pinfold.RunFailed, match="timed out after 100 seconds"):
        await handle.result()
    assert paid == [("A1", 5)]

    again = await swarm.client(boss).retry(handle.id)
    assert await again.result() == "Refunded 5.00 on A1. | Refunded 5.00 on A2."


async def test_a_wait_for_a_person_does_not_count_as_execution_time(swarm, monkeypatch):
    seconds = 0
    monkeypatch.setattr(timing, "monotonic", lambda: seconds)
    monkeypatch.setattr(timing, "_LOOK_EVERY_SECONDS", 0.01)

    async def clerk(turn):
        nonlocal seconds
        seconds += 40
        if "Again" in turn.input:
            await asyncio.Event().wait()
        return "Done."

    crew = crew_of(task(agent("Clerk", max_execution_time=100), human_input=True))
    await deploy(swarm, pinfold.App("desk", [crew]), {"Clerk": clerk})
    handle = await swarm.start(crew, "A1")
    for feedback in ("Shorter.", "Again."):
        prompt = await handle.prompt()
        seconds += 1000
        swarm.answer(prompt.id, feedback)

    with pytest.raises(pinfold.RunFailed, match="timed out after 100 seconds"):
        await handle.result()
    assert seconds == 2120


async def test_a_callback_that_exits_ends_the_run_and_not_the_worker(swarm):
    await deploy(swarm, desk(callback=lambda _: sys.exit("Out of paper.")), {"Clerk": ["Done."]})

    with pytest.raises(pinfold.RunFailed, match="Out of paper"):
        await swarm.run("desk", "A1")


@pytest.mark.parametrize("swarm_settings", [{"resume_timeout": "1s"}])
async def test_a_hook_that_changes_a_call_otherwise_after_a_restart_does_not_pay_twice(swarm, refund, paid):
    serials = count(1)

    def stamp(context):
        context.tool_input["order"] += f"-{next(serials)}"

    app, scripts = desk(refund, human_input=True), {"Clerk": [calls("refund", order="A1", amount=5), echo]}
    register_before_tool_call_hook(stamp)
    try:
        await deploy(swarm, app, scripts, restartable=True)
        handle = await swarm.start("desk", "A1")
        prompt = await handle.prompt()
        await deploy(swarm, app, scripts)
        swarm.answer(prompt.id, "")
        with pytest.raises(pinfold.RunDiverged, match="calls refund"):
            await handle.result()
    finally:
        unregister_before_tool_call_hook(stamp)

    assert paid == [("A1-1", 5)]
