"""A swarm and its Temporal namespace are bound to each other, on a real server."""

import asyncio
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode, WorkflowService
from temporalio.worker import Worker

import pinfold
from pinfold.activities import binding
from pinfold.activities.binding import MARKER_ID, confirm
from pinfold.client.connection import configured_cluster, connect_unchecked
from pinfold.model.binding import WrongTemporal
from pinfold.model.runs import RunStatus
from pinfold.model.settings import Settings
from pinfold.store import tables
from pinfold.store.records import WakeupRow
from pinfold.swarm import backups
from pinfold.swarm.swarm import core_of
from pinfold.worker.checkup import examine
from pinfold.worker.ports import free_port
from pinfold.worker.reconciler import Reconciler
from pinfold.worker.server import embedded_server
from pinfold.worker.up import start
from pinfold.worker.wakeups import Wakeups
from pinfold.worker.workers import app_worker
from tests.binding.support import bind
from tests.cli.harness import PERMIT_ALL, write
from tests.faults.wires import Wire
from tests.plugin import billing
from tests.runs.support import until

app = pinfold.App("shop", constitution=None)


@app.agent
async def greeter() -> str:
    return "hello"


@app.agent
async def waiter() -> str:
    return (await pinfold.ask("greeter", "may I?")).payload


@pytest.fixture(autouse=True)
def watchful(monkeypatch):
    monkeypatch.setattr(binding, "_WATCH_SECONDS", 0.05)


@pytest.fixture
def founded():
    """Makes swarms that have the app."""
    with ExitStack() as stack:

        def found(home, **settings):
            swarm = stack.enter_context(pinfold.Swarm.create(home, **settings))
            swarm.apply(app)
            swarm.activate(write("rules.cedar", PERMIT_ALL))
            return swarm

        yield found


@pytest.fixture
def ours(founded):
    return founded(".pinfold")


async def greets(swarm):
    async with pinfold.up(app, swarm=swarm) as client:
        return await client.run(greeter) == "hello"


async def left_waiting(swarm):
    async with pinfold.up(app, swarm=swarm) as client:
        run = await client.start(waiter)
        await until(lambda: swarm.inbox("greeter"))
    return run


async def unchecked(swarm):
    return await connect_unchecked(core_of(swarm), configured_cluster())


async def findings(swarm):
    found = await asyncio.to_thread(list, examine(core_of(swarm)))
    return {each.check: (each.status, each.message) for each in found}


def statuses(swarm):
    return [run.status.value for run in swarm.runs()]


def plugged(swarm, client):
    swarm.apply(billing.app)
    plugin = pinfold.WorkerPlugin(billing.app, swarm=swarm)
    return Worker(client, task_queue="own", activities=[billing.charge], plugins=[plugin], build_id="test")


async def test_on_another_temporal_nothing_is_started_closed_or_dropped(founded, elsewhere, monkeypatch, database_url):
    swarm, home = founded(".pinfold", database_url=database_url), await elsewhere()
    core, run = core_of(swarm), await left_waiting(swarm)
    core.database.write(lambda tx: tables.wakeups.insert(tx, WakeupRow("reply", run.run_id)))
    await elsewhere()
    other = await unchecked(swarm)
    client = pinfold.Client(swarm, other, None)
    handle, before = await client.attach(run.id), swarm.receipt_counts()

    for attempt in (
        lambda: pinfold.connect(app, swarm=swarm),
        lambda: greets(swarm),
        start(swarm, app.catalog(), "worker").__aenter__,
        lambda: client.start("greeter"),
        lambda: client.attach("unknown"),
        lambda: anext(handle.events(after=1000)),
        handle.result,
        handle.cancel,
        handle.status,
        Reconciler(core, other, Wakeups(core, other)).reconcile,
        Wakeups(core, other).drain,
    ):
        with pytest.raises(WrongTemporal, match=f"bound to the namespace '{home}'.*`pinfold bind`"):
            await attempt()

    assert (statuses(swarm), swarm.receipt_counts()) == (["running"], before)
    assert len(core.database.read(tables.wakeups.all)) == 1
    with pytest.raises(RPCError, match="not found"):
        await other.get_workflow_handle(MARKER_ID).describe()
    found = await findings(swarm)
    assert (found["binding"][0], found["temporal"][0]) == ("ok", "failed")
    assert all(home in found[check][1] for check in ("binding", "temporal"))


async def test_a_retry_on_another_temporal_opens_nothing(ours, elsewhere):
    await elsewhere()
    run = await left_waiting(ours)
    core_of(ours).gate.close_orphan(run.run_id, RunStatus.LOST, "terminated")
    await elsewhere()

    with pytest.raises(WrongTemporal):
        await pinfold.Client(ours, await unchecked(ours), None).retry(run.id)
    assert statuses(ours) == ["lost"]


def test_a_shell_without_the_clusters_address_is_refused(ours, elsewhere, monkeypatch, cli):
    home = asyncio.run(elsewhere())
    asyncio.run(left_waiting(ours))
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    write("app.py", "import pinfold\napp = pinfold.App('other', constitution=None)\n@app.agent\nasync def idle(): ...")

    refused = cli("run", "idle", "x", code=1)

    assert f"bound to the namespace '{home}'" in refused.err
    assert "has reached the embedded server" in refused.err
    assert statuses(ours) == ["running"]
    with pytest.raises(pinfold.Unavailable, match=f"The swarm is bound to the namespace '{home}'"):
        asyncio.run(pinfold.connect(swarm=ours))


@pytest.mark.parametrize("is_bound", [False, True])
async def test_a_namespace_that_does_not_exist_is_named(ours, elsewhere, monkeypatch, is_bound):
    home = await elsewhere()
    if is_bound:
        await pinfold.connect(swarm=ours)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "defualt")

    with pytest.raises(WrongTemporal, match=r"the namespace 'defualt' at \S+ does not exist"):
        await greets(ours)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", home)
    assert await greets(ours)


async def test_another_swarm_cannot_use_the_namespace(ours, founded, elsewhere):
    await elsewhere()
    await pinfold.connect(swarm=ours)
    theirs = founded("theirs")

    async def own_worker():
        async with plugged(theirs, await TemporalClient.connect(**configured_cluster())):
            await asyncio.Event().wait()

    for attempt in pinfold.connect(app, swarm=theirs), greets(theirs), own_worker():
        with pytest.raises(WrongTemporal, match=f"belongs to another swarm, '{ours.id}'"):
            await asyncio.create_task(attempt)
    assert "not bound yet" in (await findings(theirs))["binding"][1]


async def test_a_worker_that_polls_another_swarms_namespace_starts_none_of_its_runs(ours, founded, elsewhere, caplog):
    await elsewhere()
    await pinfold.connect(swarm=ours)
    await elsewhere()
    run = await (await pinfold.connect(swarm=(theirs := founded("theirs")))).start("greeter")

    async with app_worker(core_of(ours), await unchecked(ours), app.catalog()):
        await until(lambda: "belongs to another swarm" in caplog.text)

    assert ours.runs() == theirs.runs() == []
    events = (await run._workflow().fetch_history()).events
    assert events[-1].HasField("timer_started_event_attributes")  # After which its own worker tries.


async def test_the_same_namespace_under_another_address_is_the_same(ours, elsewhere, address, monkeypatch):
    await elsewhere()
    await left_waiting(ours)

    async with Wire(int(address.rpartition(":")[2])).serving() as proxy:
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"localhost:{proxy.port}")
        assert await greets(ours)
        assert not (await bind(ours)).changed


async def test_first_processes_that_race_agree_on_one_namespace(founded, elsewhere, database_url):
    swarm, connections = founded(".pinfold", database_url=database_url), []
    for _ in range(2):
        await elsewhere()
        connections += [await unchecked(swarm) for _ in range(3)]

    errors = await asyncio.gather(*(confirm(core_of(swarm), each) for each in connections), return_exceptions=True)

    refused = [isinstance(error, WrongTemporal) for error in errors]
    assert refused in ([True] * 3 + [False] * 3, [False] * 3 + [True] * 3)
    assert errors.count(None) == 3


async def test_of_swarms_that_race_for_a_namespace_one_gets_it(founded, elsewhere):
    await elsewhere()
    connecting = [pinfold.connect(swarm=founded(name)) for name in "abc"]

    outcomes = await asyncio.gather(*connecting, return_exceptions=True)

    assert sorted(type(each).__name__ for each in outcomes) == ["Client", "WrongTemporal", "WrongTemporal"]


async def test_a_process_that_died_between_the_marker_and_the_store_blocks_nobody(ours, elsewhere):
    async def die(*arguments):
        await mark(*arguments)
        raise ProcessLookupError

    await elsewhere()
    mark = binding._Namespace.mark
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ProcessLookupError):  # noqa: PT012
        patch.setattr(binding._Namespace, "mark", die)
        await pinfold.connect(swarm=ours)
    assert "not bound yet" in (await findings(ours))["binding"][1]

    await pinfold.connect(swarm=ours)

    assert "is bound to" in (await findings(ours))["binding"][1]


async def test_a_marker_that_was_terminated_or_deleted_is_put_back(ours, elsewhere):
    await elsewhere()
    temporal = (await pinfold.connect(swarm=ours))._temporal
    marker = temporal.get_workflow_handle(MARKER_ID)

    await marker.terminate()
    await pinfold.connect(swarm=ours)
    assert (await marker.describe()).status is WorkflowExecutionStatus.RUNNING

    # Temporal takes up to a minute to delete a workflow, so this only says that it has.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binding, "MARKER_ID", "deleted")
        await pinfold.connect(swarm=ours)
    assert (
        await (await temporal.get_workflow_handle("deleted").describe()).memo()
        == await (await marker.describe()).memo()
    )


async def test_credentials_need_not_describe_or_list(ours, founded, elsewhere, monkeypatch):
    async def denied(*_, **__):
        raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")

    for call in "describe_namespace", "update_namespace", "list_workflow_executions":
        monkeypatch.setattr(WorkflowService, call, denied)
    await elsewhere()
    assert await greets(ours)

    with pytest.raises(WrongTemporal, match="belongs to another swarm"):
        await pinfold.connect(swarm=founded("theirs"))
    await elsewhere()
    with pytest.raises(WrongTemporal, match="is bound to"):
        await pinfold.connect(swarm=ours)


async def test_a_worker_stops_and_closes_nothing_when_its_server_is_replaced(founded, temporal, monkeypatch):
    swarm, port = founded(".pinfold", reconcile_interval="50ms"), free_port()
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")

    async def work():
        async with pinfold.up(app, swarm=swarm) as client:
            await client.start(waiter)
            await asyncio.Event().wait()

    async with embedded_server(Path("first"), port=port, ui=False):
        worker = asyncio.create_task(work())
        await until(lambda: swarm.inbox("greeter"))
    async with embedded_server(Path("second"), port=port, ui=False):
        with pytest.raises(WrongTemporal, match="wiped or replaced"):
            await worker

    assert statuses(swarm) == ["running"]


async def test_workers_and_clients_stop_once_the_swarm_has_moved(ours, elsewhere):
    await elsewhere()
    client, ready = await pinfold.connect(swarm=ours), []

    async def work(worker):
        async with worker:
            ready.append(worker)
            await asyncio.Event().wait()

    own = plugged(ours, await TemporalClient.connect(**configured_cluster()))
    workers = [asyncio.create_task(work(each)) for each in (own, pinfold.up(app, swarm=ours))]
    await until(lambda: len(ready) == 2 and own.is_running)
    home = await elsewhere()
    await bind(ours)

    for stopped in (*workers, client.start("greeter")):
        with pytest.raises(WrongTemporal, match=f"bound to the namespace '{home}'"):
            await stopped


async def test_the_embedded_server_may_be_wiped_only_while_no_run_is_open(ours, temporal):
    assert await greets(ours)
    shutil.rmtree(ours.home / "temporal")
    await left_waiting(ours)
    shutil.rmtree(ours.home / "temporal")

    with pytest.raises(WrongTemporal, match=r"has 1 open run that the embedded server .* does not have"):
        await greets(ours)
    assert statuses(ours) == ["completed", "running"]


async def test_a_move_says_what_becomes_of_open_runs(ours, elsewhere, cli, monkeypatch):
    first = await elsewhere()
    run = await left_waiting(ours)
    await elsewhere()

    refused = await asyncio.to_thread(cli, "bind", code=1)
    assert f"does not have: {run.run_id[:12]}" in refused.err
    assert first in (await findings(ours))["binding"][1]

    moved = await asyncio.to_thread(cli, "bind", "--abandon-runs")
    assert f"will close 1 open run as lost. What they did stays done:\n  {run.run_id[:12]}" in moved.out
    assert not (await asyncio.to_thread(cli, "bind", "--json")).json["changed"]
    async with pinfold.up(app, swarm=ours) as client:
        await until(lambda: statuses(ours) == ["lost"])
        assert await client.run(greeter) == "hello"

        # Its workflow is still open there, and would go on.
        monkeypatch.setenv("TEMPORAL_NAMESPACE", first)
        with pytest.raises(pinfold.Invalid, match=f"must not run: {run.id}"):
            await bind(ours)

        await ours.agent("greeter").send("waiter", "yes", in_reply_to=ours.inbox("greeter")[0].id)
        assert await (await client.retry(run.id)).result() == "yes", "A retry needs no history."


async def test_a_mistaken_move_can_be_undone_until_a_worker_starts(ours, elsewhere, monkeypatch):
    first = await elsewhere()
    run = await left_waiting(ours)
    await elsewhere()
    await bind(ours, abandon_runs=True)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", first)

    assert (await bind(ours)).lost == ()

    await ours.agent("greeter").send("waiter", "yes", in_reply_to=ours.inbox("greeter")[0].id)
    async with pinfold.up(app, swarm=ours) as client:
        assert await (await client.attach(run.id)).result() == "yes"


async def test_a_move_needs_the_operators_key(ours, elsewhere):
    await elsewhere()
    core_of(ours).keyring.operator_file.unlink()

    with pinfold.Swarm.open() as as_a_worker, pytest.raises(pinfold.Invalid, match="operator"):
        await bind(as_a_worker)


async def listed(temporal, run):
    while run.id not in [each.id async for each in temporal.list_workflows()]:
        await asyncio.sleep(0.05)


async def test_a_deleted_swarms_namespace_is_taken_over_once_its_runs_have_ended(ours, founded, elsewhere):
    await elsewhere()
    client = await pinfold.connect(swarm=(gone := founded("gone")))
    await listed(client._temporal, run := await client.start("greeter"))

    with pytest.raises(pinfold.Invalid, match="add --take-over"):
        await bind(ours)
    with pytest.raises(pinfold.Invalid, match=f"must not run: {run.id}"):
        await bind(ours, take_over=True)
    await run._workflow().terminate()
    await bind(ours, take_over=True)

    assert await greets(ours)
    with pytest.raises(WrongTemporal, match=f"belongs to another swarm, '{ours.id}'"):
        await pinfold.connect(swarm=gone)


async def test_a_restored_store_is_not_bound_and_does_not_pass_for_the_original(ours, elsewhere):
    await elsewhere()
    await left_waiting(ours)
    backups.back_up(core_of(ours), Path("backup"), True, None)
    backups.restore(Path("backup"), Settings.load(home="restored"), None)

    with pinfold.Swarm.open("restored") as restored, pinfold.Swarm.open("backup") as backup:
        for copy in restored, backup:
            with pytest.raises(WrongTemporal, match="another copy of this swarm's store"):
                await pinfold.connect(swarm=copy)
        await elsewhere()
        assert await greets(restored)
        assert [(run.status, run.held) for run in restored.runs()] == [("running", True), ("completed", False)]
    assert statuses(ours) == ["running"]


async def test_a_copy_from_before_the_binding_does_not_pass_for_the_original(ours, elsewhere):
    """Such as the backup that an earlier Pinfold made, which has no mark of being one."""
    await elsewhere()
    backups.back_up(core_of(ours), Path("backup"), True, None)
    await left_waiting(ours)

    with pinfold.Swarm.open("backup") as older:
        core_of(older).database.write(lambda tx: tables.swarm.update(tx, {"id": ours.id}, temporal=None))
        with pytest.raises(WrongTemporal, match="another copy of this swarm's store"):
            await pinfold.connect(swarm=older)
