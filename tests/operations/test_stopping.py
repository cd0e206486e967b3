"""A worker that is stopped gracefully while a tool outlasts the time that Temporal gives its activities."""

import asyncio
from datetime import timedelta
from typing import TypedDict

import pytest
from agents import Agent, function_tool
from langgraph.graph import START, StateGraph

import pinfold
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, calls
from pinfold.worker.workers import serving
from tests.operations.retries import govern
from tests.runs.support import until


class State(TypedDict):
    said: str


@pytest.mark.parametrize("kind", ["plain", "openai_agents", "graph"])
async def test_the_run_gets_the_result_of_a_tool_that_was_running(project, temporal, kind):
    began, finish = [], asyncio.Event()

    async def pay() -> str:
        began.append("pay")
        await finish.wait()
        return "paid"

    async def plain(_):
        return await pinfold.call(pay)

    async def node(_):
        return {"said": await pinfold.call(pay)}

    agent = {
        "plain": plain,
        "openai_agents": Agent(name="clerk", tools=[function_tool(pay)]),
        "graph": StateGraph(State).add_node("node", node).add_edge(START, "node").compile(),
    }[kind]
    model = ScriptedModel({"clerk": [calls("pay"), lambda turn: turn.results[0]]})
    app = pinfold.App("bank", [agent], tools=[] if kind == "openai_agents" else [pay], model=model)

    with pinfold.Swarm.create() as swarm:
        async with pinfold.up(swarm=swarm) as client:
            govern(client)
            swarm.apply(app)

            def worker(temporal, **options):
                return serving(core_of(swarm), temporal, app.catalog(), lambda _: None, **options)

            other_connection = (await pinfold.connect(swarm=swarm))._temporal
            old = worker(client._temporal, graceful_shutdown_timeout=timedelta(0))
            await old.__aenter__()
            run = await client.start(next(iter(app.catalog().members)), {"said": ""} if kind == "graph" else "Pay.")
            await until(lambda: began)
            stopping = asyncio.create_task(old.__aexit__(None, None, None))
            try:
                async with worker(other_connection):
                    # Long enough for a second attempt to come, had the first been given up.
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(until(swarm.unknown_outcomes), 2)
                    finish.set()

                    assert "paid" in str(await run.result())
            finally:
                finish.set()
                await stopping
        assert (began, swarm.unknown_outcomes()) == (["pay"], [])
