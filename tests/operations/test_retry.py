import asyncio
import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError

import pinfold
from pinfold.store import steps, tables
from pinfold.swarm.swarm import core_of
from pinfold.worker.wakeups import Wakeups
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
    except pinfold.PinfoldError as error:
        if task.get("undoes"):
            await pinfold.call(pay, amount=-1)
        raise RuntimeError("it did not ship") from error


@app.agent
async def splitter(names_all: bool) -> None:
    calls = (pinfold.call(ship, order=order) for order in ("A1", "A2"))
    if errors := [each for each in await asyncio.gather(*calls, return_exceptions=True) if each != "done"]:
        raise ExceptionGroup("not shipped", errors) if names_all else errors[0]


@app.tool
async def dispatch(order: str, by: str) -> str:
    await pinfold.call(pay, amount=2)
    if by == "send":
        await pinfold.send("buyer", order)
        return "done"
    return await pinfold.call(ship if by == "ship" else fetch, order=order)


@app.agent
async def dispatcher(by: str) -> str:
    return await pinfold.call(dispatch, order="A1", by=by)


@app.agent
async def insistent() -> str:
    try:
        return await pinfold.call(ship, order="A1")
    except pinfold.Denied:
        return await pinfold.call(ship, order="A1")


@app.tool
def book(reference: str) -> str:
    paid.append(reference)
    return reference


@app.agent
async def bookkeeper() -> list[str]:
    booked = [await pinfold.call(book, reference=reference) for reference in broken["references"]]
    if "ledger" in broken:
        raise ValueError("a slip")
    return booked


@app.agent
async def fetcher() -> str:
    return await pinfold.call(fetch, order=broken["order"])


@app.agent
async def stamper() -> None:
    await asyncio.gather(pinfold.call(book, reference=str(uuid.uuid4())), pinfold.call(fetch, order="ledger"))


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
    return (await pinfold.ask("expert", "Why?")).payload


@pytest.fixture
async def client(temporal, project):
    for each in (paid, broken, tried):
        each.clear()
    with pinfold.Swarm.create(reconcile_interval="200ms", resume_timeout="500ms") as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            govern(client)
            yield client
        assert swarm.verify().warnings == ()


async def not_shipped(client, tool, **task):
    """Its error has none of the words of its step's."""
    return await ended(await client.start(shipper, {"order": "A1", "tool": tool, **task}), "did not ship")


def endings(client):
    return [each.evidence["status"] for each in client.swarm.receipts(kind="run.finish")]


async def test_an_idempotent_tool_whose_error_ended_the_run_is_called_anew_by_each_retry(client):
    broken["A1"] = "raises"
    run = await not_shipped(client, "fetch")
    await ended(await client.retry(run.id), "did not ship")
    broken.clear()

    assert await retried(client, run) == "done"

    assert (tried, paid, endings(client)) == (["A1"] * 3, [1], ["failed", "failed", "completed"])


async def test_another_tool_is_called_anew_only_by_order_and_its_own_sends_are_not_repeated(client, cli):
    broken["A1"] = "raises"
    run = await not_shipped(client, "ship")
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
    run = await not_shipped(client, tool)
    await ended(await client.retry(run.id), "did not ship")
    govern(client)

    assert await retried(client, run) == "done"

    assert (paid, endings(client)) == ([1], ["failed", "failed", "completed"])
    assert client.swarm.receipt_counts()["constitution.evaluate.deny"] == 2
    assert len(client.swarm.inbox("buyer")) == 1


@pytest.mark.parametrize("happened", [True, False])
async def test_an_unknown_outcome_is_resolved_first_and_that_decides_whether_the_tool_runs(client, happened):
    broken["A1"] = "hangs"
    run = await not_shipped(client, "ship")
    broken.clear()
    with pytest.raises(pinfold.Invalid, match="pinfold resolve"):
        await client.retry(run.id, rerun_tool=True)
    (unknown,) = client.swarm.unknown_outcomes()
    client.swarm.resolve(unknown.id, happened=happened)

    result = await retried(client, run)

    assert (result == "done", len(tried)) == ((False, 1) if happened else (True, 2))


async def test_a_run_that_lost_a_result_goes_on_once_the_call_is_resolved(client):
    broken["A1"] = "says too much"
    run = await not_shipped(client, "ship")
    (unknown,) = client.swarm.unknown_outcomes()
    client.swarm.resolve(unknown.id, happened=True)

    assert "took effect" in await retried(client, run)
    assert len(tried) == 1


@pytest.mark.parametrize("happened", [True, False])
async def test_a_call_that_an_unknown_outcome_blocked_is_made_only_if_that_one_did_not_happen(client, happened):
    broken["A1"] = "hangs"
    run = await ended(await client.start(insistent), "may or may not")
    broken.clear()
    with pytest.raises(pinfold.Invalid, match="pinfold resolve"):
        await client.retry(run.id)
    client.swarm.resolve(client.swarm.unknown_outcomes()[0].id, happened=happened)

    await retried(client, run)

    assert len(tried) == (1 if happened else 2)


@pytest.mark.parametrize("by", ["fetch", "ship", "send"])
async def test_the_failure_that_a_tool_passed_on_is_taken_again_and_its_other_steps_are_not(client, by):
    broken["A1"] = "raises"
    govern(client, "SendEnvelope" if by == "send" else None)
    run = await ended(await client.start(dispatcher, by), "forbids" if by == "send" else "backend is down")
    broken.clear()
    govern(client)

    assert (await retried(client, run, rerun_tool=True), paid) == ("done", [2])
    assert len(client.swarm.inbox("buyer")) == (by != "fetch")


@pytest.mark.parametrize("names_all", [False, True])
async def test_of_refusals_at_once_those_that_the_error_names_are_judged_anew(client, names_all):
    govern(client, "tool:ship")
    run = await ended(await client.start(splitter, names_all), "forbids")
    govern(client)

    if not names_all:
        await ended(await client.retry(run.id), "forbids")
    await retried(client, run)

    assert sorted(tried) == ["A1", "A2"]


async def test_an_error_that_the_run_got_past_stands_though_it_has_the_same_words(client):
    broken.update(card="raises", address="raises")
    run = await ended(await client.start(careful), "backend is down")
    broken.clear()

    assert (await retried(client, run), paid, tried) == ("done", [2], ["card", "address", "address"])


async def test_a_run_that_had_undone_its_work_does_not_pass_for_complete_without_the_operators_word(client):
    broken["A1"] = "raises"
    run = await not_shipped(client, "fetch", undoes=True)
    broken.clear()

    await ended(await client.retry(run.id), 'ended before it came again to .shipper calls pay. with {"amount": -1}')

    assert (await retried(client, run, skip_recorded=True), paid, tried) == ("done", [1, -1], ["A1"] * 2)


async def diverged(client, now):
    broken.update(references=["a", "b"], ledger="raises")
    run = await ended(await client.start(bookkeeper), "a slip")
    broken.clear()
    broken["references"] = now
    with pytest.raises(pinfold.RunDiverged, match="--skip-recorded"):
        await retried(client, run)
    assert paid == ["a", "b"]
    return run


async def test_a_run_that_diverged_goes_on_once_its_code_is_rolled_back(client):
    run = await diverged(client, ["a", "x"])
    await ended(await client.retry(run.id), 'reference was "b", and is "x"')
    broken["references"] = ["a", "b"]

    assert (await retried(client, run), paid) == (["a", "b"], ["a", "b"])


async def test_on_the_operators_word_recorded_steps_answer_the_changed_ones(client, cli):
    run = await diverged(client, ["x", "y", "z"])

    await asyncio.to_thread(cli, "retry", run.run_id, "--use-recorded")

    assert (await run.result(), paid) == (["a", "b", "z"], ["a", "b", "z"])
    *_, word = client.swarm.receipts(kind="run.retry")
    assert (word.evidence["recorded"], word.request["recorded"], word.request["signer"]) == ("use", "use", "operator")


async def test_on_the_operators_word_a_changed_step_is_taken_too_and_the_next_needs_another(client):
    run = await diverged(client, ["x", "y"])

    await ended(await client.retry(run.id, skip_recorded=True), 'was "b", and is "x"')
    assert paid == ["a", "b"]

    assert (await retried(client, run, skip_recorded=True), paid) == (["x", "y"], ["a", "b", "x", "y"])


async def test_a_failed_call_is_made_with_mended_arguments_only_in_place_of_a_skipped_one(client):
    broken.update(order="A1", A1="raises")
    run = await ended(await client.start(fetcher), "backend is down")
    broken["order"] = "A2"
    await ended(await client.retry(run.id), 'order was "A1", and is "A2"')

    with pytest.raises(pinfold.Invalid, match="no result to use"):
        await client.retry(run.id, use_recorded=True)
    assert (await retried(client, run, skip_recorded=True), tried) == ("done", ["A1", "A2"])


async def test_the_operators_word_is_only_for_a_run_that_diverged(client):
    run = await failed(client, 10)

    with pytest.raises(pinfold.Invalid, match="did not diverge"):
        await client.retry(run.id, use_recorded=True)
    with pytest.raises(pinfold.Invalid, match="both used and skipped"):
        await client.retry(run.id, use_recorded=True, skip_recorded=True)
    assert client.swarm.runs()[0].status == "failed"


async def test_a_call_beside_the_failed_one_is_not_repeated_with_another_random_id(client):
    broken["ledger"] = "raises"
    run = await ended(await client.start(stamper), "backend is down")
    broken.clear()

    await ended(await client.retry(run.id), "no longer follows its record")

    assert len(paid) == 1


async def test_a_call_that_did_not_happen_need_not_be_reached_but_its_new_call_must(client):
    broken.update(A1="hangs")
    run = await not_shipped(client, "ship")
    client.swarm.resolve(client.swarm.unknown_outcomes()[0].id, happened=False)

    def owed():
        events = core_of(client.swarm).database.read(lambda tx: steps.events_of(tx, run.run_id))
        return [each.what for each in events if each.kind == "effect" and not each.is_excused]

    assert owed() == ["shipper calls pay"]
    broken.clear()
    assert await retried(client, run) == "done"
    assert owed() == ["shipper calls pay", "shipper calls ship"]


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


async def test_a_retried_run_stays_open_until_a_worker_can_start_its_workflow(client, monkeypatch):
    async def unreachable(*_):
        raise pinfold.Unavailable("Temporal is down")

    run = await failed(client, 10)
    with monkeypatch.context() as outage:
        outage.setattr(Wakeups, "resume", unreachable)
        again = await client.retry(run.id)
        with pytest.raises(pinfold.Unavailable):
            await reconcile(client)
        assert (await again.status())["doing"] == ["Waits for a worker to resume it"]
        core_of(client.swarm).database.write(lambda tx: [tables.wakeups.delete(tx, target=run.run_id)])

    assert await again.result() == 10
    assert (endings(client), paid) == (["failed", "completed"], [10, 11])


async def test_a_retried_run_is_found_and_cancelled_by_any_handle(client):
    run = await failed(client, 10)
    broken[10] = "hangs"
    await client.retry(run.id)
    await sleeping(await client.attach(run.id))

    await run.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await (await client.attach(run.run_id)).result()


async def test_only_the_operator_can_give_a_run_a_new_workflow(client):
    run = await failed(client, 10)
    broken[20] = "hangs"
    await sleeping(other := await client.start(buyer, 20))

    for target, words in ((run, "has ended as failed"), (other, "no run")):
        resume = {"agent": "buyer", "resume": target.run_id}
        with pytest.raises(WorkflowFailureError) as failure:
            await client._temporal.execute_workflow("AgentRun", resume, id=run.id, task_queue="retried")
        assert words in str(failure.value.cause)

    await ended(run, "a slip")
    assert (await retried(client, run), paid) == (10, [10, 20, 11])


async def reset_to_each_task(client, run):
    """Yields after each reset, from the last workflow task to the first."""
    history = await run._workflow().fetch_history()
    first = history.events[0].workflow_execution_started_event_attributes.original_execution_run_id
    for event in reversed(history.events):
        if event.HasField("workflow_task_completed_event_attributes"):
            request = ResetWorkflowExecutionRequest(
                namespace=client._temporal.namespace,
                workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=first),
                workflow_task_finish_event_id=event.event_id,
                request_id=str(uuid.uuid4()),
            )
            await client._temporal.workflow_service.reset_workflow_execution(request)
            yield


async def test_no_reset_of_an_open_failed_or_retried_run_repeats_an_effect(client):
    broken[10] = "hangs"
    await sleeping(run := await client.start(buyer, 10))
    async for _ in reset_to_each_task(client, run):
        await sleeping(run)
    await lost(client, run)
    broken[10] = "raises"
    await ended(await client.retry(run.id), "a slip")
    del broken[10]

    async for _ in reset_to_each_task(client, run):
        with pytest.raises(WorkflowFailureError):
            await run._workflow().result()
    assert paid == [10]
    assert await retried(client, run) == 10
    async for _ in reset_to_each_task(client, run):
        await run._workflow().result()

    assert (paid, endings(client), await run.result()) == ([10, 11], ["lost", "failed", "completed"], 10)


async def sleeping(run):
    while "buyer sleeps for 1d" not in (await run.status())["doing"]:
        await asyncio.sleep(0.01)


async def test_a_retried_run_whose_new_execution_is_terminated_is_closed_at_once(client):
    run = await failed(client, 10)
    broken[10] = "hangs"

    await sleeping(await client.retry(run.id))
    await lost(client, run)

    assert endings(client) == ["failed", "lost"]


async def test_runs_are_listed_and_retried_once_their_code_is_mended(client, cli):
    swarm = client.swarm
    first, overtaken = await failed(client, 10, session="a"), await failed(client, 20, session="b")
    await client.run(buyer, 30, session="b")
    broken[40] = "hangs"
    hung = await client.start(buyer, 40)
    await until(lambda: swarm.receipt_counts(run=hung.run_id).get("tool.result"))
    await sleeping(hung)
    await lost(client, hung)
    del broken[40]

    listed = cli("runs", "--status", "Failed", "--json").objects
    assert [each["id"] for each in listed] == [first.run_id, overtaken.run_id]
    assert "a slip" in cli("runs", first.run_id[:12], "--json").json["error"]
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
