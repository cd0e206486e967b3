"""Nothing acts twice, and nothing gets the answer of another call."""

import asyncio
from concurrent.futures import BrokenExecutor
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.common import RetryPolicy

from tests.plugin import billing
from tests.plugin.billing import Call, effects, hooks
from tests.plugin.conftest import POLICY, until
from tests.plugin.test_gating import charging


def nths(results):
    return [each["nth"] for each in results]


def statuses(team):
    return [run.status for run in team.swarm.runs()]


async def test_equal_calls_each_act(team):
    same = charging(id="same")
    retry = RetryPolicy(timedelta(milliseconds=10))
    async with team.worker():
        assert nths(await team.run(same, same, id=team.queue)) == [1, 2]
        assert nths(await team.run(same, "continue", same, "continue", same, id=team.queue)) == [5]
        assert nths(await team.run(same, "child", same)) == [6, 7]
        assert nths(await team.run("continue", same, "fail", retry_policy=retry)) == [9]

    assert team.counts(run=team.queue)["tool.call"] == 3


async def test_a_reset_gets_the_recorded_results_also_in_children_and_continuations(team):
    async with team.worker():
        handle = await team.start(charging(), "continue", charging(), charging(local=True), "child", charging())
        first = await handle.result()
        await until(lambda: statuses(team) == ["completed"] * 2)
        again = await (await team.reset(handle)).result()

    assert nths(first) == nths(again) == [2, 3, 4]
    assert len(effects) == team.counts()["tool.call"] == 4


async def test_a_reset_tries_again_what_failed_or_was_denied(team):
    async def fail():
        raise KeyError

    hooks["A2"] = fail
    async with team.worker():
        handle = await team.start(charging(), charging("A2", attempts=1), charging("A3", 500))
        _, failed, denied = await handle.result()
        await until(lambda: statuses(team) == ["completed"])
        hooks.clear()
        team.govern(POLICY.replace("100.00", "500.00"))
        again = await (await team.reset(handle)).result()

    assert [failed["error"], denied["error"]] == ["KeyError", "ConstitutionDenied"]
    assert nths(again) == [1, 3, 4]


async def test_a_result_is_recorded_as_the_teams_own_converter_writes_it(team):
    async with team.worker():
        handle = await team.client.start_workflow(billing.Exchange.run, 21, id=team.queue, task_queue=team.queue)
        assert await handle.result() == 42
        assert await (await team.reset(handle)).result() == 42

    assert effects == [21]


@pytest.mark.parametrize(("happened", "acts"), [(True, 1), (False, 2)], ids=["happened", "did not"])
async def test_after_a_timeout_the_workflow_waits_for_the_operator(team, happened, acts):
    late = asyncio.Event()

    async def overrun():
        hooks.clear()
        while not late.is_set():
            try:
                await late.wait()
            except asyncio.CancelledError:
                continue

    hooks["A1"] = overrun
    async with team.worker():
        try:
            handle = await team.start(charging(heartbeat=1))
            (unknown,) = await until(team.swarm.unknown_outcomes)
        finally:
            late.set()
        await until(lambda: team.swarm.unknown_outcomes()[0].late_outcome)
        assert len(effects) == 1
        team.swarm.resolve(unknown.id, happened=happened, force=not happened)

        assert nths(await handle.result()) == [acts]
    assert len(effects) == acts


async def test_a_stopping_worker_leaves_only_an_idempotent_activity_free_to_run_again(team):
    hooks.update(A1=asyncio.Event().wait, A2=asyncio.Event().wait, A3=asyncio.Event().wait)
    async with team.worker(max_cached_workflows=0):
        ledger = await team.start(Call("Billing.Sync", ["A1"]))
        charges = await team.start(charging("A2", attempts=2), charging("A4", attempts=1))
        mail = await team.start(Call("notify", ["A3"]))
        await until(lambda: len(effects) == 3)
    hooks.clear()
    async with team.worker(max_cached_workflows=0):
        cut_off, blocked = await charges.result()
        await ledger.result()
        await until(lambda: len(team.swarm.unknown_outcomes()) == 2)
        for unknown in team.swarm.unknown_outcomes():
            team.swarm.resolve(unknown.id, happened=True)
        assert await mail.result() == [None]
        lost, _ = await (await team.reset(charges)).result()

    assert (cut_off["error"], cut_off["deny_reason"]) == ("OutcomeUnknown", "outcome_unknown")
    assert "pinfold resolve" in blocked["text"]
    assert (lost["error"], lost["final"], "charge took effect" in lost["text"]) == ("ToolFailed", True, True)
    keys = [each for each in effects if isinstance(each, str)]
    assert keys == [keys[0]] * 2
    assert [each.order for each in effects if isinstance(each, billing.Payment)] == ["A2", "A4"]


@pytest.mark.parametrize(
    "call", [("charge", [billing.Payment("A1", 1)]), ("refund", ["endless", 1])], ids=["async", "sync"]
)
async def test_a_cancellation_reaches_the_activity_and_leaves_its_outcome_unknown(team, call):
    async def beat():
        while True:
            activity.heartbeat()
            await asyncio.sleep(0.01)

    hooks["A1"] = beat
    async with team.worker():
        handle = await team.start(Call(*call, heartbeat=30, cancellable=True), user="ann")
        await until(lambda: effects)
        await handle.signal("go")

        assert await handle.result() == ["cancelled"]
        assert [each.tool for each in await until(team.swarm.unknown_outcomes)] == [call[0]]


async def test_a_broken_pool_stops_the_worker_and_is_not_taken_for_a_safe_error(team):
    async def lose_the_pool():
        raise BrokenExecutor

    async def serve():
        async with team.worker(max_cached_workflows=0):
            await asyncio.Event().wait()

    hooks["A1"] = lose_the_pool
    handle = await team.start(charging(attempts=2, seconds=5))
    with pytest.raises(RuntimeError, match="Activity worker failed"):
        await asyncio.create_task(serve())
    async with team.worker():
        (cut_off,) = await handle.result()

    assert (cut_off["error"], len(effects)) == ("OutcomeUnknown", 1)


async def test_a_run_ends_with_its_workflow(team):
    async with team.worker():
        handles = [await team.start(charging(), "continue", *rest) for rest in (["wait"], ["wait"], ["wait"], ["fail"])]
        await until(lambda: team.counts().get("tool.result") == 4)
        await handles[1].cancel()
        await handles[2].terminate()
        await until(lambda: statuses(team).count("running") == 1)

        by_workflow = {run.workflow_id: run.status for run in team.swarm.runs()}
    assert [by_workflow[each.id] for each in handles] == ["running", "cancelled", "lost", "failed"]
