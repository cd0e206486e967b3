"""Checks on what a host says, before anything acts on it or shows it."""

import re
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import ValidationError

from pinfold.model.base import Frozen
from pinfold.model.envelope import Message
from pinfold.model.errors import Invalid, PinfoldError, Unavailable, describe
from pinfold.model.settings import Settings
from pinfold.model.verdict import Verdict
from pinfold.model.wire import Mail, Problem
from pinfold.remote.alarm import logger
from pinfold.remote.connection import Answer

F = TypeVar("F", bound=Frozen)
_LONGEST_TEXT = 2000
_ID = re.compile("[0-9a-f]{64}")


def tamed(text: str) -> str:
    """One line of bounded length, which cannot drive a terminal or forge an entry in a log."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:_LONGEST_TEXT])


def parsed(answer: Answer, kind: type[F], url: str) -> F:
    """Raises the host's own error, if that is what it answered."""
    try:
        if answer.status == 200:
            return kind.model_validate_json(answer.body)
        problem = Problem.model_validate_json(answer.body)
    except ValidationError as error:
        if answer.status >= 500:
            raise Unavailable(f"{url} failed, with HTTP status {answer.status}", "Try again later.") from None
        fault = tamed(describe(error)) if answer.status == 200 else f"HTTP status {answer.status}"
        raise _nonsense(url, fault) from None
    raise _error(problem, url)


def checked_verdict(verdict: Verdict, url: str) -> Verdict:
    denial = verdict.denial
    if (verdict.outcome == "deny") != bool(denial):
        raise _nonsense(url, "a verdict that contradicts itself")
    if verdict.allowed and not (verdict.id and verdict.receipts):
        raise _nonsense(url, "a verdict that allows, but has no id or no receipt")
    ids = [verdict.id or "", *(receipt.id for receipt in verdict.receipts)]
    if not (re.fullmatch("[0-9a-f]{0,64}", ids[0]) and all(map(_ID.fullmatch, ids[1:]))):
        raise _nonsense(url, "a verdict with an id that is none")
    if denial:
        rules = tuple(map(tamed, denial.rule_ids[:100]))
        denial = denial.model_copy(update={"message": tamed(denial.message), "rule_ids": rules})
    return verdict.model_copy(update={"denial": denial})


def checked_message(mail: Mail, agent: str, question: str | None, settings: Settings, url: str) -> Message:
    heading = mail.heading
    if heading.recipient != agent or question not in (None, heading.in_reply_to):
        raise _nonsense(url, "mail that was not asked for")
    names = [heading.sender or "", heading.payload_schema_id or "", *heading.tags, *heading.labels]
    if not all(map(_ID.fullmatch, [heading.id, heading.in_reply_to or heading.id])) or names != list(map(tamed, names)):
        raise _nonsense(url, "mail with an id, name or tag that is none")
    try:
        return mail.message(settings)
    except Invalid as error:
        # Left out, it could never be acknowledged, and would hold up all the mail behind it.
        logger.warning("the envelope %s comes without its payload: %s", heading.id, error)
        return heading.model_copy(update={"payload": None})


def _error(problem: Problem, url: str) -> PinfoldError:
    advice = tamed(problem.advice)
    if problem.kind == "stale" and problem.time:
        ahead = (datetime.now(UTC) - problem.time).total_seconds()
        advice = f"This machine's clock is {abs(ahead):,.0f}s {'ahead of' if ahead > 0 else 'behind'} the host's."
    return problem.model_copy(update={"error": f"{url} says: {tamed(problem.error)}", "advice": advice}).exception()


def _nonsense(url: str, fault: str) -> Unavailable:
    return Unavailable(f"{url} does not answer as a Pinfold gateway does: {fault}", "Check the URL.")
