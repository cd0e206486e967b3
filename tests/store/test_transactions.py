"""Durability, rollback and outages."""

import threading
from datetime import UTC, datetime
from functools import partial

import psycopg
import pytest
from sqlalchemy import text

from pinfold import Recipient, Swarm, Unavailable
from pinfold.model.caching import cached_property
from pinfold.store import search, tables
from pinfold.store.database import Database
from pinfold.store.records import ReceiptRow, RoleRow
from pinfold.store.statements import Query, Statement
from tests.gate.rig import on_postgresql, on_sqlite, reason, together


def ask(database, sql):
    return database.write(Query(lambda value: value, text(sql)).one)


@on_sqlite
def test_sqlite_uses_wal_and_syncs_every_commit(bare):
    bare.reopen()
    assert [ask(bare.core.database, f"PRAGMA {name}") for name in ("journal_mode", "synchronous")] == ["wal", 2]


@on_postgresql
def test_postgresql_syncs_every_commit_whatever_its_default(bare):
    with psycopg.connect(bare.url) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = off")
    bare.reopen()
    assert ask(bare.core.database, "SHOW synchronous_commit") == "on"


def test_a_transaction_reads_the_real_clock_once(bare):
    database = Database(bare.url or bare.core.home / "store.db")
    before = datetime.now(UTC)
    first, _, second = database.write(lambda tx: (tx.now, tables.swarm.get(tx), tx.now))
    assert before <= first == second <= datetime.now(UTC)
    database.close()


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_transaction_that_raises_leaves_no_row_and_no_lock(rig, error):
    def work(tx):
        tx.lock(["alice"])
        tables.roles.insert(tx, RoleRow("ghost", "alice"))
        raise error

    before = rig.everything()
    with pytest.raises(error):
        rig.core.database.write(work)
    assert rig.everything() == before
    with Swarm(rig.another()) as elsewhere:
        elsewhere.revoke_agent("alice")


def test_a_request_that_fails_at_its_last_write_leaves_none_of_the_others(rig):
    capability = rig.issue(rate="1/1m")
    before = rig.everything()

    def alter(sql):
        rig.core.database.write(lambda tx: tx.execute(Statement(text(sql)), {}))

    alter("CREATE UNIQUE INDEX jammed ON receipts (kind) WHERE kind = 'envelope.deliver'")
    with pytest.raises(rig.core.database.engine.dialect.loaded_dbapi.IntegrityError):
        rig.send(to=Recipient.for_swarm(), capability=capability, step="s")
    assert rig.everything() == before
    alter("DROP INDEX jammed")
    assert rig.send(to=Recipient.for_swarm(), capability=capability, step="s").allowed


async def test_while_the_store_is_down_nothing_runs_and_afterwards_all_is_as_it_was(rig, request):
    rig.send(payload="before")
    rig.quarantine("bob")
    if rig.url:
        server = request.getfixturevalue("postgres")
        down, up = server.stop, server.start
    else:
        home, away = rig.core.home, rig.folder / "unmounted"
        rig.core.database.close()
        down, up = lambda: home.rename(away), lambda: away.rename(home)
    down()
    try:
        for attempt in (lambda: rig.send(payload="during"), rig.mail, rig.issue):
            with pytest.raises(Unavailable):
                attempt()
        with pytest.raises(Unavailable, match="Nothing is allowed until it is back"):
            await rig.use()
    finally:
        up()
    assert rig.effects == []
    assert (reason(rig.send(payload="after")), reason(rig.send("bob"))) == ("allow", "subject_quarantined")
    assert rig.mail() == ["before", "after"]


@on_postgresql
def test_connections_that_died_while_idle_are_replaced_unnoticed(rig, postgres):
    rig.send()
    postgres.stop()
    postgres.start()
    assert rig.send().allowed
    assert rig.mail() == ["hello", "hello"]


@on_postgresql
def test_a_store_that_has_become_read_only_is_unavailable(rig):
    """As the old primary is after a failover."""
    with psycopg.connect(rig.url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_read_only = on")
        rig.reopen()
        with pytest.raises(Unavailable, match="read-only"):
            rig.send()
        assert rig.mail() == []
        admin.execute(f"ALTER DATABASE {admin.info.dbname} RESET default_transaction_read_only")
    assert rig.send().allowed


@on_postgresql
def test_an_error_does_not_show_the_password(bare):
    url = bare.url.replace("pinfold@", "pinfold:hunter2@") + "_missing"
    with pytest.raises(Unavailable, match="does not exist") as refusal:
        Swarm.open(bare.core.home, database_url=url)
    assert "hunter2" not in str(refusal.value)


@on_sqlite
def test_a_damaged_file_is_unavailable(bare):
    bare.swarm.close()
    (bare.core.home / "store.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match="not a database"):
        bare.another()


def copy_receipt(tx, receipt, receipt_id):
    tables.receipts.insert(tx, ReceiptRow(receipt_id, "copy", None, None, tx.now, receipt))


def test_scanning_gives_every_match_once_in_order(rig):
    receipt, ids = rig.receipts()[0], [str(number) for number in range(1200)]
    rig.core.database.write(lambda tx: [copy_receipt(tx, receipt, each) for each in ids])
    copies = search.ReceiptFilter(kind="copy")
    assert [row.id for row in search.scan(rig.core.database, copies)] == ids


def test_a_cached_property_that_waits_holds_up_no_other_instance():
    both_inside = threading.Barrier(2, timeout=60)

    class Request:
        @cached_property
        def labels(self):
            return both_inside.wait()

    requests = Request(), Request()

    assert sorted(together(*(partial(getattr, each, "labels") for each in requests))) == [0, 1]
    assert sorted(each.labels for each in requests) == [0, 1]
