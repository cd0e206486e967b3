import httpx
import pytest

from pinfold.web.gateway.desk import Desk
from pinfold.web.gateway.serving import application
from tests.gate.conftest import admission, bare, database_url, migrated_postgres, rig  # noqa: F401
from tests.gateway.support import Vendor


@pytest.fixture
async def http(rig):  # noqa: F811
    rig.reopen(max_requests_per_second=10_000, max_content_bytes=4096)
    transport = httpx.ASGITransport(application(Desk(rig.core, None)))
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway") as client:
        yield client


@pytest.fixture
async def vendor(rig, http):  # noqa: F811
    """It may send to Bob, and delegate that."""
    return await Vendor(rig, http, "vendor").admitted()
