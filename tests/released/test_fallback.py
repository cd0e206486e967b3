"""Format 1 made a failed call anew in a node's next try, also when the node had fallen back from it."""

import os
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

import pinfold
from pinfold.worker.server import embedded_server
from tests.cli.conftest import temporal  # noqa: F401
from tests.released.fallback import till
from tests.released.runs import snapshot

KEPT = Path(__file__).with_name("fallback") / "0001"


@pytest.mark.usefixtures("temporal")
async def test_a_run_does_not_owe_the_repeat_of_a_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with await snapshot.restore(KEPT, "", timedelta(hours=1)) as swarm:
        async with embedded_server(snapshot.TEMPORAL, ui=False) as server:
            with mock.patch.dict(os.environ, TEMPORAL_ADDRESS=server.address):
                async with pinfold.up(till.app, swarm=swarm) as client:
                    run = await client.attach(snapshot.manifest(KEPT)["workflows"]["A1"])
                    swarm.answer((await run.prompt()).id, "closed")
                    assert await run.result() == {"order": "closed"}

    assert till.EFFECTS.read_text().splitlines() == ["decline A1", "decline A1", "wire A1"]
