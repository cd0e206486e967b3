import asyncio
import sqlite3
import threading
from functools import partial

import pytest

import pinfold
from pinfold.store import tables
from pinfold.store.sole_writer import Group
from pinfold.swarm import lanes
from tests.gate.rig import POLICY, on_sqlite, reason
from tests.runs.support import until


async def at_once(rig, *jobs):
    """All of them are waiting when the first begins. Each is an agent and its work."""
    go = threading.Event()
    first = asyncio.ensure_future(rig.core.lanes.run(jobs[0][0], go.wait))
    waiting = [asyncio.ensure_future(rig.core.lanes.run(*job)) for job in jobs]
    await asyncio.sleep(0)
    go.set()
    return (await asyncio.gather(first, *waiting, return_exceptions=True))[1:]


def sending(rig, payload, agent="alice", **fields):
    return agent, partial(rig.send, agent, payload=payload, **fields)


@on_sqlite
async def test_requests_share_a_commit_and_one_that_raises_is_undone_alone(rig):
    def write_and_raise(tx):
        tables.deliveries.delete(tx)
        raise ValueError

    seen_from_outside = []
    rig.core.observers.append(lambda _: seen_from_outside.append(rig.mail()))
    jobs = sending(rig, "one"), ("alice", partial(rig.core.database.write, write_and_raise)), sending(rig, "two")

    one, raised, two, uncommitted = await at_once(rig, *jobs, ("alice", rig.mail))

    assert (one.allowed, type(raised), two.allowed, uncommitted) == (True, ValueError, True, [])
    assert seen_from_outside == [["one", "two"]] * 2


@on_sqlite
async def test_nobody_is_answered_if_the_commit_fails(rig, monkeypatch):
    def full(group):
        group._fail(error := sqlite3.OperationalError("database or disk is full"))
        raise error

    outcomes = []
    rig.core.sequencer._settle()
    rig.core.observers.append(lambda seen: outcomes.append(seen.outcome))
    with monkeypatch.context() as broken:
        broken.setattr(Group, "commit", full)
        answers = await at_once(rig, sending(rig, "one"), sending(rig, "two", "carol"))

    assert [type(each) for each in answers] == [pinfold.Unavailable] * 2
    assert (rig.mail(), outcomes) == ([], ["error"] * 2)
    assert rig.send().allowed


@on_sqlite
async def test_a_write_that_sqlite_undoes_whole_takes_the_earlier_ones_with_it(rig):
    def fill_the_disk(tx):
        (pages,) = tx._connection.execute("PRAGMA page_count").fetchone()
        tx._connection.execute(f"PRAGMA max_page_count={pages}")
        try:
            tx._connection.execute("INSERT INTO steps VALUES ('run', 'step', zeroblob(9000000))")
        finally:
            tx._connection.execute("PRAGMA max_page_count=1000000")

    answers = await at_once(rig, sending(rig, "one"), ("alice", partial(rig.core.database.write, fill_the_disk)))

    assert [type(each) for each in answers] == [pinfold.Unavailable] * 2
    assert rig.mail() == []


async def test_an_agent_does_not_queue_behind_anothers_flood(rig):
    rig.govern(POLICY)
    flood = [sending(rig, "psst", tags=["leak"])] * 60

    await at_once(rig, *flood, sending(rig, "hello", "carol"))

    deciding = [each.agent for each in rig.receipts() if each.kind.startswith("constitution.evaluate")]
    assert deciding.count("alice") == 60
    assert deciding.index("carol") < 30


@on_sqlite
async def test_an_agents_commit_does_not_wait_for_the_rest_of_a_flood(rig):
    rig.govern(POLICY)
    committed = []
    rig.core.observers.append(lambda seen: seen.outcome == "allow" and committed.append(len(rig.receipts())))
    before = len(rig.receipts())

    await at_once(rig, *[sending(rig, "psst", tags=["leak"])] * 60, sending(rig, "hello", "carol"))

    assert committed[0] - before < 10


@on_sqlite
async def test_denials_past_the_rate_are_held_only_while_others_use_the_gate(rig, monkeypatch):
    held, release, real_sleep = [], asyncio.Event(), asyncio.sleep

    async def hold(seconds):
        held.append(seconds)
        await release.wait()

    rig.govern(POLICY)
    rig.reopen(max_denials_per_second=10)
    monkeypatch.setattr(lanes, "time", type("Stopped", (), {"monotonic": lambda: 100.0}))
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: hold(seconds) if seconds > 0.05 else real_sleep(seconds))
    run, denied = rig.core.lanes.run, sending(rig, "psst", tags=["leak"])
    await asyncio.gather(*(run(*denied) for _ in range(30)))
    assert held == []

    await run(*sending(rig, "hello", "carol"))
    flood = asyncio.gather(*(run(*denied) for _ in range(25)))
    await until(lambda: len(held) >= 5)

    assert (await run(*sending(rig, "fine"))).allowed
    assert held == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
    release.set()
    assert set(map(reason, await flood)) == {"forbid_rule_matched"}
