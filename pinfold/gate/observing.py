"""What the gate tells its observers of each request, once that is decided."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pinfold.model.approvals import ProposedBefore
from pinfold.model.calls import Claim
from pinfold.model.documents import Request
from pinfold.model.facts import FactsNeeded
from pinfold.model.retries import SetAside
from pinfold.model.verdict import Verdict
from pinfold.store.database import Database

logger = logging.getLogger("pinfold")
A = TypeVar("A", Verdict, Claim)


@dataclass(frozen=True)
class Observation:
    """It holds no content, and no end user's id."""

    request: Request
    verdict: Verdict | None
    """None if the request raised an error."""
    seconds: float

    @property
    def kind(self) -> str:
        return self.request.type.removeprefix("pinfold.")

    @property
    def outcome(self) -> str:
        return self.verdict.outcome if self.verdict else "error"

    def fields(self) -> dict[str, str | list[str]]:
        denial, receipts = self.verdict and self.verdict.denial, self.verdict.receipts if self.verdict else ()
        fields: dict[str, str | list[str] | None] = {
            "request": self.kind,
            "outcome": self.outcome,
            "agent": self.request.signing_agent,
            "run": self.request.run,
            "tool": getattr(self.request, "tool", None),
            "deny_reason": denial.deny_reason.value if denial else None,
            "rule_ids": list(denial.rule_ids) if denial else None,
            "receipt_ids": [receipt.id for receipt in receipts],
        }
        return {name: value for name, value in fields.items() if value}


Observer = Callable[[Observation], None]


def observed(observers: Sequence[Observer], database: Database, request: Request, decide: Callable[[], A]) -> A:
    if not observers:
        return decide()
    began = time.perf_counter()
    try:
        answer = decide()
    except (FactsNeeded, ProposedBefore, SetAside):
        raise  # It is made again at once.
    except Exception:
        _tell(observers, Observation(request, None, time.perf_counter() - began))
        raise
    verdict = answer.verdict if isinstance(answer, Claim) else answer
    database.once_settled(
        lambda stands: _tell(observers, Observation(request, verdict if stands else None, time.perf_counter() - began))
    )
    return answer


def _tell(observers: Sequence[Observer], observation: Observation) -> None:
    for observer in tuple(observers):
        try:
            observer(observation)
        except Exception:  # The decision is on disk, and its caller must hear of it.
            logger.exception("An observer of the gate failed")
