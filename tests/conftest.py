import gc
import os
import signal
import tempfile

import pytest

from tests.postgres import throwaway_postgres

pytest_plugins = ["pinfold.testing", "tests.provider"]

# Tests build crews before Pinfold is involved, when CrewAI would write to the user's home and call its own.
_CREWAI_STORAGE = tempfile.TemporaryDirectory(prefix="crewai-")
os.environ.setdefault("CREWAI_STORAGE_DIR", _CREWAI_STORAGE.name)
os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")

# A shell ignores Ctrl-C for what it runs in the background, and every process that a test starts would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every framework. The garbage collector need not search all that, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test may reach the developer's own swarm, cluster or model provider."""
    for name in [name for name in os.environ if name.startswith(("PINFOLD_", "TEMPORAL_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "no-temporal.toml"))


@pytest.fixture(scope="session")
def postgres():
    with throwaway_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """A test that asks for this runs on both stores. Empty means SQLite."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
