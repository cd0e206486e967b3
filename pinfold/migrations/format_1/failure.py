"""Finds the steps whose error ended a run. Format 1 kept only the error's text, so this alone goes by that."""

import re
from collections.abc import Iterator
from datetime import datetime

from pinfold.migrations.format_1.journal import SENDS, Failure
from pinfold.model.calls import Outcome
from pinfold.model.erasure import ERASED
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.model.retries import SET_ASIDE
from pinfold.store import search, tables
from pinfold.store.records import AnswerRow, RunRow
from pinfold.store.transaction import Transaction

_TELLING_CHARACTERS = 200


def failed_steps(tx: Transaction, run: RunRow, failures: list[Failure]) -> list[str]:
    """The ids of the requests and entries that a retry must set aside.

    Of those whose error the run's own quotes, these are the last and any that no effect followed. The run got past the
    others, and would now go another way.
    """
    ending = str(tables.get_content(tx, run.result_digest or "").value)
    failed: list[str] = []
    told: set[str] = set()
    last_effect: datetime | None = None
    for receipt in search.of_run_backwards(tx, run.id):
        if (answer := _answer_to(tx, receipt)) is None:
            continue
        errors = {text for text in _errors(tx, receipt, answer) if _quotes(ending, text)}
        if any(last_effect is None or not any(text in each for each in told) for text in errors):
            told |= errors
            failed.append(answer.request_id)
        elif receipt.kind in (ReceiptKind.TOOL_CALL, *SENDS):
            last_effect = last_effect or receipt.time
    quoted = sorted((each for each in failures if _quotes(ending, each.text)), key=lambda each: each.time)
    return failed + [each.id for each in quoted if each is quoted[-1] or not last_effect or each.time > last_effect]


def _answer_to(tx: Transaction, receipt: Receipt) -> AnswerRow | None:
    """If the receipt settles a request of the run's."""
    asked = receipt.request or {}
    if not asked.get("run"):
        return None
    answer = tables.answers.find(tx, signer=asked["signer"], request_id=asked["request_id"])
    return answer if answer and answer.intent not in (ERASED, SET_ASIDE) else None


def _errors(tx: Transaction, receipt: Receipt, answer: AnswerRow) -> Iterator[str]:
    """What the run may have been told of the request, if it went badly."""
    if answer.verdict.denial:
        yield answer.verdict.denial.message
    if receipt.kind is ReceiptKind.TOOL_CALL and (call := tables.calls.find(tx, id=receipt.evidence["call"])):
        yield f"pinfold resolve {call.id[:12]}"
        status = call.result_status or "returned"
        if status != "returned" and (result := tables.find_content(tx, call.result_digest or "")):
            outcome = Outcome.reported(status, result.value)
            yield str(outcome.value["message"] if outcome.status == "denied" else outcome.value)


def _quotes(ending: str, error: str) -> bool:
    """Whether a run's own error holds a step's. "TimeoutError: slow" does not quote a bare "TimeoutError"."""
    # A long one may have been cut short.
    end = "" if len(error) > _TELLING_CHARACTERS else r"(?![\w:])"
    return bool(error and re.search(rf"(?<!\w){re.escape(error[:_TELLING_CHARACTERS])}{end}", ending))
