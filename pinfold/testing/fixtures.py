"""The pytest fixtures. They need pytest-asyncio, which the `testing` extra brings."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio

from pinfold.testing.swarm import TestSwarm


@pytest.fixture
def swarm_settings() -> dict[str, Any]:
    """Override this to give the `swarm` fixture an `admission` mode or any setting, such as `database_url`."""
    return {}


@pytest_asyncio.fixture
async def swarm(tmp_path: Path, swarm_settings: dict[str, Any]) -> AsyncIterator[TestSwarm]:
    """A new swarm on Temporal's time-skipping server, with enforcement running."""
    async with TestSwarm.running(tmp_path / "swarm", **swarm_settings) as running:
        yield running
