import pytest

from tests.cli.conftest import cli, project, temporal  # noqa: F401
from tests.namespaces import new_namespace
from tests.plugin.conftest import address  # noqa: F401


@pytest.fixture
def elsewhere(address, monkeypatch):  # noqa: F811
    """Each call points the environment at a new namespace, which has no history of anything."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)

    async def point():
        monkeypatch.setenv("TEMPORAL_NAMESPACE", namespace := await new_namespace(address))
        return namespace

    return point
