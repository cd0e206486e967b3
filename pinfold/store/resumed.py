"""Runs that go on in a new workflow: after a retry, a restore, or the upgrade from format 1.

`ask_for_workflow` marks the run and leaves a wake-up. A worker then starts `AgentRun` with `resume`, under the run's
own workflow id, and `take_up` makes that workflow the run's own.
"""

from pinfold.model.errors import Invalid
from pinfold.model.runs import RunStatus
from pinfold.store import tables
from pinfold.store.records import ResumeReason, RunRow, WakeupRow
from pinfold.store.transaction import Transaction

awaiting_carry_over = tables.runs.query(
    tables.runs.select(tables.runs.c.finished_at.is_(None), tables.runs.c.resume == "format_1")
)


def ask_for_workflow(tx: Transaction, run_id: str, why: ResumeReason) -> None:
    """Has a worker start a new workflow for an open run, once it is not held and its old workflow has ended."""
    tables.runs.update(tx, {"id": run_id}, resume=why)
    tables.wakeups.insert(tx, WakeupRow("resume", run_id))


def take_up(tx: Transaction, run_id: str, workflow_id: str, first_execution: str) -> RunRow:
    """Makes a chain of executions the run's own. Safe to repeat, and then writes nothing.

    Raises `Invalid` unless the run is open, may go on and has that workflow id, since anyone who reaches Temporal can
    start or reset a workflow.
    """
    run = _checked(tables.runs.find(tx, id=run_id), run_id, workflow_id)
    if run.resume is None and run.first_execution == first_execution:
        return run
    tx.lock([run.agent])
    _checked(tables.runs.get(tx, id=run_id), run_id, workflow_id)
    tables.runs.update(tx, {"id": run_id}, resume=None, resumed_as=first_execution)
    return tables.runs.get(tx, id=run_id)


def note_started(tx: Transaction, seen: RunRow, first_execution: str) -> None:
    """For whoever started the workflow that the run was `seen` to wait for. Does nothing if it has moved on since."""
    tx.lock([seen.agent])
    run = tables.runs.get(tx, id=seen.id)
    if run.is_due_a_workflow and run.first_execution == seen.first_execution:
        tables.runs.update(tx, {"id": run.id}, resume=None, resumed_as=first_execution)


def _checked(run: RunRow | None, run_id: str, workflow_id: str) -> RunRow:
    if run is None or run.workflow_id != workflow_id:
        raise Invalid(f"this workflow has no run {run_id[:12]!r} to resume", "Use `pinfold retry`.")
    if run.status is not RunStatus.RUNNING:
        raise Invalid(f"the run {run.id[:12]} has ended as {run.status}", "To have it go on, use `pinfold retry`.")
    if run.held:
        raise Invalid(f"the run {run.id[:12]} is held since a restore", "`pinfold held` says what to do.")
    if run.resume == "format_1":
        raise Invalid(f"the run {run.id[:12]} was begun by an earlier Pinfold, and is yet to be carried over")
    return run
