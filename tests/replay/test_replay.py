import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.workflow import NondeterminismError

import pinfold
from pinfold.swarm.swarm import core_of
from pinfold.worker.workers import replayer
from pinfold.workflows import agent_run
from tests.replay.recorded import HISTORIES

RUNS = ["waits", "turn-and-approval", "cancelled", "denied", "continued", "resumed"]


@pytest.fixture
def core(tmp_path):
    with pinfold.Swarm.create(tmp_path) as swarm:
        yield core_of(swarm)


def history(name):
    return WorkflowHistory.from_json(name, (HISTORIES / f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["chain", *(f"run-{each}" for each in RUNS)])
async def test_a_recorded_history_replays(core, name, monkeypatch):
    if name == "run-continued":  # It was recorded so, to keep it short.
        monkeypatch.setattr(agent_run, "MOST_EVENTS", 0)

    await replayer(core).replay_workflow(history(name))


async def test_a_history_does_not_replay_on_a_changed_workflow(core, monkeypatch):
    monkeypatch.setattr(agent_run.AgentRun, "_take_steps", lambda *_: workflow.sleep(1))

    with pytest.raises(NondeterminismError):
        await replayer(core).replay_workflow(history("run-waits"))
