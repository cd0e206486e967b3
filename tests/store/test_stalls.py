"""Frozen processes and silent servers. Nobody waits for ever, and slow honest work is left alone."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import psycopg
import pytest
from sqlalchemy import text

from pinfold import Denied, Swarm, Unavailable
from pinfold.gate import governing
from pinfold.model import files
from pinfold.model.settings import Settings
from pinfold.store import postgres as connections
from pinfold.store import stalls, tables
from pinfold.store.records import RoleRow
from pinfold.store.statements import Query
from pinfold.swarm import backups
from pinfold.swarm.core import Core
from pinfold.swarm.patience import patiently
from pinfold.swarm.swarm import core_of
from tests.gate.rig import PERMIT, cases, on_postgresql, on_sqlite, wait_until, waiting_for_locks
from tests.store.proxy import Proxy

PROMISED_SECONDS = 15
OPEN_TRANSACTIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state ~ 'transaction'"
WRITER = """
import os, signal, sys
from pathlib import Path
from pinfold.store.database import Database
Database(Path(sys.argv[1])).write(lambda tx: (print(flush=True), os.kill(os.getpid(), signal.SIGSTOP)))
"""


@pytest.fixture
def impatient(rig, monkeypatch):
    """The same limits, but shorter. Callers that each waited in turn would still need far more than was promised."""
    monkeypatch.setattr(stalls, "WAIT_SECONDS", 2.0)
    monkeypatch.setattr(stalls, "BRIEF_SECONDS", 0.4)
    monkeypatch.setattr(files, "LOCK_SECONDS", 0.2)
    rig.reopen()


@pytest.fixture
def soon_frozen(rig, monkeypatch):
    monkeypatch.setattr(connections, "FROZEN_SECONDS", 1.5)


@pytest.fixture(params=["direct", "pooled"])
def url(request, rig):
    return request.getfixturevalue("pooled")(rig.url) if request.param == "pooled" else rig.url


@contextmanager
def as_promised():
    began = time.monotonic()
    yield
    assert time.monotonic() - began < PROMISED_SECONDS


def opened(rig, url):
    return Swarm(Core.open(Settings.load(home=rig.core.home, database_url=url), lambda: rig.now))


def ask(sql):
    return Query(lambda value: value, text(sql)).one


def send(swarm, payload="hello"):
    return asyncio.run(swarm.agent("alice").send("bob", payload))


async def crowd(swarm):
    """How callers fare that queue in one lane, in many, for the loop's threads, and for the store itself."""
    core, loop = core_of(swarm), asyncio.get_running_loop()
    write = partial(core.database.write, lambda tx: tables.roles.insert(tx, RoleRow("late", "alice")))
    with ThreadPoolExecutor(70) as threads:
        outcomes = await asyncio.gather(
            *(core.lanes.run("alice", write) for _ in range(700)),
            *(core.lanes.run(str(number), write) for number in range(100)),
            *(patiently(write, 0) for _ in range(300)),
            *(loop.run_in_executor(threads, swarm.revoke_agent, "bob") for _ in range(50)),
            *(loop.run_in_executor(threads, core.sequencer.catch_up) for _ in range(20)),
            return_exceptions=True,
        )
    return {type(each) for each in outcomes}


def assert_the_crowd_left_no_trace(rig):
    rig.send(payload="after").or_raise()
    assert rig.read(partial(tables.roles.all, role="late")) == []
    assert rig.standing("bob") == "active"


@on_postgresql
def test_a_revocation_gets_past_a_frozen_process_and_the_threads_queued_in_it(rig, url):
    """With the real limits, and as many threads as the pooler has sessions."""
    may_go_on = threading.Event()

    def decide(tx):
        tx.lock(["alice"])
        may_go_on.wait()
        tables.roles.insert(tx, RoleRow("late", "alice"))

    with Proxy(url) as proxy, opened(rig, proxy.url) as frozen, ThreadPoolExecutor(10) as threads:
        queued = [threads.submit(core_of(frozen).database.write, decide) for _ in range(10)]
        try:
            wait_until(lambda: waiting_for_locks(rig.url) == 9)
            proxy.fall_silent()
            with as_promised(), opened(rig, url) as operator:
                operator.revoke_agent("alice")
            if url != rig.url:  # The pooler gets all its sessions back.
                wait_until(lambda: rig.read(ask(OPEN_TRANSACTIONS)) == 0)
        finally:
            may_go_on.set()
            proxy.resume()
        # The one that held the lock has lost its transaction. The others start again, and see the revocation.
        assert Unavailable in [type(each.exception()) for each in queued]
        with pytest.raises(Denied, match="revoked"):
            send(frozen)


@on_postgresql
@cases(
    "last_words",
    {"before its commit": b"Q\0\0\0\x0bCOMMIT", "in the middle of a message": b"x" * 100},
)
def test_a_process_that_froze_in_a_decision_neither_blocks_nor_commits(rig, url, soon_frozen, last_words):
    with Proxy(url) as proxy, opened(rig, proxy.url) as frozen, ThreadPoolExecutor(1) as thread:
        proxy.fall_silent_after(last_words)
        sending = thread.submit(send, frozen, "x" * 900_000)
        assert proxy.has_fallen_silent.wait(60)
        with as_promised(), opened(rig, url) as operator:
            operator.revoke_agent("alice")
        proxy.resume()
        assert sending.exception() is not None
    assert rig.mail() == []


@on_postgresql
def test_a_process_that_froze_with_an_answer_unread_loses_its_locks(rig, soon_frozen):
    def read_much(tx):
        tx.lock(["alice"])
        ask("SELECT repeat('y', 30000000)")(tx)

    with Proxy(rig.url) as proxy, opened(rig, proxy.url) as frozen, ThreadPoolExecutor(1) as thread:
        proxy.fall_silent_after(b"y" * 100)
        thread.submit(core_of(frozen).database.write, read_much)
        assert proxy.has_fallen_silent.wait(60)
        with as_promised():
            rig.swarm.revoke_agent("alice")
        proxy.resume()


@on_postgresql
def test_the_log_goes_on_past_a_frozen_sequencer(rig, soon_frozen):
    size = rig.core.sequencer.catch_up()
    rig.core.database.after_commit = lambda: None
    sent = rig.send()
    with Proxy(rig.url) as proxy, opened(rig, proxy.url) as frozen, ThreadPoolExecutor(1) as thread:
        proxy.fall_silent_after(b"envelope.deliver bob")  # Among the batch's rows.
        thread.submit(core_of(frozen).sequencer.catch_up)
        assert proxy.has_fallen_silent.wait(60)
        with as_promised():
            assert rig.core.sequencer.catch_up() == size + len(sent.receipts)
        proxy.resume()
    assert rig.swarm.verify().size == size + len(sent.receipts)


@on_postgresql
def test_the_logs_key_is_replaced_past_a_frozen_backup(rig, soon_frozen, tmp_path):
    with Proxy(rig.url) as proxy, opened(rig, proxy.url) as frozen, ThreadPoolExecutor(1) as thread:
        proxy.fall_silent_after(b"FETCH FORWARD")
        backup = thread.submit(backups.back_up, core_of(frozen), tmp_path / "backup", False, None)
        assert proxy.has_fallen_silent.wait(60)
        with as_promised():
            assert rig.swarm.rotate_log_key().in_force
        proxy.resume()
        assert isinstance(backup.exception(), Unavailable)
    assert not (tmp_path / "backup").exists()


@on_postgresql
@cases("new_connections", {"altogether": True, "on old connections": False})
async def test_a_silent_server_is_unavailable_to_every_caller(rig, impatient, new_connections):
    with Proxy(rig.url) as proxy, opened(rig, proxy.url) as swarm:
        proxy.fall_silent(new_connections)
        if new_connections:
            with as_promised():
                assert await crowd(swarm) == {Unavailable}
        else:
            with as_promised(), pytest.raises(Unavailable, match="has not answered"):
                swarm.revoke_agent("bob")
        proxy.resume()
        await swarm.agent("alice").send("bob", "at once")
    assert_the_crowd_left_no_trace(rig)


@on_postgresql
def test_a_server_that_accepts_and_says_nothing_is_unavailable(rig, impatient):
    with Proxy(rig.url) as proxy:
        proxy.fall_silent()
        hosts = ",".join([f"127.0.0.1:{proxy.port}"] * 10)
        with as_promised(), pytest.raises(Unavailable, match=r"has not answered|timeout expired"):
            opened(rig, proxy.url.replace(f"127.0.0.1:{proxy.port}", hosts) + "?connect_timeout=60")


@on_postgresql
def test_a_commit_that_was_held_up_on_its_way_does_not_happen_later(rig, impatient, soon_frozen):
    with Proxy(rig.url) as proxy, opened(rig, proxy.url) as swarm:
        proxy.fall_silent_after(b"Q\0\0\0\x0bCOMMIT")
        with pytest.raises(Unavailable):
            swarm.revoke_agent("bob")
        proxy.resume()
        rig.swarm.add_agent("newcomer")  # Needs the lock that the revocation held.
    assert rig.standing("bob") == "active"


@on_postgresql
def test_a_strangers_lock_is_left_alone_and_no_statement_stays_queued_for_it(rig, impatient, soon_frozen):
    rig.send()
    with psycopg.connect(rig.url) as stranger:
        stranger.execute("LOCK TABLE agents")
        for attempt in (rig.send, rig.standing):
            with as_promised(), pytest.raises(Unavailable):
                attempt()
        wait_until(lambda: waiting_for_locks(rig.url) == 0)
        stranger.execute("SELECT 1")
    assert rig.mail() == ["hello"]


@on_sqlite
async def test_a_frozen_writer_makes_sqlite_unavailable_to_every_caller_and_runs_wait(rig, impatient):
    rig.core.sequencer.catch_up()
    rig.core.database.after_commit = lambda: None
    rig.send()  # The log is now behind, so catching up must write too.
    with subprocess.Popen([sys.executable, "-c", WRITER, rig.core.database.name], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            run = asyncio.ensure_future(patiently(partial(rig.send, payload="patient"), run=rig.core.lane("alice")))
            with as_promised():
                assert await crowd(rig.swarm) == {Unavailable}
            assert (rig.mail(), run.done()) == (["hello"], False)
        finally:
            writer.send_signal(signal.SIGCONT)
    assert (await run).allowed
    assert_the_crowd_left_no_trace(rig)


@on_sqlite
def test_a_writer_that_gave_up_keeps_no_other_process_out(rig, impatient):
    command = [sys.executable, "-c", WRITER, rig.core.database.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        try:
            with pytest.raises(Unavailable, match="locked"):
                rig.send()
        finally:
            first.kill()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as second:
        assert second.stdout.readline()
        second.kill()


@on_sqlite
async def test_another_programs_write_makes_sqlite_unavailable(rig, impatient):
    rig.core.sequencer.catch_up()
    with closing(sqlite3.connect(rig.core.database.name, isolation_level=None)) as stranger:
        stranger.execute("BEGIN IMMEDIATE")
        with as_promised():
            assert await crowd(rig.swarm) == {Unavailable, int}  # The log has nothing to write.
    assert_the_crowd_left_no_trace(rig)


@on_sqlite
async def test_a_long_queue_that_moves_is_not_refused(rig, impatient):
    write = partial(rig.core.database.write, lambda tx: time.sleep(stalls.WAIT_SECONDS / 10))
    with ThreadPoolExecutor(8) as threads:
        direct = [asyncio.wrap_future(threads.submit(write)) for _ in range(8)]
        assert await asyncio.gather(*direct, *(rig.core.lanes.run("alice", write) for _ in range(6))) == [None] * 14


@on_sqlite
def test_a_rotation_does_not_wait_for_ever_for_a_frozen_one(rig, impatient):
    with files.locked(rig.core.keyring.folder), pytest.raises(Unavailable, match="another process holds"):
        rig.swarm.rotate_log_key()
    assert rig.swarm.rotate_log_key().in_force


@on_postgresql
def test_a_slow_statement_is_waited_for(rig, url, impatient):
    with opened(rig, url) as swarm:
        assert core_of(swarm).database.read(ask(f"SELECT 1 FROM pg_sleep({stalls.WAIT_SECONDS * 1.5})")) == 1


@on_postgresql
def test_an_apply_whose_constitution_is_slow_to_check_is_not_taken_for_frozen(rig, soon_frozen, monkeypatch):
    def slowly(*arguments, check=governing.check_constitution):
        time.sleep(connections.FROZEN_SECONDS * 1.5)
        return check(*arguments)

    monkeypatch.setattr(governing, "check_constitution", slowly)
    rig.write(PERMIT)
    assert "activated the constitution" in rig.swarm.apply(rig.app()).changes


@on_sqlite
def test_an_apply_gets_past_a_frozen_one(rig):
    with files.locked(rig.core.home / "apply.lock"), as_promised():
        assert rig.swarm.apply(rig.app(agents=["alice", "bob", "carol", "dave"])).changes


@on_postgresql
def test_a_long_transaction_outlasts_every_limit_of_ours_and_of_the_servers(rig, soon_frozen):
    with psycopg.connect(rig.url) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET statement_timeout = '500ms'")
    rig.reopen()
    with rig.core.database.long_transaction(read_only=True) as connection:
        time.sleep(connections.FROZEN_SECONDS * 1.5)
        assert connection.execute(text("SELECT 1 FROM pg_sleep(0.6)")).scalar() == 1


@on_postgresql
def test_a_transaction_that_the_server_undid_is_not_reported_as_committed(rig):
    def swallow(tx):
        with pytest.raises(psycopg.DataError):
            ask("SELECT 1 / 0")(tx)

    with pytest.raises(Unavailable, match="undid"):
        rig.core.database.write(swallow)
