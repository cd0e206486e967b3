import psycopg
import pytest

from tests import postgres


def test_databases_are_separate_and_survive_an_outage():
    with postgres.throwaway_postgres() as server:
        first, second = server.new_database(), server.new_database()
        with psycopg.connect(first) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7 AS number")
        server.stop()
        with pytest.raises(psycopg.OperationalError):
            psycopg.connect(first)
        server.start()
        with psycopg.connect(first) as connection:
            assert connection.execute("SELECT number FROM kept").fetchall() == [(7,)]
        with psycopg.connect(second) as connection:
            assert connection.execute("SELECT to_regclass('kept')").fetchall() == [(None,)]
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(first)


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_server_skips_except_in_ci(tmp_path, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(postgres, "DEBIAN_SERVERS", tmp_path)
    monkeypatch.setattr(postgres, "_cache", lambda: tmp_path)
    with pytest.raises(BaseException, match="PostgreSQL is not installed") as raised, postgres.throwaway_postgres():
        pass
    assert raised.type is outcome
