"""The client and `pinfold.up`, on the embedded server."""

import asyncio
import shutil
import socket
from contextlib import AsyncExitStack

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowContinuedAsNewError

import pinfold
from pinfold.client.connection import running_up
from pinfold.worker.up import start
from tests.postgres import throwaway_postgres
from tests.runs.support import PERMIT, kinds, until

QUICK = {"reconcile_interval": "200ms"}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def app(tmp_path, paid):
    (tmp_path / "constitution.cedar").write_text(PERMIT)
    app = pinfold.App("shop", constitution=tmp_path / "constitution.cedar")

    @app.tool
    def pay(amount: int) -> int:
        paid.append(amount)
        return len(paid)

    @app.agent
    async def clerk(amount: int) -> int:
        await pinfold.send("clerk", "paying")
        return await pinfold.call(pay, amount=amount)

    @app.agent
    async def waiter(amount: int) -> int:
        await pinfold.ask("clerk", "may I?")
        return await pinfold.call(pay, amount=amount)

    return app


@pytest.fixture
async def client(tmp_path, app):
    with pinfold.Swarm.create(tmp_path / "home", **QUICK) as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            yield client


async def test_the_same_idempotency_key_gives_one_run(client, paid):
    racing = await asyncio.gather(*(client.start("clerk", 5, idempotency_key="order-1") for _ in range(3)))
    assert await racing[0].result() == 1
    later = await client.start("clerk", 5, idempotency_key="order-1")

    assert {handle.run_id for handle in [*racing, later]} == {client.swarm.runs()[0].id}
    assert (await later.result(), paid) == (1, [5])
    with pytest.raises(pinfold.Invalid, match="already used for a different run"):
        await client.start("clerk", 6, idempotency_key="order-1")
    assert await client.run("clerk", 5, idempotency_key="order-1", on_behalf_of="someone else") == 2


async def test_a_key_is_remembered_after_temporal_has_forgotten_the_run(tmp_path, app, paid):
    with pinfold.Swarm.create(tmp_path / "home") as swarm:
        for _ in range(2):
            async with pinfold.up(app, swarm=swarm) as client:
                assert await client.run("clerk", 5, idempotency_key="order-1") == 1
            shutil.rmtree(swarm.home / "temporal")

    assert paid == [5]


async def test_another_client_attaches_to_a_run_by_either_id(client, app, monkeypatch):
    run = await client.start("waiter", 5)
    (question,) = await until(lambda: client.swarm.inbox("clerk"))
    monkeypatch.setenv("PINFOLD_HOME", str(client.swarm.home))

    async with await pinfold.connect(app) as other:
        by_workflow, by_run = await other.attach(run.id), await other.attach(run.run_id[:8])
        assert (await by_run.status())["status"] == "running"
        await other.swarm.agent("clerk").send("waiter", "yes", in_reply_to=question.id)
        assert [await by_workflow.result(), await by_run.result()] == [1, 1]
        with pytest.raises(pinfold.Invalid, match="there is no run 'nothing'"):
            await other.attach("nothing")


async def test_a_run_cancelled_at_once_is_closed_and_pays_nothing(client, paid):
    run = await client.start("waiter", 5)
    await run.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await run.result()
    assert {each.status for each in client.swarm.runs()} <= {"cancelled"}
    assert paid == []
    await run.cancel()


async def test_a_reset_run_repeats_nothing(client, paid):
    run = await client.start("clerk", 5)
    await run.result()
    before = kinds(client.swarm)

    reset = await client._temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=4,
            reason="from the top",
            request_id="reset-1",
        )
    )

    again = await client._temporal.get_workflow_handle(run.id, run_id=reset.run_id).result()
    assert (again["run"], await run.result(), paid, kinds(client.swarm)) == (run.run_id, 1, [5], before)


async def test_a_terminated_run_is_closed_as_lost(client):
    run = await client.start("waiter", 5)
    await until(lambda: client.swarm.inbox("clerk"))

    await client._temporal.get_workflow_handle(run.id).terminate(reason="by hand")

    with pytest.raises(pinfold.RunFailed, match="by hand"):
        await run.result()
    await until(lambda: client.swarm.runs()[0].status == "lost")
    assert kinds(client.swarm).count("run.finish") == 1


@pytest.mark.parametrize(
    ("agent", "input", "cause"),
    [
        ("clerc", 5, "Did you mean 'clerk'"),
        ("clerk", "x" * 2**20 + "x", "MAX_CONTENT_BYTES"),
        ("clerk", object(), "JSON"),
    ],
    ids=["no such agent", "too large", "not JSON"],
)
async def test_a_start_that_cannot_work_is_refused_before_it_reaches_temporal(client, agent, input, cause):
    with pytest.raises(pinfold.Invalid, match=cause):
        await client.start(agent, input)
    assert [each async for each in client._temporal.list_workflows("WorkflowType='AgentRun'")] == []


async def test_without_a_server_connecting_says_what_to_start(tmp_path):
    with pinfold.Swarm.create(tmp_path) as swarm, pytest.raises(pinfold.Unavailable, match="pinfold up"):
        await pinfold.connect(swarm=swarm)


async def test_while_the_store_is_down_a_run_waits_and_no_tool_runs(tmp_path, app, paid, caplog):
    with (
        throwaway_postgres() as server,
        pinfold.Swarm.create(tmp_path / "home", database_url=server.new_database()) as swarm,
    ):
        async with pinfold.up(app, swarm=swarm) as client:
            server.stop()
            run = await client._temporal.start_workflow(
                "AgentRun", {"agent": "clerk", "input": 5}, id="w", task_queue="shop"
            )
            await until(lambda: any("start_run" in record.getMessage() for record in caplog.records))
            assert paid == []

            server.start()
            assert ((await run.result())["output"], paid) == (1, [5])


async def test_a_stopping_worker_records_the_outcome_of_a_tool_whose_run_has_gone(tmp_path, app):
    stopping = asyncio.Event()

    @app.tool
    async def transfer():
        await stopping.wait()

    @app.agent
    async def banker():
        await pinfold.call(transfer)

    with pinfold.Swarm.create(tmp_path / "home") as swarm:
        swarm.apply(app)
        async with start(swarm, app.catalog(), "run", notify=lambda line: "tool" in line and stopping.set()) as running:
            run = await running.client.start(banker)
            await until(lambda: swarm.receipt_counts(kind="tool.call"))
            await run.cancel()
            await until(swarm.unknown_outcomes)

        assert [call.late_outcome for call in swarm.unknown_outcomes()] == ["returned"]


async def test_an_unreachable_cluster_is_named_with_the_cause(tmp_path, monkeypatch):
    with socket.socket() as silent, pinfold.Swarm.create(tmp_path) as swarm:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TEMPORAL_ADDRESS", address := f"127.0.0.1:{silent.getsockname()[1]}")

        with pytest.raises(
            pinfold.Unavailable, match=f"^cannot reach Temporal at {address}: Connection refused. Check"
        ):
            await pinfold.connect(swarm=swarm)


async def test_a_cron_workflow_is_refused_since_its_iterations_would_share_answers(client, paid):
    input = {"agent": "clerk", "input": 5}
    cron = await client._temporal.start_workflow(
        "AgentRun", input, id="cron", task_queue="shop", cron_schedule="@every 1s"
    )

    with pytest.raises(WorkflowContinuedAsNewError):
        await cron.result(follow_runs=False)
    first = await client._temporal.get_workflow_handle("cron", run_id=cron.first_execution_run_id).fetch_history()
    assert "Use a Temporal Schedule" in first.events[-1].workflow_execution_failed_event_attributes.failure.message
    assert paid == []


async def test_a_program_that_hosts_the_server_stays_until_its_guest_is_done(tmp_path, app):
    hosting, may_leave = asyncio.Event(), asyncio.Event()

    async def host():
        async with pinfold.up(app, swarm=swarm):
            hosting.set()
            await may_leave.wait()

    with pinfold.Swarm.create(tmp_path / "home") as swarm:
        hosted = asyncio.create_task(host())
        await hosting.wait()
        async with pinfold.up(app, swarm=swarm) as guest:
            may_leave.set()
            await until(lambda: running_up(swarm.home) is None)
            assert await guest.run("clerk", 5) == 1
        await hosted


async def test_a_worker_stops_when_the_up_whose_server_it_uses_does(tmp_path):
    with pinfold.Swarm.create(tmp_path / "home") as swarm:
        async with AsyncExitStack() as outlasting:
            async with start(swarm, None, "up"):
                worker = await outlasting.enter_async_context(start(swarm, None, "worker"))

            with pytest.raises(pinfold.Unavailable, match="has stopped"):
                await worker.forever()


async def test_an_agent_that_takes_another_path_after_a_restart_gets_no_other_calls_result(tmp_path, app, paid):
    amounts = [1, 2]

    @app.agent
    async def batch():
        for amount in amounts:
            await pinfold.call("pay", amount=amount)
            await pinfold.ask("clerk", "next?")

    with pinfold.Swarm.create(tmp_path / "home", resume_timeout="1s", **QUICK) as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            run = await client.start(batch)
            (question,) = await until(lambda: swarm.inbox("clerk"))
        amounts.reverse()
        await swarm.agent("clerk").send("batch", "yes", in_reply_to=question.id)

        async with pinfold.up(app, swarm=swarm) as client:
            with pytest.raises(pinfold.RunDiverged, match="amount was 1, and is 2"):
                await (await client.attach(run.id)).result()
            await until(lambda: swarm.runs()[0].status == "failed")
    assert paid == [1]
