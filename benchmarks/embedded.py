"""An activity on the server of `pinfold up`, beside one on a stock development server with a database file."""

import asyncio
import os
from pathlib import Path
from unittest.mock import patch

from temporalio.testing import WorkflowEnvironment

from benchmarks.bare import Activities, bare_worker
from benchmarks.timing import Row, awaited_milliseconds
from pinfold.worker.server import embedded_server
from pinfold.worker.server_binary import temporal_binary

SAMPLES, QUICK_SAMPLES = 15, 5
PER_TURN = 20


def measure(folder: Path, samples: int) -> Row:
    with patch.dict(os.environ, TEMPORAL_VERSION_CHECK_DISABLED="1"):
        return Row.of("embedded", asyncio.run(_in_turns(folder, 1 + samples))[1:], 0.25)


async def _in_turns(folder: Path, turns: int) -> list[tuple[float, float]]:
    starting = WorkflowEnvironment.start_local(
        dev_server_existing_path=str(await temporal_binary(print)),
        dev_server_database_filename=str(folder / "stock.db"),
        dev_server_log_level="error",
    )
    async with (
        embedded_server(folder / "ours", ui=False) as server,
        await starting as stock,
        bare_worker(server.address) as on_ours,
        bare_worker(stock.client.service_client.config.target_host) as on_stock,
    ):
        return [
            (
                await awaited_milliseconds(on_ours(Activities, PER_TURN)) / PER_TURN,
                await awaited_milliseconds(on_stock(Activities, PER_TURN)) / PER_TURN,
            )
            for _ in range(turns)
        ]
