"""For each guarantee, a change to Pinfold that breaks it. They show that the checks can fail."""

from unittest.mock import patch

from pinfold.gate import budgeting
from pinfold.gate.calling import CallTool
from pinfold.gate.ledger import Ledger
from pinfold.gate.procedure import Procedure
from pinfold.store import cases, tables
from pinfold.store.records import RunRow
from pinfold.swarm import logged, sequencer
from pinfold.swarm.actor import Actor
from pinfold.swarm.resuming import Replay
from pinfold.worker import wakeups


def _forget_idempotency_keys():
    sign = Actor.sign

    def afresh(actor, kind, step, /, **fields):
        return sign(actor, kind, step if fields.get("run") else None, **fields)

    yield patch.object(Actor, "sign", afresh)


def _drop_receipts_of_stocking():
    close = Ledger.close

    def without(ledger):
        ledger._unwritten = [row for row in ledger._unwritten if '"tool":"stock' not in row["document"]]
        close(ledger)

    yield patch.object(Ledger, "close", without)


def _start_two_runs_for_a_delivery():
    start, update = wakeups.Wakeups.start_run, tables.deliveries.update

    async def twice(self, envelope_id, agent):
        input = {"agent": agent, "envelope": envelope_id}
        await self._temporal.start_workflow("AgentRun", input, id=f"again-{envelope_id}", task_queue="faults")
        return await start(self, envelope_id, agent)

    yield patch.object(wakeups.Wakeups, "start_run", twice)
    yield patch.object(tables.deliveries, "update", lambda *args, **changes: update(*args, **changes) or 1)


def _run_any_tool_again():
    yield patch.object(CallTool, "_may_run_again", lambda *_: True)


def _hold_no_new_effect():
    yield patch.object(Replay, "_owed_before", lambda *_: None)


def _ignore_holds():
    yield patch.object(RunRow, "held", property(lambda _: None, lambda row, held: vars(row).update(held=held)))


def _never_restart_a_chain():
    yield patch.object(cases, "chains_that_need_workflows", lambda _: [])


def _skip_standing():
    yield patch.object(Procedure, "check_standing", lambda _: None)


def _skip_limits():
    yield patch.object(budgeting, "check", lambda _: None)


def _hash_the_wrong_leaf():
    leaf = sequencer.receipt_leaf

    def wrong(receipt):
        # Not from the start, or the vendor would refuse to join.
        return leaf({**receipt, "time": ""} if receipt["kind"] == "tool.result" else receipt)

    yield patch.object(sequencer, "receipt_leaf", wrong)


def _hand_out_another_history():
    root = logged.root

    def checkpoint(swarm):
        with patch.object(logged, "root", lambda core, size: root(core, size - 1)):
            return str(logged.checkpoint(swarm._core))

    yield patch.object(logged.Logged, "checkpoint", checkpoint)


# By the check that must then fail: the change, and any fault that it needs in order to show.
SABOTAGE = {
    "acknowledged_once": (_forget_idempotency_keys, "cut_connections"),
    "effects_have_receipts": (_drop_receipts_of_stocking, "cut_connections"),
    "one_run_per_delivery": (_start_two_runs_for_a_delivery, "cut_connections"),
    "no_tool_ran_twice": (_run_any_tool_again, "kill_worker_in_a_tool"),
    "changed_code_repeated_nothing": (_hold_no_new_effect, "deploy_changed_code"),
    "restored_work_was_held": (_ignore_holds, "restore_a_backup"),
    "chains_ended": (_never_restart_a_chain, "terminate_chain"),
    "nothing_passed_once_stopped": (_skip_standing, "terminate_chain"),
    "no_budget_overspent": (_skip_limits, "cut_connections"),
    "log_verifies": (_hash_the_wrong_leaf, "cut_connections"),
    "log_extends_checkpoints": (_hand_out_another_history, "cut_connections"),
}


def apply(names):
    """For the rest of this process's life."""
    for name in names:
        for change in SABOTAGE[name][0]():
            change.start()
