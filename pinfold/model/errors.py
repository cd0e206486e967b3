"""Errors, sorted by what the caller should do: fix it (Invalid), retry (Unavailable), or accept it (Denied)."""

import difflib
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from pydantic import ValidationError


class PinfoldError(Exception):
    """What went wrong and where, in one line, and apart from it what to do."""

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.message}. {self.advice}" if self.advice else self.message


class Invalid(PinfoldError):
    """The input is wrong. Nothing was written, and a retry would fail in the same way."""


class LimitExceeded(Invalid):
    """The input is past a limit named in `Settings`."""

    @classmethod
    def of(cls, what: str, setting: str, limit: int) -> "LimitExceeded":
        return cls(f"{what}, over the limit of {limit:,}", f"Reduce it, or raise PINFOLD_{setting.upper()}.")


class NotAuthentic(Invalid):
    """The request is not signed by whom it names. It counts against nobody."""


class Unavailable(PinfoldError):
    """The store or Temporal cannot be reached. A retry is safe."""


class Denied(PinfoldError):
    """The gate refused the request, and wrote a receipt that says so. Do not retry."""

    def __init__(self, message: str, deny_reason: str, rule_ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.deny_reason = deny_reason
        self.rule_ids = tuple(rule_ids)

    def __str__(self) -> str:
        return f"Denied ({self.deny_reason}): {self.message}"

    def __reduce__(self) -> tuple[type["Denied"], tuple[str, str, tuple[str, ...]]]:
        return type(self), (self.message, self.deny_reason, self.rule_ids)


class CapabilityDenied(Denied):
    """Refused for the agent's standing or its capability."""


class ConstitutionDenied(Denied):
    """Refused by the constitution, or because the request could not be judged."""


class ApprovalPending(PinfoldError):
    """Outside a run, which would wait: a person must answer first. Nothing has happened, and nothing was refused."""

    def __init__(self, approval: str, expires_in: timedelta | None = None) -> None:
        super().__init__(
            f"this waits for the approval {approval[:12]}",
            "Once `pinfold approvals` no longer lists it, ask again with the same idempotency key.",
        )
        self.approval = approval
        self.expires_in = expires_in

    def __reduce__(self) -> tuple[type["ApprovalPending"], tuple[str, timedelta | None]]:
        return type(self), (self.approval, self.expires_in)


class ToolFailed(PinfoldError):
    """The tool was allowed and ran, and did not return a result."""


class NoReply(PinfoldError):
    """A question timed out, or the agent that was asked failed."""


class RunFailed(PinfoldError):
    """A run ended without a result."""


class RunCancelled(RunFailed):
    """A run was cancelled, by its caller or by an eviction."""


class RunDiverged(RunFailed):
    """A run started again, and its code did not come again to an effect on its record. Nothing was repeated."""

    divergence: Any = None


class GuardrailTripped(RunFailed):
    """One of the framework's guardrails stopped the run."""


def nearest(name: str, known: Iterable[str]) -> str:
    """Advice that names the closest of `known`, or else lists some of them."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    if close := difflib.get_close_matches(name[:200].casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    listed = list(by_folded.values())
    if not listed:
        return "There are none."
    return f"Choose from: {', '.join(listed[:12])}{', ...' if len(listed) > 12 else ''}."


def describe(error: ValidationError) -> str:
    """The first few faults on one line. Values are left out, since they may be large or private."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False)[:5]:
        place = ".".join(str(part) for part in fault["loc"])[:100]
        problem = fault["msg"].removeprefix("Value error, ")[:300]
        faults.append(f"{place}: {problem}" if place else problem)
    return "; ".join(faults)


def error_text(error: BaseException) -> str:
    """Any error as text that is safe to store and to show a model: bounded, and valid UTF-8."""
    text = message_of(error)
    return text if isinstance(error, PinfoldError) else f"{type(error).__name__}: {text}".removesuffix(": ")[:4000]


def message_of(error: BaseException) -> str:
    """Like `error_text`, without the class."""
    try:
        return str(error)[:4000].encode(errors="replace").decode()
    except Exception:  # Such as an integer with more digits than Python will write.
        return "(its message cannot be written as text)"
