import asyncio
from collections import Counter

import pinfold
from pinfold.activities.runs import RunActivities
from tests.resuming.support import step


async def test_a_step_that_ends_while_its_worker_is_stopping_is_kept_and_the_run_goes_on(governed, monkeypatch):
    runs, started, stopping = Counter(), asyncio.Event(), asyncio.Event()
    leave = RunActivities.leave

    def noticing(activities):
        leave(activities)
        stopping.set()

    async def slow():
        runs["slow"] += 1
        started.set()
        await stopping.wait()

    async def last():
        return "done"

    async def worker(_):
        await step("slow", slow)
        return await step("last", last)

    monkeypatch.setattr(RunActivities, "leave", noticing)
    app = pinfold.App("office", [worker])
    await governed.deploy(app, restartable=True)
    handle = await governed.start(worker)
    await started.wait()
    await governed.deploy(app)

    assert (await governed.result(handle), runs) == ("done", {"slow": 1})
