import asyncio
from collections import Counter

import pytest
from temporalio import activity

import pinfold
from pinfold.activities import paced
from tests.paced.framework import Loop, step


@pytest.mark.usefixtures("loop_framework")
async def test_a_step_that_ends_while_its_worker_is_stopping_is_kept_and_the_run_goes_on(governed, monkeypatch):
    runs, started, stopping = Counter(), asyncio.Event(), asyncio.Event()
    wait_for_shutdown = activity.wait_for_worker_shutdown

    async def noticing():
        await wait_for_shutdown()
        stopping.set()

    async def slow():
        runs["slow"] += 1
        started.set()
        await stopping.wait()

    async def last():
        return "done"

    @Loop
    async def worker(_):
        await step("slow", slow)
        return await step("last", last)

    monkeypatch.setattr(paced.activity, "wait_for_worker_shutdown", noticing)
    app = pinfold.App("paced", [worker])
    await governed.deploy(app, restartable=True)
    handle = await governed.start(worker)
    await started.wait()
    await governed.deploy(app)

    assert (await governed.result(handle), runs) == ("done", {"slow": 1})
