import json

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


@pytest.mark.parametrize(
    ("name", "calls"), [("run-of-planner", 2), ("run-of-clerk", 0), ("run-of-triage", 2), ("chain", 0)]
)
async def test_a_recorded_history_replays_and_its_steps_keep_their_names(core, monkeypatch, name, calls):
    named, name_step = [], Steps.name
    monkeypatch.setattr(Steps, "name", lambda *intent: named.append(name_step(*intent)) or named[-1])

    await replayer(core, app.catalog(SCRIPT)).replay_workflow(history(name))

    # Temporal compares only the kinds of steps. Under a new name, a step in flight would act a second time.
    scheduled = (event.activity_task_scheduled_event_attributes for event in history(name).events)
    recorded = {
        json.loads(each.input.payloads[0].data)["step"] for each in scheduled if each.activity_type.name == "call_tool"
    }
    assert len(recorded) == calls
    assert recorded <= set(named)
    assert SCRIPT.turns == []


async def test_a_changed_agent_does_not_replay(core):
    async def planner():
        await pinfold.sleep("1d")

    with pytest.raises(NondeterminismError):
        await replayer(core, pinfold.App("recorded", [planner], tools=[add]).catalog()).replay_workflow(
            history("run-of-planner")
        )
