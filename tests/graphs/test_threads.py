"""Nodes that block, start threads, or exit."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import tool

import pinfold
from tests.graphs.support import Log, chain, deployed
from tests.runs.support import PERMIT

NO_REFUNDS = f'forbid (principal, action == Yutha::Action::"tool:refund", resource);{PERMIT}'


@pytest.mark.parametrize("where", ["node", "tool"])
async def test_async_code_may_block_on_threads_that_call_tools_and_models(swarm, llm, refund, paid, where):
    def fan_out():
        pool = ContextThreadPoolExecutor()  # As `batch` does, but a deadlock would then outlast the test.
        calls = [pool.submit(refund.invoke, "A1"), pool.submit(lambda: llm.invoke("Hello.").text)]
        pool.shutdown(wait=False)
        return [call.result(timeout=20) for call in calls]

    @tool
    async def both() -> list:
        """Does both."""
        return fan_out()

    async def work(state):
        return {"log": fan_out() if where == "node" else await both.ainvoke({})}

    await deployed(swarm, chain(Log, work), ["Hi."])

    assert await swarm.run("desk") == {"log": ["refunded 10", "Hi."]}
    assert len(paid) == 1


async def test_any_pools_work_is_governed_as_the_agent_that_gave_it(swarm, provider, llm, refund, paid):
    def attempt():
        with pytest.raises(pinfold.Denied):
            refund.invoke("A1")
        return f"{pinfold.current().agent}: {llm.invoke('Hello.').text}"

    def pooled(state):
        return {"log": [pool.submit(attempt).result()]}

    async def deferred(state):
        return {"log": [await asyncio.get_running_loop().run_in_executor(pool, attempt)]}

    with ThreadPoolExecutor(1) as pool:
        graphs = [chain(Log, pooled, name="a"), chain(Log, deferred, name="b")]
        await deployed(swarm, graphs, {"a": ["One."], "b": ["Two."]}, NO_REFUNDS)

        assert [await swarm.run(name) for name in "ab"] == [{"log": ["a: One."]}, {"log": ["b: Two."]}]
        assert (paid, provider.requests) == ([], [])
        assert pool.submit(refund.invoke, "A2").result() == "refunded 10"


async def test_a_bare_thread_of_a_node_can_call_no_tool_or_model_even_after_the_run(swarm, provider, llm, refund, paid):
    ended, threads, errors = threading.Event(), [], []

    def stray():
        ended.wait()
        for call in (refund.invoke, llm.invoke, lambda text: list(llm.stream(text))):
            with ThreadPoolExecutor() as pool:
                errors.append(pool.submit(call, "A1").exception())

    def start(state):
        threads.append(threading.Thread(target=stray, daemon=True))
        threads[0].start()

    await deployed(swarm, chain(Log, start))
    await swarm.run("desk")
    ended.set()
    await asyncio.to_thread(threads[0].join)

    assert ["lost the acting agent" in str(error) for error in errors] == [True] * 3
    assert (paid, provider.requests) == ([], [])


async def test_the_rest_of_the_process_can_use_a_tool_while_a_graph_runs(swarm, refund):
    begun, released = asyncio.Event(), asyncio.Event()

    async def slow(state):
        begun.set()
        await released.wait()
        return {"log": [await refund.ainvoke("A1")]}

    await deployed(swarm, chain(Log, slow))
    run = await swarm.start("desk")
    await begun.wait()
    try:
        assert await refund.ainvoke("A2") == "refunded 10"
    finally:
        released.set()
    await swarm.result(run)
    assert swarm.receipt_counts(kind="tool.call") == {"tool.call": 1}


async def test_a_node_that_exits_ends_its_run_and_not_the_worker(swarm):
    async def leave(state):
        sys.exit("goodbye")

    await deployed(swarm, [chain(Log, leave, name="a"), chain(Log, ("leave", lambda _: sys.exit("goodbye")), name="b")])

    for name in "ab":
        with pytest.raises(pinfold.RunFailed, match="goodbye"):
            await swarm.run(name)
