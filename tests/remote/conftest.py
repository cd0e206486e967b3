import pytest

import pinfold
from pinfold.remote import link
from tests.cli.conftest import cli, project  # noqa: F401
from tests.remote.support import Front, Host


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(link, "PAUSES_BETWEEN_ATTEMPTS", (0, 0))


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path / "host") as host:
        yield host


@pytest.fixture
def front(host):
    with Front(host.url) as front:
        yield front


@pytest.fixture
async def vendor(host, front):
    """Joined through `front`, and allowed to send to the buyer."""
    with await pinfold.join(front.url, host.swarm.invite("vendor")) as remote:
        host.allow("vendor")
        yield remote
