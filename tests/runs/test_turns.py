"""The turns of a session run one at a time, in the order of their starts."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import pinfold
from pinfold.store import lines
from pinfold.store.records import PlaceRow
from pinfold.swarm.swarm import core_of
from pinfold.worker.reconciler import Reconciler
from tests.runs.support import PERMIT, until


@pytest.fixture
def log():
    return []


@pytest.fixture
def app(log):
    app = pinfold.App("chat")

    @app.tool
    def note(line: str) -> None:
        log.append(line)

    @app.agent
    async def talker(word: str) -> None:
        await pinfold.call(note, line=f"{word} begins")
        if word.startswith("slow"):
            await pinfold.sleep("1h")
        if word == "bad":
            raise ValueError(word)
        await pinfold.call(note, line=f"{word} ends")

    return app


@pytest.fixture
def without_worker(swarm, app):
    swarm.govern(PERMIT)
    swarm.apply(app)
    return pinfold.Client(swarm, swarm.temporal, None)


class TestOnBothStores:
    @pytest.fixture
    def swarm_settings(self, database_url):
        return {"database_url": database_url}

    async def test_turns_that_pile_up_while_no_worker_runs_keep_their_order(self, swarm, app, without_worker, log):
        handles = [await without_worker.start("talker", str(number), session="s") for number in range(6)]
        await swarm.deploy(app)
        await asyncio.gather(*(handle.result() for handle in handles))

        assert log == [f"{number} {what}" for number in range(6) for what in ("begins", "ends")]

    def test_of_runs_that_join_at_once_exactly_one_goes_first(self, swarm):
        database = core_of(swarm).database

        def join(place):
            return database.write(lambda tx: lines.join(tx, place) or lines.must_wait(tx, place.run))

        with ThreadPoolExecutor(8) as threads:
            for session in "abcde":
                places = [PlaceRow(session, f"{session}{number}", "w") for number in range(8)]
                assert list(threads.map(join, places)).count(False) == 1


async def test_a_turn_waits_for_its_own_session_alone_and_says_so(swarm, app, without_worker, log):
    await swarm.deploy(app, restartable=True)
    await swarm.start("talker", "slow", session="s", on_behalf_of="c-1")
    second = await swarm.start("talker", "second", session="s", on_behalf_of="c-1")
    await swarm.run("talker", "another's", session="s", on_behalf_of="c-2")
    await swarm.settle()

    assert sorted(log) == ["another's begins", "another's ends", "slow begins"]
    assert (await second.status())["doing"] == ["talker waits for an earlier turn of its session"]
    assert (await anext(second.events())).data == {"for": "turn"}
    await swarm.deploy(app, restartable=True)
    await swarm.advance("1h")
    await second.result()
    assert log[3:] == ["slow ends", "second begins", "second ends"]


async def test_no_way_of_ending_holds_up_the_next_turn(swarm, app, without_worker, log):
    never = await without_worker.start("talker", "never", session="s")
    await swarm.temporal.get_workflow_handle(never.id).terminate()
    await swarm.deploy(app)
    words = ("slow 1", "dropped", "bad", "slow 2", "last")
    cancelled, dropped, bad, killed, last = [await swarm.start("talker", word, session="s") for word in words]
    reconciler = Reconciler(core_of(swarm), swarm.temporal, swarm._wakeups)

    await reconciler.reconcile()
    await until(lambda: log)
    await dropped.cancel()
    with pytest.raises(pinfold.RunCancelled):
        await dropped.result()
    assert log == ["slow 1 begins"]
    await cancelled.cancel()
    await until(lambda: "slow 2 begins" in log)
    await swarm.temporal.get_workflow_handle(killed.id).terminate()
    await reconciler.reconcile()
    await last.result()

    assert log == ["slow 1 begins", "bad begins", "slow 2 begins", "last begins", "last ends"]
    with pytest.raises(pinfold.RunFailed, match="bad"):
        await bad.result()


async def test_a_turn_that_is_refused_gives_up_its_place(swarm, app, without_worker, log):
    @app.agent
    async def outcast() -> None: ...

    await swarm.deploy(app)
    swarm.revoke_agent("outcast")
    with pytest.raises(pinfold.Denied):
        await swarm.run(outcast, session="s")
    await swarm.run("talker", "next", session="s")

    assert log == ["next begins", "next ends"]


async def test_a_key_is_refused_for_another_input_even_before_a_worker_has_seen_the_first(without_worker):
    first = await without_worker.start("talker", "one", idempotency_key="k")

    assert (await without_worker.start("talker", "one", idempotency_key="k")).run_id == first.run_id
    with pytest.raises(pinfold.Invalid, match="already used for a different run"):
        await without_worker.start("talker", "two", idempotency_key="k")


async def test_options_that_make_no_sense_are_refused(without_worker):
    with pytest.raises(pinfold.Invalid, match="no last agent without a session"):
        await without_worker.start("talker", "hi", continue_with_last_agent=True)
    with pytest.raises(pinfold.Invalid, match=r"App\(sessions="):
        await without_worker.start("talker", "hi", session=object())
    for key in ("", uuid.uuid4()):
        with pytest.raises(pinfold.Invalid, match="key must be text, and not empty"):
            await without_worker.start("talker", "hi", idempotency_key=key)


async def test_a_run_that_cannot_be_mended_holds_up_no_other_session(swarm, app, without_worker, log, monkeypatch):
    never = await without_worker.start("talker", "never", session="s")
    await swarm.temporal.get_workflow_handle(never.id).terminate()
    await swarm.deploy(app)
    await swarm.start("talker", "slow", session="other")
    following = await swarm.start("talker", "next", session="s")
    await until(lambda: log)

    async def unreadable(*_):
        raise ValueError("its history cannot be read")

    monkeypatch.setattr(Reconciler, "_ending", unreadable)
    with pytest.raises(ValueError, match="cannot be read"):
        await Reconciler(core_of(swarm), swarm.temporal, swarm._wakeups).reconcile()
    await following.result()

    assert log == ["slow begins", "next begins", "next ends"]


async def test_a_restartable_worker_serves_many_runs_at_once(swarm, app, without_worker, log):
    await swarm.deploy(app, restartable=True)
    await asyncio.gather(*(without_worker.run("talker", str(number)) for number in range(18)))

    assert len(log) == 36
