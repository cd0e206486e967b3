"""`retry` of a graph's run."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, RetryPolicy, interrupt

import pinfold
from pinfold.model.runs import RunRetry
from pinfold.model.steps import Entry
from pinfold.swarm import orders
from pinfold.swarm.journal import Dropped, RunJournal
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, calls
from tests.cli.conftest import project, temporal
from tests.graphs.support import Log, chain, deployed, report, said
from tests.operations.retries import govern

__all__ = ["project", "temporal"]


async def test_a_retry_makes_only_the_call_whose_error_ended_the_run(temporal, project, llm, refund, paid):
    down = ["still down", "down"]

    @tool
    def notify() -> str:
        """Tells the customer."""
        if down:
            raise ConnectionRefusedError(down.pop())
        return "told"

    agent = create_agent(llm, [refund, notify])
    policy = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2)
    graph = chain(agent.builder.state_schema, ("agent", agent), retry_policy=policy)
    app = pinfold.App(
        "desk", [graph], model=ScriptedModel({"desk": [calls("refund", order="A1"), calls("notify"), report]})
    )
    with pinfold.Swarm.create(resume_timeout="2s") as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            govern(client)
            run = await client.start(graph, "Refund.")
            with pytest.raises(pinfold.RunFailed, match="still down"):
                await run.result()

            state = await (await client.retry(run.id, rerun_tool=True)).result()

    assert (said(state), len(paid)) == ("refunded 10 | told", 1)


@pytest.mark.parametrize(("word", "orders"), [("use_recorded", ["A1"]), ("skip_recorded", ["A1", "A2"])])
async def test_a_turn_that_stopped_goes_on_at_the_operators_word(temporal, project, word, orders):
    paid = []

    @tool
    def refund(order: str) -> str:
        """Refunds an order."""
        paid.append(order)
        return "refunded"

    def settle(state):
        return {"log": [refund.invoke("A2" if paid else "A1"), interrupt("Close?")]}

    app = pinfold.App("desk", [graph := chain(Log, settle, checkpointer=InMemorySaver())])
    with pinfold.Swarm.create(resume_timeout="500ms") as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            govern(client)
            await client.run(graph, {"log": []}, session="t1")
            run = await client.start(graph, Command(resume="yes"), session="t1")
            with pytest.raises(pinfold.RunDiverged, match='order was "A1", and is "A2"'):
                await run.result()

            state = await (await client.retry(run.id, **{word: True})).result()

    assert (state["log"], paid) == (["refunded", "yes"], orders)


async def test_the_worker_of_a_failed_run_can_write_nothing_once_it_is_retried(swarm):
    await deployed(swarm, chain(Log, ("fail", lambda state: 1 / 0)))
    run, core = await swarm.start("desk"), core_of(swarm)
    with pytest.raises(pinfold.RunFailed):
        await swarm.result(run)
    journal = await RunJournal.load(core, run.run_id)
    journal.put("late", Entry())

    core.gate.submit(orders.order(core, RunRetry, retried=run.run_id))

    with pytest.raises(Dropped):
        await journal.flush()
