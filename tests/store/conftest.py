import pytest

from tests.gate.rig import admission, bare, rig

__all__ = ["admission", "bare", "rig"]


@pytest.fixture(scope="session")
def pooled(postgres):
    """Turns a database's URL into that of a PgBouncer in front of it."""
    with postgres.pooler() as port:
        yield lambda url: url.replace(f":{postgres.port}/", f":{port}/")
