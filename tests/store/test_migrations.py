"""Creating and opening a store."""

import shutil
import subprocess
import sys
from functools import partial

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from pinfold import Invalid, Swarm
from pinfold.store import schema, tables
from pinfold.store.database import Database
from pinfold.store.migrate import SCRIPTS, VERSION_TABLE, migrate, revision, upgrade
from pinfold.swarm.swarm import core_of
from tests.gate.rig import together, wait_until, waiting_for_locks

CREATE = """
import sys
from pinfold import Invalid, Swarm
print(flush=True)
input()
try:
    print(Swarm.create(sys.argv[1], database_url=sys.argv[2]).id)
except Invalid as refusal:
    print(refusal.message.partition(" at ")[0])
"""
LATER_MIGRATION = f"""
import sqlalchemy as sa
from alembic import op
revision, down_revision = "later", "{schema.REVISION}"
def upgrade():
    op.create_table("added", sa.Column("id", sa.Text))
"""


def described(database):
    """Also what Alembic's comparison leaves out: keys, defaults, and the conditions of partial indexes."""
    with database.engine.connect() as connection:
        inspector = inspect(connection)
        return {
            table: [
                [(c["name"], str(c["type"]), c["nullable"], c["default"]) for c in inspector.get_columns(table)],
                inspector.get_pk_constraint(table)["constrained_columns"],
                inspector.get_unique_constraints(table),
                [
                    (i["name"], i["column_names"], i["unique"], list(map(str, i.get("dialect_options", {}).values())))
                    for i in inspector.get_indexes(table)
                ],
            ]
            for table in set(inspector.get_table_names()) - {VERSION_TABLE}
        }


def test_the_migrations_make_exactly_the_schema(tmp_path, database_url):
    database = Database(database_url or tmp_path / "store.db")
    with database.engine.begin() as connection:
        upgrade(connection, database.name, None)
    migrated = described(database)
    with database.engine.begin() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        schema.metadata.drop_all(connection)
        connection.execute(text(f"DROP TABLE {VERSION_TABLE}"))
    migrate(database)
    assert migrated == described(database)
    assert revision(database) == schema.REVISION == ScriptDirectory(str(SCRIPTS)).get_current_head()
    database.close()


def test_a_later_release_brings_the_store_up_to_date_and_keeps_what_it_holds(bare, tmp_path, monkeypatch):
    scripts = shutil.copytree(SCRIPTS, tmp_path / "migrations")
    (scripts / "versions" / "later.py").write_text(LATER_MIGRATION)
    monkeypatch.setattr("pinfold.store.migrate.SCRIPTS", scripts)
    monkeypatch.setattr("pinfold.swarm.core.REVISION", "later")

    with Swarm.open(bare.core.home, database_url=bare.url) as swarm:
        database = core_of(swarm).database
        assert (swarm.id, revision(database)) == (bare.swarm.id, "later")
        assert set(described(database)) == {*schema.metadata.tables, "added"}


def test_a_database_with_someone_elses_tables_is_refused_and_left_alone(tmp_path, database_url):
    database = Database(database_url or tmp_path / "store.db")
    with database.engine.begin() as connection:
        connection.execute(text("CREATE TABLE wakeups (theirs TEXT)"))
    with pytest.raises(Invalid, match=r"cannot hold a swarm: .*wakeups.*already exists"):
        migrate(database)
    assert set(described(database)) == {"wakeups"}
    database.close()


def test_a_migration_that_fails_leaves_no_tables(tmp_path, database_url):
    database = Database(database_url or tmp_path / "store.db")
    with database.engine.begin() as connection:
        connection.execute(text("CREATE TABLE theirs (id TEXT)"))
        connection.execute(text("CREATE INDEX chains_open ON theirs (id)"))
    with pytest.raises(Exception, match=r"chains_open.? already exists"):
        migrate(database)
    assert (set(described(database)), revision(database)) == ({"theirs"}, None)
    database.close()


def test_a_newer_store_is_refused_and_left_alone(bare):
    with bare.core.database.engine.begin() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    for attempt in (Swarm.open, Swarm.create):
        with pytest.raises(Invalid, match=r"has format 9999.*Upgrade Pinfold"):
            attempt(bare.core.home, database_url=bare.url)
    assert revision(bare.core.database) == "9999"


def test_opening_where_there_is_no_swarm_makes_nothing(tmp_path, database_url):
    with pytest.raises(Invalid, match="there is no swarm"):
        Swarm.open(tmp_path / "home", database_url=database_url)
    assert not (tmp_path / "home").exists()


def test_of_processes_that_race_to_create_a_swarm_one_does(tmp_path, database_url):
    command = [sys.executable, "-c", CREATE, str(tmp_path), database_url]
    racers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    said = together(*(partial(racer.communicate, "\n") for racer in racers))
    with Swarm.open(tmp_path, database_url=database_url) as swarm:
        assert sorted(out.strip() for out, _ in said) == [swarm.id, *["there is already a swarm"] * 2]
        swarm.add_agent("alice")


def test_two_creates_that_both_saw_an_empty_store_make_one_swarm(tmp_path, postgres):
    url = postgres.new_database()
    database = Database(url)
    migrate(database)

    def create(home):
        try:
            Swarm.create(tmp_path / home, database_url=url).close()
        except Invalid as refusal:
            return refusal.message.partition(" at ")[0]
        return "created"

    with database.engine.connect() as connection:
        connection.execute(text("BEGIN; LOCK TABLE swarm, keys IN EXCLUSIVE MODE"))

        def let_go():
            wait_until(lambda: waiting_for_locks(url) == 2)
            connection.commit()

        _, *said = together(let_go, partial(create, "one"), partial(create, "two"))
    assert sorted(said) == ["created", "there is already a swarm"]
    assert [len(database.read(rows.all)) for rows in (tables.swarm, tables.keys)] == [1, 2]
    database.close()


def test_threads_can_create_separate_swarms_at_once(tmp_path):
    for swarm in together(*(partial(Swarm.create, tmp_path / str(number)) for number in range(4))):
        with swarm:
            assert set(described(core_of(swarm).database)) == set(schema.metadata.tables)


@pytest.mark.parametrize("url", ["mysql://localhost/db", "sqlite:///store.db", "nonsense"])
def test_a_url_that_is_not_postgresqls_is_refused(tmp_path, url):
    with pytest.raises(Invalid, match="not a PostgreSQL URL"):
        Swarm.create(tmp_path, database_url=url)
