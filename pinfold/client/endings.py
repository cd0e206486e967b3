"""How a run ended, read from the store. So it is the same for as long as the run is not erased.

Temporal says when to look. Its own word counts only where the store has none: for a run that failed before it could
start, one that the reconciler has yet to close, and one that was ended under the store's first format.
"""

import re
from dataclasses import dataclass
from typing import Any

from pinfold.model.documents import agent_signer
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Denied, Invalid, PinfoldError, RunCancelled, RunFailed, error_text
from pinfold.model.guests import host_execution
from pinfold.model.kept_errors import KeptError
from pinfold.model.runs import NO_WORKFLOW, RunOrigin, RunStatus
from pinfold.model.verdict import STANDING_REASONS, DenyReason, deny
from pinfold.store import inputs, search, tables
from pinfold.store.records import RunRow
from pinfold.store.refusals import RefusedRunRow, refused_runs
from pinfold.store.transaction import Transaction
from pinfold.swarm import views

_DENIAL_TEXT = re.compile(r"Denied \((\w+)\): (.*)", re.DOTALL)
_HISTORY_GONE = "An earlier Pinfold ended this run, and Temporal has since dropped its history"


@dataclass(frozen=True)
class Completed:
    agent: str | None
    """The agent that gave the output."""
    output: Any
    details: str | None = None
    """As in `Ending`."""
    only_output: bool = False
    """The agent and the details are no longer known."""


End = Completed | PinfoldError
"""The run's own error is a value, so that it is never taken for an outage."""


@dataclass(frozen=True)
class Known:
    """A run that the store knows, whether the gate let it start or not."""

    id: str
    workflow_id: str
    execution: str
    agent: str
    status: RunStatus
    intent: str | None
    waits_for: str | None = None
    """In words, while it has no workflow."""


def find(tx: Transaction, reference: str) -> Known | None:
    """By its id, the start of its id, or its workflow's id."""
    if run := views.find_run(tx, reference):
        waits_for = "Held since a restore" if run.held else "Waits for a worker to resume it" if run.resume else None
        return Known(run.id, run.workflow_id, run.execution, run.agent, run.status, run.intent, waits_for)
    of_workflow = refused_runs.all(tx, workflow_id=reference)
    refused = max(of_workflow, key=lambda each: each.refused_at, default=None)
    if refused := refused or views.by_prefix(tx, refused_runs, reference):
        origin = tables.find_content(tx, refused.origin_digest)
        intent = RunOrigin(**origin.value).intent if origin else ERASED
        return Known(refused.id, refused.workflow_id, refused.execution, refused.agent, RunStatus.DENIED, intent)
    return None


def ending(tx: Transaction, run_id: str, workflow_id: str, told: End | None) -> End:
    """For a run whose workflow has ended as `told`. That is None if the swarm's Temporal has no record of it."""
    run = tables.runs.find(tx, id=run_id)
    if run is None and (refused := refused_runs.find(tx, id=run_id)):
        return _refusal(tx, refused)
    if run is None and (error := inputs.find_error(tx, workflow_id)):
        return error.error()
    if run and run.intent == ERASED:
        return Erased.of(f"the run {run.id}")
    if run is None or run.result_digest is None:
        return told or RunFailed(NO_WORKFLOW)
    if host_execution(run.execution) and run.status is RunStatus.COMPLETED:
        return Invalid(f"the run {run.id[:12]} is part of a workflow of your own", "Ask Temporal for its result.")
    if run.ending and run.ending.error:
        return KeptError(**tables.get_content(tx, run.ending.error).value).error()
    result = tables.get_content(tx, run.result_digest).value
    if run.ending and run.status is RunStatus.COMPLETED:
        return Completed(run.ending.agent, result, run.ending.details)
    # Only the workflow that ended it knows more than the store.
    is_first_hand = run.resumed_as is None and isinstance(told, Completed) == (run.status is RunStatus.COMPLETED)
    return told if told and is_first_hand else _from_result_alone(tx, run, result)


def only_output(run_id: str, wanted: str) -> Invalid:
    return Invalid(
        f"{wanted} of the run {run_id[:12]} is no longer known. {_HISTORY_GONE}",
        "The run completed, so do not repeat it. Its output is in its last event, or from `connect()` with no app.",
    )


def _refusal(tx: Transaction, refused: RefusedRunRow) -> PinfoldError:
    answer = tables.answers.get(tx, signer=agent_signer(refused.agent), request_id=refused.request_id)
    denial = answer.verdict.denial
    return denial.error() if denial and answer.intent != ERASED else Erased.of(f"the run {refused.id}")


def _from_result_alone(tx: Transaction, run: RunRow, result: Any) -> End:
    """Format 1 kept a run's status, and its output or the text of its error."""
    if run.status is RunStatus.COMPLETED:
        return Completed(None, result, only_output=True)
    if run.status is RunStatus.CANCELLED:
        return RunCancelled(result)
    if run.status is RunStatus.DENIED and (denied := _denial_with_text(tx, run, result)):
        return denied
    return RunFailed(result.rstrip("."), f"{_HISTORY_GONE}. It ended as {run.status}; its error's class is not known.")


def _denial_with_text(tx: Transaction, run: RunRow, text: str) -> Denied | None:
    for receipt in search.of_run_backwards(tx, run.id):
        if "deny_reason" in receipt.evidence and (asked := receipt.request):
            answer = tables.answers.find(tx, signer=asked["signer"], request_id=asked["request_id"])
            if (denial := answer and answer.verdict.denial) and error_text(denial.error()) == text:
                return denial.error()
    # A stopped agent's model call is refused without a request, and by no rule.
    if (parts := _DENIAL_TEXT.fullmatch(text)) and parts[1] in STANDING_REASONS:
        return deny(DenyReason(parts[1]), parts[2]).error()
    return None
