"""A turn that its checkpointer could not save fails, and a retry leaves the thread with that turn once."""

import itertools

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

import pinfold
from tests.graphs.support import Log, chain
from tests.operations.retries import ended, retried, serving


class Breaking(InMemorySaver):
    """Fails at one write, before or after it has taken effect."""

    counter, breaks_at, stores = itertools.count(), -1, False

    async def aput(self, *args):
        return await self._write(super().aput, args)

    async def aput_writes(self, *args):
        return await self._write(super().aput_writes, args)

    async def _write(self, write, args):
        if next(self.counter) != self.breaks_at:
            return await write(*args)
        if self.stores:
            await write(*args)
        raise OSError("the disk is full")


@pytest.mark.usefixtures("temporal", "project")
async def test_whichever_write_fails_the_turn_is_neither_lost_nor_saved_twice():
    paid, saver = [], Breaking()

    @tool
    def pay() -> str:
        """Pays."""
        paid.append(1)
        return "paid"

    graph = chain(Log, ("pay", lambda state: {"log": [pay.invoke({})]}), checkpointer=saver)

    def thread(name):
        return [each.values for each in graph.get_state_history({"configurable": {"thread_id": name}})]

    async with serving(pinfold.App("desk", [graph], constitution=None)) as client:
        await client.run("desk", {"log": ["asked"]}, session="whole")
        faults = list(itertools.product(range(next(saver.counter)), [False, True]))
        for saver.breaks_at, saver.stores in faults:
            saver.counter, name = itertools.count(), f"{saver.breaks_at} {saver.stores}"
            run = await ended(await client.start("desk", {"log": ["asked"]}, session=name), "the disk is full")

            assert await retried(client, run) == {"log": ["asked", "paid"]}
            assert thread(name) == thread("whole")

    assert len(paid) == len(faults) + 1 > 8
