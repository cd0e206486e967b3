import pytest

from tests.cli.conftest import cli, project, spawn, team, temporal, up  # noqa: F401
from tests.console.visiting import Visitor
from tests.gate.rig import admission, bare, rig  # noqa: F401


@pytest.fixture
def database_url(request):
    """SQLite, unless a test is marked `on_postgresql`."""
    on_postgresql = getattr(request, "param", None) == "postgresql"
    return request.getfixturevalue("postgres").new_database() if on_postgresql else ""


@pytest.fixture
def console(rig):  # noqa: F811
    """Olive, logged in to the rig's console as an operator."""
    with Visitor(rig.swarm) as visitor:
        yield visitor.log_in("olive", operator=True)
