import os
import tempfile

import pytest

# Importing CrewAI and building a crew, as these tests do before Pinfold is involved, would write to the user's home.
_STORAGE = tempfile.TemporaryDirectory(prefix="crewai-")
os.environ.setdefault("CREWAI_STORAGE_DIR", _STORAGE.name)
os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    from crewai.tools import tool

    @tool
    def refund(order: str, amount: float) -> str:
        """Refunds an order."""
        paid.append((order, amount))
        return f"Refunded {amount:.2f} on {order}."

    return refund


@pytest.fixture
def swarm_settings():
    return {"model_attempts": 2}
