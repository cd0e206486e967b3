import pytest

from tests.runs.support import NO_SECRETS


@pytest.fixture
def swarm_settings():
    return {"resume_timeout": "2s"}


@pytest.fixture
def governed(swarm):
    swarm.govern(NO_SECRETS)
    return swarm
