"""Opens a run again. It keeps its id, so what it repeats gets its first answer, but for what ended it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from pinfold.gate.procedure import Procedure, standing_denial
from pinfold.model.calls import CallState, Outcome
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid
from pinfold.model.events import Happening
from pinfold.model.guests import host_execution
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.model.retries import SET_ASIDE, quotes
from pinfold.model.runs import RETRIABLE, RunRetry, RunStatus
from pinfold.store import lines, search, steps, streams, tables
from pinfold.store.records import AnswerRow, CallRow, RunRow
from pinfold.store.transaction import Transaction

_EFFECTS = (ReceiptKind.TOOL_CALL, ReceiptKind.ENVELOPE_SEND, ReceiptKind.ENVELOPE_FORWARD)


class RetryRun(Procedure[RunRetry]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        tx, request = self.tx, self.request
        agent = self.ledger.lock_agent(tables.runs.get(tx, id=request.retried).agent)
        run = tables.runs.get(tx, id=request.retried)
        check_retriable(run)
        if denial := standing_denial(tx, agent, run.end_user):
            raise denial.error()
        if run.place and not lines.rejoin(tx, run.place):
            raise Invalid(f"the session of the run {run.id[:12]} has gone on without it", "Start a new turn.")
        plan = plan_retry(tx, run, request.resets, bool(request.rerun_tool))
        if not plan.is_repeated:
            steps.forget_errors(tx, run.id, plan.ending, plan.last_effect)
        for answer in plan.set_aside:
            tables.answers.update(tx, {"signer": answer.signer, "request_id": answer.request_id}, intent=SET_ASIDE)
        tables.runs.update(tx, {"id": run.id}, status=RunStatus.RUNNING, finished_at=None, result_digest=None)
        streams.reopen(tx, run.id)
        self.ledger.tell(run.id, Happening(kind="reopened", agent=run.agent, data={"was": run.status.value}))
        evidence = {
            "retried": run.id,
            "resets": request.resets,
            "was": run.status.value,
            "asked_again": plan.asked_again or None,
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


@dataclass
class RetryPlan:
    ending: str
    """The run's error."""
    asked_again: list[str] = field(default_factory=list)
    """The receipts of the requests whose error ended it."""
    set_aside: list[AnswerRow] = field(default_factory=list)
    last_effect: datetime | None = None
    """Of those that stand."""
    is_repeated: bool = False
    """An earlier retry has done all this, and Temporal did not take it."""


def plan_retry(tx: Transaction, run: RunRow, resets: str, rerun_tool: bool) -> RetryPlan:
    """Asks again what the ending quotes: of each text the last, and any that no effect followed.

    The run got past the others, and would now go another way. This changes nothing.
    """
    plan = RetryPlan(str(tables.get_content(tx, run.result_digest or "").value))
    told: set[str] = set()
    resolved: set[str] = set()
    receipts = search.of_run_backwards(tx, run.id)
    for retry in (each for each in receipts if each.kind is ReceiptKind.RUN_RETRY):
        if retry.evidence["resets"] == resets:
            return RetryPlan(plan.ending, retry.evidence.get("asked_again", []), is_repeated=True)
    for receipt in receipts:
        if receipt.kind is ReceiptKind.TOOL_RESOLVE:
            resolved.add(receipt.evidence["call"])
        answer = _answer_to(tx, receipt)
        if answer is None or answer.intent == SET_ASIDE:
            continue
        call = tables.calls.get(tx, id=receipt.evidence["call"]) if receipt.kind is ReceiptKind.TOOL_CALL else None
        errors = {text for text in _errors(tx, answer, call) if quotes(plan.ending, text)}
        if receipt.kind is ReceiptKind.RUN_FINISH:
            plan.set_aside.append(answer)
        elif any(plan.last_effect is None or not any(text in each for each in told) for text in errors):
            told |= errors
            plan.asked_again.append(receipt.id)
            if call is None or _is_to_run_again(call, rerun_tool or call.id in resolved):
                plan.set_aside.append(answer)
        elif receipt.kind in _EFFECTS:
            plan.last_effect = plan.last_effect or receipt.time
    return plan


def _answer_to(tx: Transaction, receipt: Receipt) -> AnswerRow | None:
    """If the receipt settles a request of the run's."""
    asked = receipt.request or {}
    if not asked.get("run"):
        return None
    answer = tables.answers.find(tx, signer=asked["signer"], request_id=asked["request_id"])
    return answer if answer and answer.intent != ERASED else None


def _errors(tx: Transaction, answer: AnswerRow, call: CallRow | None) -> Iterator[str]:
    """What the run may have been told of the request, if it went badly."""
    if answer.verdict.denial:
        yield answer.verdict.denial.message
    if call:
        yield f"pinfold resolve {call.id[:12]}"
        status = call.result_status or "returned"
        if status != "returned" and (result := tables.find_content(tx, call.result_digest or "")):
            yield str(Outcome.reported(status, result.value).setback)


def _is_to_run_again(call: CallRow, is_safe: bool) -> bool:
    if call.state is not CallState.DONE:
        raise Invalid(
            f"nobody knows whether the run's call of {call.tool} took effect",
            f"Find out, run `pinfold resolve {call.id[:12]}`, and retry then.",
        )
    if call.result_status == "returned":
        return False
    if call.on_retry == "refuse" and not is_safe:
        raise Invalid(
            f"the run ended with an error of {call.tool}, which is not idempotent and may have had an effect",
            "If it is safe to call it again, add `--rerun-tool` (in Python, `rerun_tool=True`).",
        )
    return True


def check_retriable(run: RunRow) -> None:
    if run.status not in RETRIABLE:
        raise Invalid(f"the run {run.id[:12]} is {run.status}", "Only a failed, denied or lost run can be retried.")
    if run.intent == ERASED:
        raise Erased.of(f"the run {run.id}")
    if host_execution(run.execution):
        raise Invalid(f"the run {run.id[:12]} is part of a workflow of your own", "Reset that in Temporal.")
