import pytest

from pinfold.swarm import relay
from tests.remote.conftest import front, host, short_pauses  # noqa: F401


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    monkeypatch.setattr(relay, "POLL_SECONDS", 0.1)
