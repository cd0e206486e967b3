"""The resuming rule, for plain agents: no new effect until the run has come again to every effect on its record."""

import asyncio
import gc
import secrets
import time
import uuid
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import count
from unittest.mock import patch

import pytest
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

import pinfold
from pinfold.app.stepping import stepping
from pinfold.app.threads import blocking
from pinfold.store import tables
from pinfold.swarm import divergence
from pinfold.swarm.own_timers import OwnTimers
from pinfold.swarm.swarm import core_of
from pinfold.testing import TestSwarm
from tests.resuming.support import restart, step
from tests.runs.support import PERMIT, history, kinds, until


class Office:
    def __init__(self, swarm):
        self.swarm, self.paid, self.tries = swarm, [], count()

        async def pay(what: str, seconds: float = 0) -> str:
            self.paid.append(what)
            await asyncio.sleep(seconds)
            return what

        async def wire(what: str) -> None:
            self.paid.append(f"wire {what}")

        def look(what: str) -> str:
            return what

        self.pay, self.wire, self.look = pay, wire, look

    def app(self, body):
        app = pinfold.App("office", tools=[self.pay, self.wire])
        app.tool(self.look, read_only=True)
        app.agent(body, name="clerk")
        return app

    async def resumed(self, body, then=None):
        """The result of a run that goes on, after its first wait, on a new worker and with the code `then`."""
        await self.swarm.deploy(self.app(body), restartable=True)
        handle = await self.swarm.start("clerk")
        await restart(self.swarm, self.app(then or body))
        return await self.swarm.result(handle)


@pytest.fixture
def office(governed):
    return Office(governed)


@pytest.mark.parametrize("place", ["body", "step"])
async def test_a_changed_argument_stops_the_run_and_is_named(office, place):
    async def work():
        await pinfold.call(office.pay, what=f"try {next(office.tries)}")
        await pinfold.sleep("1h")

    async def clerk():
        await (work() if place == "body" else step("node", work))

    with pytest.raises(pinfold.RunDiverged, match='clerk calls pay\' has changed: what was "try 0", and is "try 1"'):
        await office.resumed(clerk)
    assert office.paid == ["try 0"]


async def test_another_branch_stops_the_run(office):
    async def clerk():
        await pinfold.call(office.wire if next(office.tries) else office.pay, what="a")
        await pinfold.sleep("1h")

    with pytest.raises(pinfold.RunDiverged, match=r"came to 'clerk calls wire' .* its record has 'clerk calls pay'"):
        await office.resumed(clerk)
    assert office.paid == ["a"]


async def test_code_that_ends_short_of_its_record_has_diverged(office):
    async def clerk():
        if next(office.tries) == 0:
            await pinfold.send("clerk", {"n": 1})
            await pinfold.sleep("1h")

    with pytest.raises(pinfold.RunDiverged, match="ended before it came again to 'clerk sends to clerk' with"):
        await office.resumed(clerk)


async def test_steps_that_are_no_effects_come_and_go(office):
    async def old():
        await pinfold.call(office.look, what="old")
        await pinfold.once(time.time)
        with pytest.raises(pinfold.Denied):
            await pinfold.send("clerk", "psst", tags=["secret"])
        await pinfold.call(office.pay, what="first")
        await pinfold.sleep("1h")

    async def new():
        await pinfold.call(office.look, what="new")
        await pinfold.call(office.pay, what="first")
        await pinfold.sleep("1h")
        return await pinfold.call(office.pay, what="second")

    assert await office.resumed(old, new) == "second"
    assert office.paid == ["first", "second"]


async def test_once_gives_its_first_value_or_error_with_its_type(office):
    seen = []

    async def lookup(key):
        raise KeyError(f"{key} {next(office.tries)}")

    async def clerk():
        values = [await pinfold.once(uuid.uuid4), await pinfold.once(datetime.now, UTC)]
        with pytest.raises(KeyError) as caught:
            await pinfold.once(lookup, key="k")
        seen.append([*values, str(caught.value)])
        await pinfold.call(office.pay, what=str(values))
        await pinfold.sleep("1h")

    await office.resumed(clerk)

    assert seen[0] == seen[1]
    assert [type(each) for each in seen[1]] == [uuid.UUID, datetime, str]
    assert len(office.paid) == 1


async def test_steps_come_back_in_their_first_order_however_uneven_the_code_is(office):
    orders = []

    async def clerk():
        is_first = next(office.tries) == 0

        async def branch(number):
            await asyncio.sleep(0.03 * (2 - number if is_first else number))
            return await pinfold.call(office.pay, what=str(number))

        order = [await each for each in asyncio.as_completed(map(branch, range(3)))]
        orders.append(order)
        await pinfold.call(office.wire, what="".join(order))
        await pinfold.sleep("1h")

    await office.resumed(clerk)

    assert orders[0] == orders[1]
    assert len(office.paid) == 4


async def test_each_parallel_branch_gets_its_own_once_again(office):
    async def clerk():
        is_first = next(office.tries) == 0

        async def branch(number):
            await asyncio.sleep(0.03 * (2 - number if is_first else number))
            await pinfold.call(office.pay, what=f"{number} {await pinfold.once(uuid.uuid4)}")

        await asyncio.gather(*map(branch, range(3)))
        await pinfold.sleep("1h")

    await office.resumed(clerk)

    assert len(office.paid) == len({each[2:] for each in office.paid}) == 3


async def test_a_deploy_that_removes_a_sleep_shortens_no_other(office):
    async def old():
        await pinfold.sleep("1s")
        await new()

    async def new():
        await pinfold.sleep("30d")
        await pinfold.sleep("10d")

    await office.swarm.deploy(office.app(old), restartable=True)
    handle, began = await office.swarm.start("clerk"), office.swarm.now
    await office.swarm.advance("1h")
    await restart(office.swarm, office.app(new))
    await office.swarm.result(handle)

    assert (office.swarm.now - began).days == 40


async def test_an_error_class_of_the_bodys_own_is_caught_again(office):
    async def clerk():
        class NotFound(Exception):
            pass

        def lookup():
            raise NotFound

        with suppress(NotFound):
            await pinfold.once(lookup)
        await pinfold.sleep("1h")
        return "done"

    assert await office.resumed(clerk) == "done"


async def test_a_branch_beside_a_wait_goes_on_though_temporal_misses_its_first_call(office, monkeypatch):
    ready, signal, outages = asyncio.Event(), WorkflowHandle.signal, [RPCError("down", RPCStatusCode.UNAVAILABLE, b"")]

    async def once_down(*args):
        if outages:
            raise outages.pop()
        await signal(*args)

    async def clerk():
        waiting = asyncio.create_task(stepping().ask_person("Anyone?"))
        await ready.wait()
        await pinfold.call(office.pay, what="beside")
        waiting.cancel()

    await office.swarm.deploy(office.app(clerk))
    handle = await office.swarm.start("clerk")
    await office.swarm.settle()
    monkeypatch.setattr(WorkflowHandle, "signal", once_down)
    ready.set()
    await handle.result()

    assert (office.paid, outages) == (["beside"], [])


async def test_a_semaphore_resumes(office):
    async def clerk():
        slots = asyncio.Semaphore(3)

        async def branch(number):
            async with slots:
                await pinfold.call(office.pay, what=str(number))
                if number >= 9:
                    await pinfold.sleep("1h")

        await asyncio.gather(*map(branch, range(20)))

    await office.resumed(clerk)

    assert Counter(office.paid) == {str(number): 1 for number in range(20)}


async def test_an_abandoned_call_is_abandoned_again_and_blocks_a_second(office):
    async def clerk():
        first = asyncio.create_task(pinfold.call(office.pay, what="slow", seconds=0.5))
        await until(lambda: office.paid)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first, 0.05)
        await pinfold.call(office.wire, what="fallback")
        await pinfold.once(until, lambda: kinds(office.swarm).count("tool.result") == 2)
        await pinfold.sleep("1h")
        await pinfold.call(office.pay, what="slow", seconds=0.5)

    with pytest.raises(pinfold.Denied, match="outcome_unknown"):
        await office.resumed(clerk)
    assert office.paid == ["slow", "wire fallback"]
    assert len(office.swarm.unknown_outcomes()) == 1


async def test_a_tool_that_abandons_a_call_cannot_make_it_again(office):
    async def careless() -> None:
        first = asyncio.create_task(pinfold.call(office.pay, what="slow", seconds=0.2))
        await until(lambda: office.paid)
        first.cancel()
        await until(lambda: "tool.result" in kinds(office.swarm))
        await pinfold.call(office.pay, what="slow")

    async def clerk():
        await pinfold.call(careless)

    (app := office.app(clerk)).tool(careless)
    await office.swarm.deploy(app)

    with pytest.raises(pinfold.Denied, match="outcome_unknown"):
        await office.swarm.run("clerk")
    assert office.paid == ["slow"]


async def test_the_bodys_own_timer_fires_beside_a_wait_also_on_a_new_worker(office):
    async def clerk():
        try:
            await asyncio.wait_for(pinfold.ask("nobody", "?", timeout="1000d"), 1.5)
        except TimeoutError:
            return "gave up"

    office.swarm.add_agent("nobody")

    assert await office.resumed(clerk) == "gave up"


async def test_a_replay_does_not_sit_through_the_bodys_own_timers_again(office):
    passes = []

    async def clerk():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stepping().ask_person("Anyone?"), 0.5)
        await asyncio.sleep(0.5)
        await pinfold.call(office.pay, what="late")
        passes.append(True)
        await pinfold.sleep("1h")

    await office.swarm.deploy(app := office.app(clerk), restartable=True)
    handle = await office.swarm.start("clerk")
    await until(lambda: passes)
    await office.swarm.settle()
    # From here on, none of its timers fires by itself.
    own = OwnTimers._add
    with patch.object(OwnTimers, "_add", lambda self, native, *given: own(self, partial(never, native), *given)):
        await restart(office.swarm, app)
        await office.swarm.result(handle)

    assert (len(passes), office.paid) == (2, ["late"])


def never(native, when, *args, **options):
    return native(when + 1e6, *args, **options)


async def test_a_body_that_blocks_for_longer_than_a_heartbeat_keeps_its_worker(tmp_path):
    async def clerk():
        time.sleep(3)
        return "done"

    async with TestSwarm.running(tmp_path, heartbeat_timeout="2s") as swarm:
        await swarm.deploy(pinfold.App("office", [clerk]))
        handle = await swarm.start(clerk)

        assert await swarm.result(handle) == "done"
        assert not any(
            each.HasField("activity_task_timed_out_event_attributes") for each in await history(swarm, handle.id)
        )


async def test_blocking_code_can_wait_for_an_approval(office):
    async def clerk():
        return blocking(pinfold.call(office.pay, what="a"))

    office.swarm.govern(f'@id("ask") @approval("approver") forbid (principal, action, resource);{PERMIT}')
    office.swarm.add_person("lead", ["approver"])
    await office.swarm.deploy(office.app(clerk))
    handle = await office.swarm.start("clerk")
    await office.swarm.settle()
    office.swarm.person("lead").approve(*office.swarm.approvals())

    assert (await office.swarm.result(handle), office.paid) == ("a", ["a"])


async def test_a_cancelled_run_cleans_up_also_on_a_new_worker(office):
    async def clerk():
        await pinfold.call(office.pay, what="hold")
        try:
            await pinfold.sleep("30d")
        finally:
            await pinfold.call(office.pay, what="release")

    await office.swarm.deploy(app := office.app(clerk), restartable=True)
    handle = await office.swarm.start("clerk")
    await restart(office.swarm, app)
    await handle.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await handle.result()
    assert office.paid == ["hold", "release"]


async def test_a_run_whose_code_no_longer_gets_there_can_be_cancelled(office):
    async def clerk():
        assert next(office.tries) == 0
        await pinfold.call(office.pay, what="hold")
        await pinfold.sleep("30d")

    await office.swarm.deploy(app := office.app(clerk), restartable=True)
    handle = await office.swarm.start("clerk")
    await restart(office.swarm, app)
    await handle.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await handle.result()


async def test_an_agent_that_starts_over_drops_its_past_and_keeps_its_context(office):
    begun = []

    async def clerk(day: int = 0):
        begun.append(day)
        pinfold.current().context["days"] += 1
        await pinfold.call(office.pay, what="rent")
        await pinfold.sleep("1d")
        if day < 5:
            await pinfold.start_over(day + 1)
        return day

    def rows():
        return len(core_of(office.swarm).database.read(lambda tx: tables.steps.all(tx, run=handle.run_id)))

    await office.swarm.deploy(app := office.app(clerk), restartable=True)
    handle = await office.swarm.start("clerk", 0, context={"days": 0})
    await office.swarm.settle()
    at_first = rows()
    await office.swarm.advance("84h")
    assert rows() <= at_first + 1
    await restart(office.swarm, app)

    assert (await office.swarm.result(handle), await handle.context()) == (5, {"days": 6})
    assert (begun, office.paid) == ([0, 1, 2, 3, 3, 4, 5], ["rent"] * 6)


async def test_work_that_the_body_gave_up_on_is_not_taken_up_after_a_restart(office):
    passes = []

    async def clerk():
        passes.append(True)
        await pinfold.call(office.pay, what="first")
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await asyncio.sleep(60 if len(passes) == 1 else 0.3)
                await pinfold.call(office.pay, what="too late")
        await pinfold.sleep("1h")

    await office.resumed(clerk)
    assert (len(passes), office.paid) == (2, ["first"])


async def test_a_new_step_does_not_wait_for_as_long_as_a_recorded_one_took(office):
    async def clerk():
        await pinfold.once(asyncio.sleep, 0.5)
        await pinfold.call(office.pay, what="slow")
        await pinfold.sleep("1h")

    async def looks_first():
        await pinfold.call(office.look, what="new")
        await clerk()

    # As if that step had taken days.
    with patch("pinfold.swarm.resuming._SLOWDOWN", 200), patch("pinfold.swarm.resuming._LONGEST_SETTLING_SECONDS", 0):
        await asyncio.wait_for(office.resumed(clerk, looks_first), 30)
    assert office.paid == ["slow"]


@pytest.mark.parametrize("kind", ["once", "call"])
async def test_parallel_tasks_that_take_the_same_step_each_get_their_own_again(office, kind):
    def draw(size: int) -> str:
        return secrets.token_hex(size)

    async def clerk():
        is_first = next(office.tries) == 0

        async def branch(number):
            await asyncio.sleep(0.03 * (2 - number if is_first else number))
            drawn = await (pinfold.once(draw, 8) if kind == "once" else pinfold.call(draw, size=8))
            await pinfold.call(office.pay, what=f"{number} {drawn}")

        await asyncio.gather(*map(branch, range(3)))
        await pinfold.sleep("1h")

    office.look = draw
    await office.resumed(clerk)

    assert len(office.paid) == len({each[2:] for each in office.paid}) == 3


@pytest.mark.parametrize("first_delay", [0, 60], ids=["had begun", "had not begun"])
async def test_parallel_tasks_do_not_swap_their_sleeps(office, first_delay):
    async def clerk():
        is_first = next(office.tries) == 0

        async def pay_after(span, delay):
            await asyncio.sleep(delay)
            await pinfold.sleep(span)
            await pinfold.call(office.pay, what=span)

        await asyncio.gather(pay_after("1h", 0 if is_first else 0.05), pay_after("30d", first_delay if is_first else 0))

    await office.swarm.deploy(app := office.app(clerk), restartable=True)
    await office.swarm.start("clerk")
    await restart(office.swarm, app)
    await office.swarm.advance("1d")

    assert office.paid == ["1h"]


async def test_a_difference_is_named_though_the_store_is_down_when_it_is_found(office):
    async def clerk():
        await pinfold.call(office.pay, what=f"try {next(office.tries)}")
        await pinfold.sleep("1h")

    outage, read = [pinfold.Unavailable("the store is down")], divergence._given

    def given(*arguments):
        if outage:
            raise outage.pop()
        return read(*arguments)

    with patch.object(divergence, "_given", given), pytest.raises(pinfold.RunDiverged, match='what was "try 0", and'):
        await office.resumed(clerk)
    assert not outage


async def test_a_task_that_is_unwound_with_its_run_logs_no_error(office, caplog):
    ended = []

    async def in_the_background():
        try:
            await pinfold.sleep("1d")
        finally:
            await pinfold.call(office.pay, what="clean up")

    async def clerk():
        asyncio.create_task(in_the_background()).add_done_callback(lambda _: ended.append(True))
        await pinfold.sleep("1h")

    await office.resumed(clerk)
    await until(lambda: len(ended) == 2)
    gc.collect()

    assert [each.getMessage() for each in caplog.records if each.name == "asyncio"] == []


async def test_parallel_threads_each_get_their_own_once_again(office):
    def work(number, seconds):
        time.sleep(seconds)
        asyncio.run(pinfold.call(office.pay, what=f"{number} {asyncio.run(pinfold.once(uuid.uuid4))}"))

    async def clerk():
        delays = [0, 0.2] if next(office.tries) == 0 else [0.2, 0]
        await asyncio.gather(*(asyncio.to_thread(work, *each) for each in enumerate(delays)))
        await pinfold.sleep("1h")

    await office.resumed(clerk)

    assert len(office.paid) == len({each[2:] for each in office.paid}) == 2


async def test_an_agent_can_start_over_inside_a_task_group(office):
    async def clerk(day: int):
        async with asyncio.TaskGroup() as group:
            await group.create_task(pinfold.call(office.pay, what=f"day {day}"))
            if day == 1:
                await pinfold.start_over(2)

    await office.swarm.deploy(office.app(clerk))
    await office.swarm.run("clerk", 1)

    assert office.paid == ["day 1", "day 2"]
