"""Runs with many steps, in turn or at once, and agents with many runs. The benchmarks do the same at full size."""

import asyncio
import threading
from collections import Counter
from contextlib import AsyncExitStack

import pytest

import pinfold
from pinfold.app.stepping import stepping
from pinfold.client.client import Client
from pinfold.client.connection import connect_to
from pinfold.store import pressure
from pinfold.swarm.swarm import core_of
from pinfold.worker.server import embedded_server
from pinfold.worker.workers import app_worker
from pinfold.workflows import agent_run
from tests.resuming.support import restart
from tests.runs.support import PERMIT, until


@pytest.fixture
def continuing_often(monkeypatch):
    monkeypatch.setattr(agent_run, "MOST_EVENTS", 10)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    async def pay(amount: int) -> int:
        paid.append(amount)
        return amount

    return pay


async def histories(temporal, workflow_id):
    """Of each execution of the workflow, the first one first."""
    found, execution = [], None
    while execution != "":
        found.insert(0, (await temporal.get_workflow_handle(workflow_id, run_id=execution).fetch_history()).events)
        execution = found[0][0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


def calls_shown(chain):
    markers = (event.marker_recorded_event_attributes for events in chain for event in events)
    return sum(b"calls pay" in marker.SerializeToString() for marker in markers)


async def test_a_run_continues_as_new_across_waits_and_a_restart(governed, continuing_often, pay, paid):
    async def clerk():
        for amount in range(6):
            await pinfold.call(pay, amount=amount)
            await pinfold.sleep("1h")
        return await stepping().ask_person("done?")

    app, began = pinfold.App("office", [clerk], tools=[pay]), governed.now
    await governed.deploy(app, restartable=True)
    handle = await governed.start(clerk)
    await governed.advance("150m")
    assert paid == [0, 1, 2]
    await restart(governed, app)
    await governed.advance("4h")
    governed.answer((await handle.prompt()).id, "yes")

    assert (await governed.result(handle), paid) == ("yes", [0, 1, 2, 3, 4, 5])
    chain = await histories(governed.temporal, handle.id)
    assert len(chain) > 6
    assert calls_shown(chain) == 6
    assert (governed.now - began).total_seconds() < 7 * 3600
    assert [run.id for run in governed.runs()] == [handle.run_id]


@pytest.mark.parametrize("is_waiting", [True, False])
async def test_a_run_that_has_continued_as_new_can_be_cancelled(governed, continuing_often, pay, paid, is_waiting):
    async def clerk():
        try:
            await pinfold.sleep("1h")
            await pinfold.call(pay, amount=1)
            await (pinfold.sleep("30d") if is_waiting else asyncio.Event().wait())
        finally:
            await pinfold.call(pay, amount=-1)

    await governed.deploy(pinfold.App("office", [clerk], tools=[pay]))
    handle = await governed.start(clerk)
    await governed.settle()
    skipping = asyncio.create_task(governed.result(handle))
    await until(lambda: paid)
    skipping.cancel()
    await handle.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await handle.result()
    assert paid == [1, -1]
    assert len(await histories(governed.temporal, handle.id)) > 1


async def test_a_wide_run_shows_each_call_once_and_keeps_its_context_out_of_the_history(
    governed, continuing_often, pay, paid
):
    async def clerk():
        return sum(await asyncio.gather(*(pinfold.call(pay, amount=amount) for amount in range(250))))

    await governed.deploy(pinfold.App("office", [clerk], tools=[pay]))
    handle = await governed.start(clerk, context={"notes": "n" * 30_000})

    assert (await handle.result(), sorted(paid)) == (sum(range(250)), list(range(250)))
    chain = await histories(governed.temporal, handle.id)
    assert calls_shown(chain) == 250
    assert sum(event.ByteSize() for events in chain for event in events) < 250 * 3_000


async def test_a_replay_leaves_the_workers_loop_to_others_between_steps(governed):
    turns = []

    async def clerk():
        turns.clear()
        for number in range(5):
            asyncio.get_running_loop().call_soon(turns.append, "other")
            turns.append(await pinfold.once(int, number))
        await pinfold.sleep("1h")

    await governed.deploy(app := pinfold.App("office", [clerk]), restartable=True)
    handle = await governed.start(clerk)
    await restart(governed, app)
    await governed.result(handle)

    assert turns == [each for number in range(5) for each in ("other", number)]


@pytest.mark.parametrize("kind", ["async", "sync", "on a thread"])
async def test_slow_calls_of_one_agent_hold_up_no_other(governed, pay, kind):
    # More than Temporal's default of 100 activity slots, where each call has a run of its own.
    runs, calls_each = (105, 1) if kind == "async" else (2, 55)
    started, healed = [], threading.Event()

    def blocking(query: int) -> None:
        started.append(query)
        healed.wait()

    async def on_a_thread(query: int) -> None:
        await asyncio.to_thread(blocking, query)

    async def waiting(query: int) -> None:
        started.append(query)
        await healed_on_loop.wait()

    async def researcher():
        await asyncio.gather(*(pinfold.call(search, query=query) for query in range(calls_each)))

    async def payer():
        return await pinfold.call(pay, amount=5)

    search, healed_on_loop = {"async": waiting, "sync": blocking, "on a thread": on_a_thread}[kind], asyncio.Event()
    await governed.deploy(pinfold.App("office", [researcher, payer], tools=[search, pay]))
    try:
        slow = [await governed.start(researcher) for _ in range(runs)]
        await until(lambda: len(started) == runs * calls_each)
        assert await (await governed.start(payer)).result() == 5
    finally:
        healed.set()
        healed_on_loop.set()
    await asyncio.gather(*(each.result() for each in slow))


async def test_a_run_stays_on_the_worker_that_has_it_live(tmp_path, continuing_often, pay):
    starts = Counter()

    async def clerk(number):
        starts[number] += 1
        for amount in range(3):
            await pinfold.call(pay, amount=amount)
            await pinfold.sleep("1s")

    app = pinfold.App("office", [clerk], tools=[pay])
    async with AsyncExitStack() as stack:
        swarm = stack.enter_context(pinfold.Swarm.create(tmp_path / "swarm"))
        (rules := tmp_path / "rules.cedar").write_text(PERMIT)
        swarm.apply(app)
        swarm.activate(rules)
        server = await stack.enter_async_context(embedded_server(tmp_path / "temporal", ui=False))
        for _ in range(3):
            temporal = await connect_to(core := core_of(swarm), {"target_host": server.address})
            await stack.enter_async_context(app_worker(core, temporal, app.catalog()))
        client = Client(swarm, temporal, app.catalog())
        handles = [await client.start(clerk, number) for number in range(6)]
        await asyncio.gather(*(each.result() for each in handles))
        chains = [await histories(temporal, each.id) for each in handles]

    assert starts == dict.fromkeys(range(6), 1)
    for chain in chains:
        scheduled = (event.activity_task_scheduled_event_attributes for events in chain for event in events)
        assert len(chain) > 1
        assert len({each.task_queue.name for each in scheduled} - {""}) == 1


class TestAFloodOfMail:
    @pytest.fixture
    def swarm_settings(self, database_url):
        return {"max_backlog": 3, "database_url": database_url}

    async def test_starts_no_more_runs_than_the_backlog_and_holds_up_no_other_agent(self, governed, pay, paid):
        working, most, healed = set(), 0, asyncio.Event()

        async def slow(number):
            nonlocal most
            working.add(number)
            most = max(most, len(working))
            await healed.wait()
            working.remove(number)

        async def quick(amount):
            await pinfold.call(pay, amount=amount)

        app, sender = pinfold.App("office", tools=[pay]), governed.add_agent("sender")
        app.agent(slow, listens=True)
        app.agent(quick, listens=True)
        await governed.deploy(app)
        for number in range(7):
            await sender.send("slow", number)
        # These need three looks at the backlog, by which time all of the other agent's mail has been looked at again.
        for amount in range(7):
            await sender.send("quick", amount)
        await until(lambda: len(paid) == 7)
        assert len(working) == 3

        healed.set()
        await governed.settle()
        assert (len(governed.runs(status="completed")), most) == (14, 3)

    async def test_is_not_held_up_by_runs_that_only_wait(self, governed):
        woken = asyncio.Event()

        async def patient(_):
            await pinfold.sleep("1d")
            await woken.wait()

        def at_work():
            return core_of(governed).database.read(lambda tx: pressure.mail_runs_at_work.one(tx, agent="patient"))

        app, sender = pinfold.App("office"), governed.add_agent("sender")
        app.agent(patient, listens=True)
        await governed.deploy(app, restartable=True)
        for number in range(5):
            await sender.send("patient", number)
        await restart(governed, app)
        assert (len(governed.runs(status="running")), at_work()) == (5, 0)

        advancing = asyncio.create_task(governed.advance("25h"))
        await until(at_work)
        woken.set()
        await advancing
        assert (len(governed.runs(status="completed")), at_work()) == (5, 0)
