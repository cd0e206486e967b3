import asyncio
from datetime import timedelta

import pytest

import pinfold
from pinfold.client import retrying
from pinfold.gate import running
from tests.operations.retries import ended, govern, lost, reconcile, retried
from tests.runs.support import until

app, paid, tried, broken = pinfold.App("retried", constitution=None), [], [], {}


@app.tool
def pay(amount: int) -> str:
    paid.append(amount)
    return "a result that is kept outside the history " * 2000


@app.agent
async def buyer(amount: int) -> int:
    await pinfold.call(pay, amount=amount)
    if broken.get(amount) == "raises":
        raise ValueError("a slip")
    if broken.get(amount) == "hangs":
        await pinfold.sleep("1d")
    await pinfold.call(pay, amount=amount + 1)
    return amount


@app.tool
async def ship(order: str) -> str:
    await pinfold.send("buyer", f"shipping {order}")
    return fetch(order)


@app.tool(idempotent=True)
def fetch(order: str) -> str:
    tried.append(order)
    if broken.get(order) == "hangs":
        raise pinfold.OutcomeUnknown
    if broken.get(order) == "says too much":
        return "x" * 2_000_000
    if order in broken:
        raise ConnectionRefusedError("the backend is down")
    return "done"


@app.agent
async def shipper(task: dict) -> str:
    order, tool = task["order"], task["tool"]
    await pinfold.call(pay, amount=1)
    try:
        if tool == "send":
            await pinfold.send("buyer", order, tags=["leak"])
            return "done"
        return await pinfold.call({"ship": ship, "fetch": fetch}[tool], order=order)
    except pinfold.PinfoldError:
        await pinfold.call(pay, amount=-1)
        raise


@app.agent
async def splitter(cleans_up: bool) -> None:
    calls = (pinfold.call(ship, order=order) for order in ("A1", "A2"))
    for each in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(each, pinfold.Denied):
            if cleans_up:
                await pinfold.call(pay, amount=-1)
            raise each


@app.agent
async def careful() -> str:
    try:
        await pinfold.call(fetch, order="card")
        await pinfold.call(pay, amount=1)
    except pinfold.ToolFailed:
        await pinfold.call(pay, amount=2)
    return await pinfold.call(fetch, order="address")


@app.agent(listens=True)
async def expert(question: str) -> str:
    if question in broken:
        raise ValueError("a slip")
    return "42"


@app.agent
async def asker() -> str:
    try:
        return (await pinfold.ask("expert", "Why?")).payload
    except pinfold.NoReply:
        await pinfold.call(pay, amount=-1)
        raise


@pytest.fixture
async def client(temporal, project):
    for each in (paid, broken, tried):
        each.clear()
    with pinfold.Swarm.create(reconcile_interval="200ms") as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            govern(client)
            yield client
        assert swarm.verify().warnings == ()


async def ended_with(error, client, tool):
    run = await client.start(shipper, {"order": "A1", "tool": tool})
    with pytest.raises(error):
        await run.result()
    return run


def endings(client):
    return [each.evidence["status"] for each in client.swarm.receipts(kind="run.finish")]


async def test_an_idempotent_tool_whose_error_ended_the_run_is_called_anew_by_each_retry(client):
    broken["A1"] = "raises"
    run = await ended_with(pinfold.ToolFailed, client, "fetch")
    with pytest.raises(pinfold.ToolFailed):
        await retried(client, run)
    broken.clear()

    assert await retried(client, run) == "done"

    assert (tried, paid, endings(client)) == (["A1"] * 3, [1, -1], ["failed", "failed", "completed"])


async def test_another_tool_is_called_anew_only_by_order_and_its_own_sends_are_not_repeated(client, cli):
    broken["A1"] = "raises"
    run = await ended_with(pinfold.ToolFailed, client, "ship")
    broken.clear()

    with pytest.raises(pinfold.Invalid, match=r"ship, which is not idempotent.*--rerun-tool"):
        await client.retry(run.id)
    assert (tried, client.swarm.runs()[0].status) == (["A1"], "failed")
    await asyncio.to_thread(cli, "retry", run.run_id, "--rerun-tool")

    assert await run.result() == "done"
    assert (tried, [each.payload for each in client.swarm.inbox("buyer")]) == (["A1"] * 2, ["shipping A1"])


@pytest.mark.parametrize(("tool", "action"), [("ship", "tool:ship"), ("send", "SendEnvelope")])
async def test_a_refusal_that_ended_the_run_is_judged_anew(client, tool, action):
    govern(client, action)
    run = await ended_with(pinfold.Denied, client, tool)
    with pytest.raises(pinfold.Denied):
        await retried(client, run)
    govern(client)

    assert await retried(client, run) == "done"

    assert (paid, endings(client)) == ([1, -1], ["denied", "denied", "completed"])
    assert len(client.swarm.inbox("buyer")) == 1


@pytest.mark.parametrize("happened", [True, False])
async def test_an_unknown_outcome_is_resolved_first_and_that_decides_whether_the_tool_runs(client, happened):
    broken["A1"] = "hangs"
    run = await ended_with(pinfold.Denied, client, "ship")
    broken.clear()
    with pytest.raises(pinfold.Invalid, match="pinfold resolve"):
        await client.retry(run.id, rerun_tool=True)
    (unknown,) = client.swarm.unknown_outcomes()
    client.swarm.resolve(unknown.id, happened=happened)

    result = await retried(client, run)

    assert (result == "done", len(tried)) == ((False, 1) if happened else (True, 2))


async def test_a_run_that_lost_a_result_goes_on_once_the_call_is_resolved(client):
    broken["A1"] = "says too much"
    run = await ended_with(pinfold.ToolFailed, client, "ship")
    (unknown,) = client.swarm.unknown_outcomes()
    client.swarm.resolve(unknown.id, happened=True)

    assert "took effect" in await retried(client, run)
    assert len(tried) == 1


@pytest.mark.parametrize("cleans_up", [False, True])
async def test_refusals_at_once_are_all_judged_anew_and_after_an_effect_one_by_one(client, cleans_up):
    govern(client, "tool:ship")
    run = await ended(await client.start(splitter, cleans_up), "forbids")
    govern(client)

    if cleans_up:
        await ended(await client.retry(run.id), "forbids")
    await retried(client, run)

    assert (sorted(tried), paid) == (["A1", "A2"], [-1] * cleans_up)


@pytest.mark.parametrize("reaches_temporal", [True, False], ids=["at once", "after a retry that Temporal missed"])
async def test_an_error_that_the_run_got_past_stands(client, monkeypatch, reaches_temporal):
    broken.update(card="raises", address="raises")
    run = await ended(await client.start(careful), "backend is down")
    broken.clear()
    if not reaches_temporal:
        await retry_in_an_outage(client, run, monkeypatch)

    assert (await retried(client, run), paid, tried) == ("done", [2], ["card", "address", "address"])


async def test_a_run_that_got_no_reply_finds_the_one_that_has_come_since(client):
    broken["Why?"] = "raises"
    run = await ended(await client.start(asker), "could not answer")
    broken.clear()
    (answering,) = (each for each in client.swarm.runs() if each.agent == "expert")
    await retried(client, answering)

    assert (await retried(client, run), len(client.swarm.inbox("expert"))) == ("42", 1)


async def test_a_reader_that_saw_the_run_end_misses_no_event_of_its_retry(client):
    run = await failed(client, 10)
    *_, finished = [event async for event in run.events()]

    again = await client.retry(run.id)

    assert [event.kind async for event in again.events(after=finished.id)] == ["tool_call", "tool_result", "finished"]
    assert [event.id async for event in again.events() if event.kind == "reopened"] == [finished.id]


async def failed(client, amount, **options):
    broken[amount] = "raises"
    run = await client.start(buyer, amount, **options)
    with pytest.raises(pinfold.RunFailed):
        await run.result()
    del broken[amount]
    return run


async def test_the_reconciler_leaves_open_a_run_whose_workflow_is_about_to_be_reset(client, monkeypatch):
    run, service = await failed(client, 10), client._temporal.workflow_service
    reset = service.reset_workflow_execution

    async def after_reconciling(request, **options):
        await reconcile(client)
        return await reset(request, **options)

    monkeypatch.setattr(service, "reset_workflow_execution", after_reconciling)

    assert await retried(client, run) == 10
    assert endings(client) == ["failed", "completed"]


async def retry_in_an_outage(client, run, monkeypatch):
    with monkeypatch.context() as outage:
        outage.setattr(client._temporal.workflow_service, "reset_workflow_execution", lambda *_, **__: asyncio.Future())
        outage.setattr(retrying, "RESET_WITHIN", timedelta(0))
        with pytest.raises(pinfold.Unavailable, match="did not reset"):
            await client.retry(run.id)
        outage.setattr(running, "RESET_WITHIN", timedelta(0))
        await reconcile(client)


async def test_a_retry_that_temporal_did_not_take_is_undone_and_can_be_made_again(client, monkeypatch):
    run = await failed(client, 10)

    await retry_in_an_outage(client, run, monkeypatch)

    assert await retried(client, run) == 10
    assert (endings(client), paid) == (["failed", "failed", "completed"], [10, 11])


async def test_a_retried_run_whose_new_execution_is_terminated_is_closed_at_once(client):
    run = await failed(client, 10)
    broken[10] = "hangs"

    await lost(client, await client.retry(run.id))

    assert endings(client) == ["failed", "lost"]


async def test_runs_are_listed_and_retried_once_their_code_is_mended(client, cli):
    swarm = client.swarm
    first, overtaken = await failed(client, 10, session="a"), await failed(client, 20, session="b")
    await client.run(buyer, 30, session="b")
    broken[40] = "hangs"
    hung = await client.start(buyer, 40)
    await until(lambda: swarm.receipt_counts(run=hung.run_id).get("tool.result"))
    while "buyer sleeps for 1d" not in (await hung.status())["doing"]:
        await asyncio.sleep(0.01)
    await lost(client, hung)
    del broken[40]

    listed = cli("runs", "--status", "Failed", "--json").objects
    assert [each["id"] for each in listed] == [first.run_id, overtaken.run_id]
    assert swarm.why(first.run_id).remedies[-1].command == f"pinfold retry {first.run_id[:12]}"
    await asyncio.to_thread(cli, "retry", first.run_id[:12])
    assert await first.result() == 10
    assert await retried(client, hung) == 40

    with pytest.raises(pinfold.Invalid, match="is completed"):
        await client.retry(first.id)
    with pytest.raises(pinfold.Invalid, match="has gone on without it"):
        await client.retry(overtaken.id)
    stopped = await failed(client, 50)
    swarm.revoke_agent("buyer")
    with pytest.raises(pinfold.Denied):
        await client.retry(stopped.id)

    assert sorted(paid) == [10, 11, 20, 30, 31, 40, 41, 50]
    assert swarm.receipt_counts(kind="run.retry") == {"run.retry": 2}
    assert "Did you mean 'failed'" in cli("runs", "--status", "faild", code=1).err
