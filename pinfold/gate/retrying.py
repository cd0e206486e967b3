"""Opens a run again. It keeps its id, so whatever it repeats gets its first answer."""

from pinfold.gate.procedure import Procedure, standing_denial
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid
from pinfold.model.guests import host_execution
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import RETRIABLE, RunRetry, RunStatus
from pinfold.store import lines, steps, streams, tables
from pinfold.store.records import RunRow


class RetryRun(Procedure[RunRetry]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        tx = self.tx
        agent = self.ledger.lock_agent(tables.runs.get(tx, id=self.request.retried).agent)
        run = tables.runs.get(tx, id=self.request.retried)
        check_retriable(run)
        if denial := standing_denial(tx, agent, run.end_user):
            raise denial.error()
        if run.place and not lines.rejoin(tx, run.place):
            raise Invalid(f"the session of the run {run.id[:12]} has gone on without it", "Start a new turn.")
        steps.forget_errors(tx, run.id, tables.get_content(tx, run.result_digest or "").value)
        tables.runs.update(tx, {"id": run.id}, status=RunStatus.RUNNING, finished_at=None, result_digest=None)
        streams.reopen(tx, run.id)
        evidence = {"retried": run.id, "was": run.status.value}
        self.ledger.record(
            ReceiptKind.RUN_RETRY,
            run.agent,
            evidence,
            causes=[run.receipt_id],
            run=run.id,
            request=self.submission.json,
        )
        return run.id


def check_retriable(run: RunRow) -> None:
    if run.status not in RETRIABLE:
        raise Invalid(f"the run {run.id[:12]} is {run.status}", "Only a failed, denied or lost run can be retried.")
    if run.intent == ERASED:
        raise Erased.of(f"the run {run.id}")
    if host_execution(run.execution):
        raise Invalid(f"the run {run.id[:12]} is part of a workflow of your own", "Reset that in Temporal.")
