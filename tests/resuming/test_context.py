"""The context that a run's code and its steps share."""

import asyncio
import time
import uuid
from collections import Counter

import pytest

import pinfold
from tests.resuming.support import restart, step


async def test_changes_in_steps_of_every_kind_count_once_after_a_restart(governed):
    runs = Counter()

    def mark(name: str) -> None:
        runs[name] += 1
        pinfold.current().context["log"].append(name)

    async def marking(name):
        mark(name)

    async def failing():
        mark("failed")
        raise KeyError

    async def node():
        mark("node")
        await pinfold.call(mark, name="inner tool")
        await step("inner", lambda: marking("inner step"))
        await pinfold.sleep("1h")
        return list(pinfold.current().context["log"])

    async def worker(_):
        await step("first", lambda: marking("step"))
        await pinfold.call(mark, name="tool")
        with pytest.raises(KeyError):
            await step("failing", failing)
        return await step("node", node)

    app = pinfold.App("office", [worker], tools=[mark])
    await governed.deploy(app, restartable=True)
    handle = await governed.start(worker, context={"log": []})
    await governed.settle()
    await governed.deploy(app, restartable=True)

    log = ["step", "tool", "failed", "node", "inner tool", "inner step"]
    assert await governed.result(handle) == log
    assert await handle.context() == {"log": log}
    assert runs == {**dict.fromkeys(log, 1), "node": 2}


async def test_parallel_steps_and_the_body_share_one_context_also_after_resuming(governed):
    async def spend(n: int) -> None:
        await asyncio.sleep(0.001 * (5 - n))
        pinfold.current().context["spent"] += 100

    def spend_on_a_thread(n: int) -> None:
        pinfold.current().context["log"].append(n)

    async def branch(n):
        await pinfold.call(spend, n=n)
        pinfold.current().context["branches"] += 1
        await pinfold.call(spend_on_a_thread, n=n)

    async def clerk():
        for start in (0, 5):
            await asyncio.gather(*map(branch, range(start, start + 5)))
            await pinfold.sleep("1h")

    app = pinfold.App("office", [clerk], tools=[spend, spend_on_a_thread])
    await governed.deploy(app, restartable=True)
    handle = await governed.start(clerk, context={"spent": 0, "branches": 0, "log": []})
    await restart(governed, app)
    await governed.advance("90m")
    await restart(governed, app)
    await governed.result(handle)

    context = await handle.context()
    assert (context["spent"], context["branches"], sorted(context["log"])) == (1000, 10, list(range(10)))


async def test_a_value_that_the_body_draws_is_the_same_after_a_restart(governed):
    seen = []

    def use(stage: int) -> None:
        seen.append(pinfold.current().context["reference"])

    async def clerk():
        pinfold.current().context["reference"] = str(uuid.uuid4())
        await pinfold.call(use, stage=1)
        await pinfold.sleep("1h")
        await pinfold.call(use, stage=2)

    app = pinfold.App("office", [clerk], tools=[use])
    await governed.deploy(app, restartable=True)
    handle = await governed.start(clerk, context={})
    await restart(governed, app)
    await governed.result(handle)

    assert seen == [(await handle.context())["reference"]] * 2


@pytest.mark.parametrize("seconds", [0.1, 1], ids=["waited for", "passed over"])
@pytest.mark.parametrize("then", ["ends", "takes a step"])
async def test_a_task_that_is_slower_after_a_restart_changes_the_context_once(governed, then, seconds):
    passes, all_added = [], asyncio.Event()

    def pay(n: int) -> None:
        pass

    async def slow():
        if len(passes) > 1:
            await asyncio.to_thread(time.sleep, seconds)
        pinfold.current().context["spent"] += 100
        await all_added.wait()
        if then == "takes a step":
            await pinfold.call(pay, n=2)

    async def quick():
        pinfold.current().context["spent"] += 100
        await pinfold.call(pay, n=1)
        all_added.set()
        await asyncio.sleep(0.05)
        await pinfold.call(pay, n=3)

    async def clerk():
        passes.append(all_added.clear())
        await asyncio.gather(slow(), quick())
        total = pinfold.current().context["spent"]
        await pinfold.sleep("1h")
        return total

    app = pinfold.App("office", [clerk], tools=[pay])
    await governed.deploy(app, restartable=True)
    handle = await governed.start(clerk, context={"spent": 0})
    await restart(governed, app)

    assert (await governed.result(handle), await handle.context(), len(passes)) == (200, {"spent": 200}, 2)
