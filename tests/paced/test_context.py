"""The context of a paced run, whose finished steps are not run again."""

from collections import Counter

import pytest

import pinfold
from tests.paced.framework import Loop, step

pytestmark = pytest.mark.usefixtures("loop_framework")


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

    @Loop
    async def worker(_):
        await step("first", lambda: marking("step"))
        await pinfold.call(mark, name="tool")
        with pytest.raises(KeyError):
            await step("failing", failing)
        return await step("node", node)

    app = pinfold.App("paced", [worker], tools=[mark])
    await governed.deploy(app, restartable=True)
    handle = await governed.start(worker, context={"log": []})
    await governed.settle()
    await governed.deploy(app, restartable=True)

    log = ["step", "tool", "failed", "node", "inner tool", "inner step"]
    assert await governed.result(handle) == log
    assert await handle.context() == {"log": log}
    assert runs == {**dict.fromkeys(log, 1), "node": 2}
