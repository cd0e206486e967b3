"""Whole runs of format 1, kept without their stores. Carried over, each ends as it did, and takes no step again."""

import json
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter

from pinfold.migrations.format_1 import history, journal
from pinfold.model.content import Content
from pinfold.model.runs import RunOrigin, RunStart, run_id
from pinfold.store import resumed, tables
from pinfold.store.records import RunAgentRow, StepRow
from pinfold.swarm.swarm import core_of
from tests.released.histories import in_workflows, journalled
from tests.runs.support import PERMIT

KEPT = Path(__file__).with_name("histories")


@pytest.mark.parametrize("name", ["planner", "treasurer", "triage", "graph", "crew"])
async def test_a_finished_run_is_answered_from_its_old_record(swarm, name):
    kept = json.loads((KEPT / f"{name}.json").read_text())
    code, core = journalled if "journal" in kept else in_workflows, core_of(swarm)
    events = WorkflowHistory.from_json(name, kept.get("history", kept)).events
    past = await history.read(events, DataConverter.default)
    (ending,) = await DataConverter.default.decode(
        events[-1].workflow_execution_completed_event_attributes.result.payloads
    )
    await swarm.deploy(code.app, model=code.SCRIPT)
    swarm.govern(PERMIT)

    execution = events[0].workflow_execution_started_event_attributes.first_execution_run_id
    origin = RunOrigin(workflow_id=name, execution=execution, session=past.request.get("session"))
    content, run = Content.of(origin.model_dump(exclude_none=True), "the origin"), run_id(execution)
    core.actor(name).submit(RunStart, None, content, run=run, app=code.app.name, origin_digest=content.digest)

    def carry_over(tx):
        for step, entry in kept.get("journal", {}).items():
            tables.steps.insert(tx, StepRow(run, step, entry.encode()))
        if name == "triage":  # As its handoff did.
            tables.run_agents.insert(tx, RunAgentRow(run, "billing"))
        journal.carry_over(tx, tables.runs.get(tx, id=run), past, tx.now)
        resumed.ask_for_workflow(tx, run, "retried")

    core.database.write(carry_over)
    await (await swarm.client(name).attach(run)).result()

    assert (await swarm.temporal.get_workflow_handle(name).result())["output"] == ending["output"]
    assert code.SCRIPT.turns == journalled.effects == []
    # The store that knew of the sub-agent's call is not kept, so that one is claimed anew.
    assert [each.evidence["tool"] for each in swarm.receipts(kind="tool.call")] == ["audit"] * (name == "triage")
    assert list(swarm.receipts(kind="envelope.send")) == []
