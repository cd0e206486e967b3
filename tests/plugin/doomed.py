"""A worker in a process of its own, with no operator's key. Its activities kill it after their effect."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

import pinfold
from tests.plugin import billing


async def main(address, namespace, queue, ledger):
    async def die():
        Path(ledger).write_text(" ".join(each.order for each in billing.effects))
        os.kill(os.getpid(), signal.SIGKILL)

    billing.hooks["fatal"] = die
    options = {"workflows": [billing.Script], "activities": [billing.charge], "max_cached_workflows": 0}
    client = await Client.connect(address, namespace=namespace)
    await Worker(client, task_queue=queue, plugins=[pinfold.WorkerPlugin(billing.app)], **options).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
