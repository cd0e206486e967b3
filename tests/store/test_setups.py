"""PostgreSQL as people run it: each set-up works, or is refused with the remedy before anything is made."""

import asyncio
import traceback
from datetime import UTC, datetime

import psycopg
import pytest
from sqlalchemy import text

from pinfold import Invalid, PinfoldError, Swarm, Unavailable
from pinfold.model.settings import Settings
from pinfold.store import tables
from pinfold.store.addresses import Address
from pinfold.store.statements import Query
from pinfold.swarm import backups
from pinfold.swarm.swarm import core_of
from pinfold.worker.ports import free_port
from tests.gate.rig import PERMIT, cases, together
from tests.postgres import throwaway_postgres
from tests.store.proxy import Proxy

WORDS = "Zoë paid ₹5 🐑"


def administer(url, *statements):
    with psycopg.connect(url, autocommit=True) as admin:
        for statement in statements:
            admin.execute(statement.format(database=admin.info.dbname))


def assert_works(folder, url, sends=1):
    (rules := folder / "rules.cedar").write_text(PERMIT)
    with Swarm.create(folder / "home", database_url=url) as swarm:
        swarm.activate(rules)
        agents = [swarm.add_agent(name) for name in "abc"]

        async def send_all():
            await asyncio.gather(*(agent.send("a", WORDS) for agent in agents * sends))

        before = datetime.now(UTC)
        asyncio.run(send_all())
        assert before <= list(swarm.receipts())[-1].time <= datetime.now(UTC)
        assert [message.payload for message in swarm.inbox("a")] == [WORDS] * 3 * sends
        assert backups.back_up(core_of(swarm), folder / "backup", True, None) == swarm.verify().size


def test_behind_a_pooler_everything_works_and_no_setting_is_left_in_a_session(postgres, pooled, tmp_path):
    direct = postgres.new_database()
    url, second = pooled(direct), pooled(postgres.new_database())
    administer(direct, "ALTER DATABASE {database} SET synchronous_commit = off")
    assert_works(tmp_path, url, sends=8)
    backups.restore(tmp_path / "backup", Settings.load(home=tmp_path / "new", database_url=second), None)

    with Swarm.open(tmp_path / "home", database_url=url) as swarm:
        swarm.rotate_log_key()
        swarm.erase(older_than="0s", vacuum=True)
        database = core_of(swarm).database
        show = Query(str, text("SHOW synchronous_commit")).one
        left = Query(int, text("SELECT count(*) FROM pg_prepared_statements")).one
        seen = {(database.write(show), database.read(show), database.read(left)) for _ in range(12)}
        assert seen == {("on", "off", 0)}


def test_the_databases_own_defaults_change_nothing(postgres, tmp_path, monkeypatch):
    url = postgres.new_database()
    defaults = {
        "datestyle": "German, DMY",
        "timezone": "Asia/Kolkata",
        "default_transaction_isolation": "serializable",
        "client_encoding": "LATIN1",
        "bytea_output": "escape",
        "extra_float_digits": "-5",
    }
    administer(url, *(f"ALTER DATABASE {{database}} SET {name} = '{value}'" for name, value in defaults.items()))
    monkeypatch.setenv("PGCLIENTENCODING", "SQL_ASCII")
    assert_works(tmp_path, url)


def test_racing_inits_make_one_swarm_whatever_the_default_isolation(postgres, tmp_path):
    url = postgres.new_database()
    administer(url, "ALTER DATABASE {database} SET default_transaction_isolation = serializable")

    def create():
        try:
            Swarm.create(tmp_path, database_url=url).close()
        except Invalid as refusal:
            return refusal.message.partition(" at ")[0]
        return "created"

    assert sorted(together(create, create)) == ["created", "there is already a swarm"]


def test_a_failover_url_passes_over_a_dead_and_a_silent_host(postgres, tmp_path):
    url = postgres.new_database()
    with Proxy(url) as silent:
        silent.fall_silent()
        hosts = ",".join(f"127.0.0.1:{port}" for port in (free_port(), silent.port, postgres.port))
        with Swarm.create(tmp_path, database_url=url.replace(f"127.0.0.1:{postgres.port}", hosts)) as swarm:
            assert core_of(swarm).database.read(tables.swarm.get).id == swarm.id


def test_tls_is_verified_and_a_failover_url_passes_over_a_standby(postgres, tmp_path):
    with throwaway_postgres() as secure:
        authority, database = secure.offer_tls(), "postgres"
        checked = f"sslmode=verify-full&sslrootcert={authority}"
        assert_works(tmp_path, f"postgresql://pinfold@localhost:{secure.port}/{database}?{checked}")
        with pytest.raises(Unavailable, match="does not match host name"):
            Swarm.open(tmp_path, database_url=f"postgresql://pinfold@127.0.0.1:{secure.port}/{database}?{checked}")

        url = postgres.new_database()
        name = url.rpartition("/")[2]
        administer(secure._url(database), f"CREATE DATABASE {name}", "CHECKPOINT")
        secure.become_standby()
        with pytest.raises(Invalid, match=r"read-only.*give the primary's address"):
            Swarm.create(tmp_path / "other", database_url=secure._url(name))
        Swarm.create(tmp_path / "other", database_url=url.replace("@", f"@127.0.0.1:{secure.port},")).close()
        Swarm.open(tmp_path / "other", database_url=url).close()


UNFIT = {
    "SQL_ASCII": ("ENCODING SQL_ASCII TEMPLATE template0", [], r"encoding is SQL_ASCII.*ENCODING 'UTF8'"),
    "LATIN1": ("ENCODING LATIN1 TEMPLATE template0", [], r"encoding is LATIN1.*ENCODING 'UTF8'"),
    "read-only": ("", ["ALTER DATABASE {database} SET default_transaction_read_only = on"], "read-only.*primary"),
    "no CREATE": ("", ["REVOKE CREATE ON SCHEMA public FROM PUBLIC"], 'GRANT CREATE ON SCHEMA "public" TO "guest_'),
    "no schema": ("", ["DROP SCHEMA public"], 'CREATE SCHEMA AUTHORIZATION "guest_'),
    "no CONNECT": ("", ["REVOKE CONNECT ON DATABASE {database} FROM PUBLIC"], "permission denied.*connect"),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with Swarm.create(folder / "home", database_url="") as swarm:
        backups.back_up(core_of(swarm), folder / "backup", True, None)
        yield core_of(swarm), folder / "backup"


def as_guest(url):
    administer(url, "CREATE ROLE guest_{database} LOGIN")
    return url.replace("pinfold@", f"guest_{url.rpartition('/')[2]}:hunter2@")


@cases("options, statements, remedy", UNFIT)
def test_an_unfit_database_is_refused_and_nothing_is_made(postgres, source, tmp_path, options, statements, remedy):
    own_url, (core, backup) = postgres.new_database(options), source
    url, home = as_guest(own_url), tmp_path / "home"
    administer(own_url, *statements)

    for attempt in (
        lambda: Swarm.create(home, database_url=url),
        lambda: backups.restore(backup, Settings.load(home=home, database_url=url), None),
        lambda: backups.move(core, url, None),
    ):
        with pytest.raises(PinfoldError, match=f"(?i){remedy}") as refusal:
            attempt()
        assert "hunter2" not in "".join(traceback.format_exception(refusal.value))

    assert not home.exists()
    assert core.database.read(tables.swarm.get).id == core.id
    with psycopg.connect(own_url) as admin:
        assert admin.execute("SELECT count(*) FROM pg_stat_user_tables").fetchone() == (0,)


def test_the_remedy_for_a_missing_privilege_works(postgres, tmp_path):
    own_url = postgres.new_database()
    url = as_guest(own_url)
    administer(own_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(Invalid) as refusal:
        Swarm.create(tmp_path / "home", database_url=url)
    administer(own_url, refusal.value.advice.partition(": ")[2])
    assert_works(tmp_path, url)


def test_a_role_that_may_not_use_the_tables_is_told_so(postgres, tmp_path):
    url = postgres.new_database()
    Swarm.create(tmp_path, database_url=url).close()
    with pytest.raises(Unavailable, match=r"permission denied.*the role that owns"):
        Swarm.open(tmp_path, database_url=as_guest(url))


@pytest.mark.parametrize(("right", "wrong"), [("/test_", "/tset_"), ("pinfold@", "nobody@"), ("=prefer", "=require")])
def test_a_mistake_in_the_address_is_not_called_an_outage(postgres, tmp_path, right, wrong):
    with pytest.raises(Unavailable) as refusal:
        Swarm.create(tmp_path, database_url=f"{postgres.new_database()}?sslmode=prefer".replace(right, wrong))
    assert refusal.value.advice.startswith("Check PINFOLD_DATABASE_URL.")


ADDRESSES = {
    "postgres://u:s3cret@h/d": "postgresql://u@h/d",
    " postgresql+psycopg://u:s3cret@h:1/d?sslmode=require\n": "postgresql://u@h:1/d",
    "postgresql://u:s3cret@a:1,[::1]:2/d?target_session_attrs=any": "postgresql://u@a:1,[::1]:2/d",
    "postgresql://h:1/d?user=me@corp&password=s3cret": "postgresql://me@corp@h:1/d",
    "postgresql://u:s3cret@%2Frun%2Fpg/d": "postgresql://u@%2Frun%2Fpg/d",
    "postgresql:///d?host=/run/pg&password=s3cret": "postgresql://%2Frun%2Fpg/d",
    "host=h dbname=d password='s3cret'": "postgresql://h/d",
}


@pytest.mark.parametrize(("address", "name"), ADDRESSES.items())
def test_libpqs_forms_of_address_are_taken(address, name):
    parsed = Address.parse(address)
    assert (parsed.name, parsed.parameters["password"]) == (name, "s3cret")
    assert "s3cret" not in repr(parsed)


@pytest.mark.parametrize("password", ["s3/cr+et=", "12/s3", "s3?cr#et", "s3%zz", "s3 cr", "s3@cr", "s3:cr", "s3é"])
def test_a_password_needs_no_escaping(password):
    parsed = Address.parse(f"postgresql://u:{password}@h/d")
    assert (parsed.name, parsed.parameters["password"]) == ("postgresql://u@h/d", password)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://u:s3cret/d",
        "postgresql://u:x@s3cret/y@h/d",
        "postgresql://u:s3cret@[h/d",
        "postgresql://u@h/d?password=x&s3cret",
        "postgresql://u:s3cret\ud800@h/d",
        "postgresql://u:s3cret@h\0/d",
        "host=h password=x s3cret",
        "mysql://u:s3cret@h/d?x=1",
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(address):
    with pytest.raises(Invalid, match="not a PostgreSQL URL") as refusal:
        Address.parse(address)
    assert "s3cret" not in "".join(traceback.format_exception(refusal.value))
