"""Opens a run again. It keeps its id, so what it repeats gets its first answer, but for what ended it."""

from collections.abc import Iterator

from pinfold.gate.procedure import Procedure, standing_denial
from pinfold.model.calls import CallState
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid
from pinfold.model.guests import host_execution
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.model.retries import SET_ASIDE
from pinfold.model.runs import RETRIABLE, RunRetry, RunStatus
from pinfold.store import lines, search, steps, streams, tables
from pinfold.store.records import AnswerRow, CallRow, RunRow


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
        ending = str(tables.get_content(tx, run.result_digest or "").value)
        steps.forget_errors(tx, run.id, ending)
        asked_again = list(self._reopen_requests(run, ending))
        tables.runs.update(tx, {"id": run.id}, status=RunStatus.RUNNING, finished_at=None, result_digest=None)
        streams.reopen(tx, run.id)
        evidence = {
            "retried": run.id,
            "resets": self.request.resets,
            "was": run.status.value,
            "asked_again": asked_again or None,
        }
        self.ledger.record(
            ReceiptKind.RUN_RETRY,
            run.agent,
            evidence,
            causes=[run.receipt_id],
            run=run.id,
            request=self.submission.json,
        )
        return run.id

    def _reopen_requests(self, run: RunRow, ending: str) -> Iterator[str]:
        """Yields the receipts of those whose error ended the run: of each text the last, as it got past the others."""
        told: set[str] = set()
        resolved: set[str] = set()
        for receipt in search.of_run_backwards(self.tx, run.id):
            if receipt.kind is ReceiptKind.TOOL_RESOLVE:
                resolved.add(receipt.evidence["call"])
            if (answer := self._answer_to(receipt)) is None:
                continue
            call = (
                tables.calls.get(self.tx, id=receipt.evidence["call"])
                if receipt.kind is ReceiptKind.TOOL_CALL
                else None
            )
            if receipt.kind is ReceiptKind.RUN_FINISH:
                self._set_aside(answer)
            elif errors := {text for text in self._errors(answer, call) if text in ending} - told:
                told |= errors
                if call is None or self._is_to_run_again(call, call.id in resolved):
                    self._set_aside(answer)
                yield receipt.id

    def _answer_to(self, receipt: Receipt) -> AnswerRow | None:
        """If the receipt settles a request of the run's."""
        asked = receipt.request or {}
        if not asked.get("run"):
            return None
        answer = tables.answers.find(self.tx, signer=asked["signer"], request_id=asked["request_id"])
        return answer if answer and answer.intent != ERASED else None

    def _errors(self, answer: AnswerRow, call: CallRow | None) -> Iterator[str]:
        """What the run may have been told of the request, if it went badly."""
        if answer.verdict.denial:
            yield answer.verdict.denial.message
        if call:
            yield f"pinfold resolve {call.id[:12]}"
            if call.result_status != "returned" and (result := tables.find_content(self.tx, call.result_digest or "")):
                yield result.value["message"] if call.result_status == "denied" else result.value

    def _is_to_run_again(self, call: CallRow, is_resolved: bool) -> bool:
        if call.state is not CallState.DONE:
            raise Invalid(
                f"nobody knows whether the run's call of {call.tool} took effect",
                f"Find out, run `pinfold resolve {call.id[:12]}`, and retry then.",
            )
        if call.result_status == "returned":
            return False
        if call.on_retry == "refuse" and not (is_resolved or self.request.rerun_tool):
            raise Invalid(
                f"the run ended with an error of {call.tool}, which is not idempotent and may have had an effect",
                "If it is safe to call it again, add `--rerun-tool` (in Python, `rerun_tool=True`).",
            )
        return True

    def _set_aside(self, answer: AnswerRow) -> None:
        tables.answers.update(self.tx, {"signer": answer.signer, "request_id": answer.request_id}, intent=SET_ASIDE)


def check_retriable(run: RunRow) -> None:
    if run.status not in RETRIABLE:
        raise Invalid(f"the run {run.id[:12]} is {run.status}", "Only a failed, denied or lost run can be retried.")
    if run.intent == ERASED:
        raise Erased.of(f"the run {run.id}")
    if host_execution(run.execution):
        raise Invalid(f"the run {run.id[:12]} is part of a workflow of your own", "Reset that in Temporal.")
