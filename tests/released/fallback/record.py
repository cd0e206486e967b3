"""Records a run of the till that waits for a person in its node's second try. Use it as `runs/record.py` says."""

import asyncio
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pinfold
from pinfold.store.schema import REVISION
from pinfold.worker.server import embedded_server
from tests.released.fallback import till
from tests.released.runs import snapshot
from tests.released.runs.record import at_rest

KEPT = Path(__file__).parent


async def record():
    till.OUTAGE.touch()
    with pinfold.Swarm.create(snapshot.HOME, database_url="") as swarm:
        Path("rules.cedar").write_text("permit (principal, action, resource);\n")
        swarm.activate("rules.cedar")
        async with embedded_server(snapshot.TEMPORAL, ui=False) as server:
            os.environ["TEMPORAL_ADDRESS"] = server.address
            async with pinfold.up(till.app, swarm=swarm) as client:
                run = await client.start("cashier", {"order": "A1"})
                await run.prompt()
                await at_rest(client._temporal, run.id)
                return {"A1": run.id}, {"A1": await client._temporal.get_workflow_handle(run.id).fetch_history()}


def main():
    # Nothing of this machine is to be kept: no stack trace, and no host name.
    sys.tracebacklimit = 0
    with (
        mock.patch("socket.gethostname", return_value="recorder"),
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
    ):
        snapshot.save(KEPT / REVISION, "", None, *asyncio.run(record()))


if __name__ == "__main__":
    main()
