import pytest
from temporalio.client import WorkflowHistory
from temporalio.workflow import NondeterminismError

import pinfold
from pinfold.app.acting import Steps
from pinfold.swarm.swarm import core_of
from pinfold.worker.workers import replayer
from tests.replay.recorded import HISTORIES, SCRIPT, add, app


@pytest.fixture
def core(tmp_path):
    with pinfold.Swarm.create(tmp_path) as swarm:
        yield core_of(swarm)


def history(name):
    return WorkflowHistory.from_json(name, (HISTORIES / f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["run-of-planner", "run-of-clerk", "run-of-triage", "run-of-treasurer", "chain"])
async def test_a_recorded_history_replays(core, name):
    await replayer(core, app.catalog(SCRIPT)).replay_workflow(history(name))

    assert SCRIPT.turns == []


async def test_a_history_does_not_replay_if_steps_get_other_names(core, monkeypatch):
    name_step = Steps.name
    monkeypatch.setattr(Steps, "name", lambda steps, *intent: name_step(steps, "changed", *intent))

    with pytest.raises(NondeterminismError):
        await replayer(core, app.catalog(SCRIPT)).replay_workflow(history("run-of-planner"))


async def test_a_changed_agent_does_not_replay(core):
    async def planner():
        await pinfold.sleep("1d")

    with pytest.raises(NondeterminismError):
        await replayer(core, pinfold.App("recorded", [planner], tools=[add]).catalog()).replay_workflow(
            history("run-of-planner")
        )
