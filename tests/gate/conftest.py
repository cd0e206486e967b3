import pytest

from pinfold.store.database import Database
from pinfold.store.migrate import migrate
from tests.gate.rig import admission, bare, empty, rig

__all__ = ["admission", "bare", "rig"]


@pytest.fixture(scope="session")
def migrated_postgres(postgres):
    url = postgres.new_database()
    database = Database(url)
    migrate(database)
    yield url, database
    database.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """As for all tests, but one PostgreSQL database is emptied for each. Making one takes longer than most tests."""
    if request.param == "sqlite":
        return ""
    url, database = request.getfixturevalue("migrated_postgres")
    empty(database)
    return url
