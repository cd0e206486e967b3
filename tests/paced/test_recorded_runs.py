import json

import pytest
from temporalio.client import WorkflowHistory
from temporalio.testing import ActivityEnvironment

from pinfold.activities.paced import Advance, PacedActivities
from pinfold.store import tables
from pinfold.store.records import StepRow
from pinfold.swarm.swarm import core_of
from pinfold.worker.workers import replayer
from tests.paced.recorded import OUTPUTS, RUNS, SCRIPT, app, effects


@pytest.mark.parametrize("name", OUTPUTS)
async def test_a_recorded_run_comes_to_its_end_with_no_new_step(swarm, name):
    core, catalog, kept = core_of(swarm), app.catalog(SCRIPT), json.loads((RUNS / f"{name}.json").read_text())
    rows = [StepRow(kept["run"], step, entry.encode()) for step, entry in kept["journal"].items()]
    core.database.write(lambda tx: [tables.steps.insert(tx, row) for row in rows])

    worker = ActivityEnvironment(client=swarm.temporal)
    resumed = await worker.run(PacedActivities(core, catalog).find_steps, Advance(run=kept["run"]))
    await replayer(core, catalog).replay_workflow(WorkflowHistory.from_json(name, kept["history"]))

    assert (resumed.next, resumed.finished.output) == ((), OUTPUTS[name])
    assert effects == SCRIPT.turns == []
