"""Runs whose worker was killed under format 1 are carried over, whatever they were doing."""

import asyncio
import re
from collections import Counter
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowExecutionStatus

import pinfold
from pinfold.activities.converter import converter_for
from pinfold.migrations.format_1 import workflows
from pinfold.store import tables
from pinfold.swarm.swarm import core_of
from pinfold.worker.server import embedded_server
from tests.cli.conftest import temporal  # noqa: F401
from tests.released.killed import depot
from tests.released.runs import snapshot

KEPT = Path(__file__).with_name("killed") / "0001"
IDS = snapshot.manifest(KEPT)["workflows"]
DOWNTIME = timedelta(hours=1)
pytestmark = [pytest.mark.timeout(240), pytest.mark.usefixtures("temporal")]


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """Gives the swarm and a client of its Temporal, with no worker yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(depot.MODEL, "turns", [])
    depot.PRICE.write_text("100")

    @asynccontextmanager
    async def upgraded():
        with await snapshot.restore(KEPT, "", DOWNTIME) as swarm:
            async with embedded_server(snapshot.TEMPORAL, ui=False) as server:
                monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
                yield swarm, await TemporalClient.connect(server.address, data_converter=converter_for(core_of(swarm)))

    return upgraded


def new_effects():
    return Counter(depot.EFFECTS.read_text().splitlines()) - Counter(snapshot.manifest(KEPT)["effects"])


async def timer_of(server, name):
    """The first that the run's present workflow sets."""
    async for event in server.get_workflow_handle(IDS[name]).fetch_history_events(wait_new_event=True):
        if event.HasField("timer_started_event_attributes"):
            return event.timer_started_event_attributes.start_to_fire_timeout.ToTimedelta()
    return None


async def test_every_run_goes_on_from_where_it_was(upgraded, monkeypatch):
    monkeypatch.setenv("PINFOLD_RESUME_TIMEOUT", "10s")
    async with upgraded() as (swarm, server):
        depot.PRICE.write_text("120")
        client = await pinfold.connect(depot.app, swarm=swarm)
        runs = {name: await client.attach(id) for name, id in IDS.items()}
        early = asyncio.create_task(runs["manager"].result())
        plain = {
            name: asyncio.create_task(server.get_workflow_handle(IDS[name]).result())
            for name in ("ordered", "finishing")
        }

        async with pinfold.up(depot.app, swarm=swarm, model=depot.MODEL):
            assert (await plain["ordered"])["output"] == ["fast", "slow"]
            assert (await plain["finishing"])["output"] == await runs["finishing"].result() == "Done: do finishing"
            assert (await early).final_output == "booked and Done: book slow"
            assert await runs["own_timers"].result() == "rested"
            assert await runs["wiring"].result() == "outcome_unknown"
            assert await runs["upserting"].result() == 40_000
            assert await runs["asking"].result() == "Done: do a crate"
            assert await runs["retried"].result() == "Done: flaky plain"
            assert await runs["unstarted"].result() == "Done: do unstarted"
            assert (await runs["written"].result())["messages"][-1].text == "system said hush"
            assert (await runs["packing"].result())["messages"][-1].text == "second"
            assert (await runs["shipping"].result()).raw == "Done: ship crew"
            said = [
                item["content"]
                for item in (await runs["chatting"].result()).to_input_list()
                if item.get("role") == "user"
            ]
            assert said == ["hi", "book"]
            with pytest.raises(pinfold.RunCancelled):
                await runs["cancelled"].result()
            for name in ("napping", "impatient"):
                assert timedelta(minutes=115) < await timer_of(server, name) < timedelta(hours=2)
            with pytest.raises(pinfold.RunDiverged, match=r'what was "paying 100", and is "paying 120"'):
                await runs["repriced"].result()

        # The next worker has only what the first one journalled.
        async with pinfold.up(depot.app, swarm=swarm, model=depot.MODEL):
            question = next(each for each in swarm.inbox("supplier") if each.payload == "later?")
            await swarm.agent("supplier").send(question.sender, "in time", in_reply_to=question.id)
            assert await runs["impatient"].result() == "in time"
            assert await (await client.retry(IDS["repriced"], use_recorded=True)).result() == "Done: do paying 100"
            contexts = {
                name: (await runs[name].context()).done for name in ("ordered", "manager", "packing", "impatient")
            }

        assert contexts == {
            "ordered": ["do"] * 4,
            "manager": ["check", "book", "book"],
            "packing": ["pack"] * 2,
            "impatient": ["do"],
        }
        assert new_effects() == Counter(["upsert plain", "do a crate", "do unstarted", "do unbooking"])
        assert [each.payload for each in swarm.inbox("supplier")].count("a crate") == 1
        # Only the calls that had no answer yet.
        assert sorted((turn.agent, turn.step) for turn in depot.MODEL.turns) == [
            (agent, 1) for agent in ("chatting", "manager", "shipper", "slow")
        ]
        swarm.verify()


async def test_carrying_over_can_be_cut_short_and_shared_and_stops_what_it_cannot_read(upgraded):
    async with upgraded() as (swarm, server):
        core = core_of(swarm)
        opened = {run.workflow_id: run for run in core.database.read(tables.open_runs.all)}
        first_event = snapshot.histories(KEPT)["upserting"].events[0]
        stored = first_event.workflow_execution_started_event_attributes.input.payloads
        await asyncio.to_thread(lose_content, core, stored)

        async def die(*_):
            raise SystemError

        for point in ("_continue_as_new", "_unmark"):
            with mock.patch.object(workflows._Carrier, point, die), pytest.raises(SystemError):
                await workflows.carry_over_open_runs(core, server, "depot")
        await asyncio.gather(*(workflows.carry_over_open_runs(core, server, "depot") for _ in range(3)))

        stopped = opened.pop(IDS["upserting"])
        with pytest.raises(pinfold.RunFailed, match=f"the run {stopped.id[:12]} could not be carried over"):
            await (await (await pinfold.connect(swarm=swarm)).attach(stopped.id)).result()
        assert {(run.id, run.resume) for run in core.database.read(tables.open_runs.all)} == {
            (run.id, None) for run in opened.values()
        }
        for id, run in opened.items():
            first = await anext(server.get_workflow_handle(id).fetch_history_events())
            began = first.workflow_execution_started_event_attributes
            assert await server.data_converter.decode(began.input.payloads) == [{"agent": run.agent, "resume": run.id}]
            before = await server.get_workflow_handle(id, run_id=began.continued_execution_run_id).describe()
            assert before.status is WorkflowExecutionStatus.CONTINUED_AS_NEW
            assert "resume" not in str(await input_of(server, before))
        assert new_effects() == {}
        swarm.verify()


async def input_of(server, execution):
    first = await anext(server.get_workflow_handle(execution.id, run_id=execution.run_id).fetch_history_events())
    return await server.data_converter.decode(first.workflow_execution_started_event_attributes.input.payloads)


def lose_content(core, payloads):
    """Of a payload that travelled by reference."""
    reference = converter_for(core).payload_codec.opened(payloads[0])
    digest = re.search(rb"[0-9a-f]{64}", reference.data)[0].decode()
    core.database.write(lambda tx: tables.contents.delete(tx, digest=digest))
