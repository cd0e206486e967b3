"""One suite for every framework. Choose one with `-k plain`, `-k openai_agents`, `-k langgraph` or `-k crewai`."""

from contextlib import closing

import pytest
import pytest_asyncio

from pinfold.worker.server import embedded_server
from tests.cli.conftest import temporal  # noqa: F401
from tests.conformance.frameworks import FRAMEWORKS
from tests.conformance.kill import after_kill  # noqa: F401
from tests.conformance.rig import Rig
from tests.provider import serving


def pytest_configure(config):
    config.addinivalue_line("markers", "xdist_group(name): runs in one process, and so shares one worker")


@pytest.fixture(
    scope="session",
    params=[pytest.param(each, id=each.name, marks=pytest.mark.xdist_group(each.name)) for each in FRAMEWORKS],
)
def framework(request):
    request.param.require()
    return request.param


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def temporal_address(temporal, tmp_path_factory):  # noqa: F811
    """Temporal's real server, with its real limits."""
    async with embedded_server(tmp_path_factory.mktemp("temporal"), ui=False) as server:
        yield server.address


@pytest.fixture(scope="session")
def shared_rig(framework, temporal_address, tmp_path_factory):
    folder = tmp_path_factory.mktemp(framework.name)
    with serving() as provider, closing(Rig(framework, folder, provider, temporal_address)) as rig:
        rig.start_worker()
        yield rig


@pytest.fixture
async def rig(shared_rig):
    await shared_rig.begin()
    yield shared_rig
    await shared_rig.end()
