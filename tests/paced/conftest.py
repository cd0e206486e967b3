import pytest

from pinfold.app import adapter
from tests.runs.support import NO_SECRETS


@pytest.fixture
def loop_framework(monkeypatch):
    framework = adapter._Framework("tests.paced.framework", "", (), "")
    monkeypatch.setattr(adapter, "_FRAMEWORKS", (framework,))


@pytest.fixture
def governed(swarm):
    swarm.govern(NO_SECRETS)
    return swarm
