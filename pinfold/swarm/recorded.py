"""Receipts in their places in the log, and the decisions that they record."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from pinfold.model.constitution import Files
from pinfold.model.content import Content
from pinfold.model.engine import Engine
from pinfold.model.receipt import Outcome, Receipt, ReceiptKind, Stub, outcome_of
from pinfold.rules.constitution import Policy, Question, parse_engine
from pinfold.store import log, tables
from pinfold.store.transaction import Transaction

SENDS = (ReceiptKind.ENVELOPE_SEND, ReceiptKind.ENVELOPE_FORWARD)


class Placed(NamedTuple):
    position: int
    id: str
    receipt: Receipt

    @property
    def stub(self) -> Stub:
        of = self.receipt
        return Stub(id=self.id, kind=of.kind, agent=of.agent, end_user=of.end_user, time=of.time, evidence=of.evidence)

    @property
    def outcome(self) -> Outcome | None:
        return outcome_of(self.receipt.kind, self.receipt.evidence)


def placed(entry: log.Entry) -> Placed:
    return Placed(entry.position, entry.id, Receipt.model_validate_json(entry.document))


def with_id(tx: Transaction, receipt_id: str) -> Placed | None:
    """None if it is not in the log yet."""
    return next(map(placed, log.with_id(tx, receipt_id)), None)


@dataclass(frozen=True)
class Decision:
    at: Placed
    """The receipt that settled it."""
    outcome: Outcome
    evidence: dict[str, Any]
    """For a send, with that of the receipt which says how it was judged."""

    @property
    def request(self) -> dict[str, Any]:
        return self.at.receipt.request or {}

    @property
    def content_digest(self) -> str | None:
        return self.request.get("payload_digest") or self.request.get("arguments_digest")


def decision_at(tx: Transaction, at: Placed, near: dict[str, Placed] | None = None) -> Decision | None:
    """`near` are receipts that have been read already, by id."""
    if (outcome := at.outcome) is None:
        return None
    evidence = at.receipt.evidence
    if at.receipt.kind in SENDS and (cause := next(iter(at.receipt.causes), None)):
        judged = (near or {}).get(cause) or with_id(tx, cause)
        evidence = {**(judged.receipt.evidence if judged else {}), **evidence}
        if (
            judged
            and "approval" in evidence
            and "approved_by" not in evidence
            and (approvers := _approvers(tx, judged))
        ):
            evidence["approved_by"] = approvers
    return Decision(at, outcome, evidence)


def _approvers(tx: Transaction, judged: Placed) -> list[str]:
    """From its causes, since an outsider's receipt does not name them."""
    causes = (cause.receipt for cause in map(partial(with_id, tx), judged.receipt.causes) if cause)
    return sorted(cause.evidence["person"] for cause in causes if cause.kind is ReceiptKind.APPROVAL_GRANT)


def questions_in(cedar_input: Content) -> list[Question]:
    return list(map(Question.from_json, json.loads(cedar_input.body)))


class Parsed:
    """A constitution's files, each parsed when it is first needed."""

    def __init__(self, files: Files) -> None:
        self.files = files

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.files.policy)

    @cached_property
    def engine(self) -> Engine:
        return parse_engine(self.files.sources[1])


class PastConstitutions:
    """Keeps the few that were last asked for."""

    _KEPT = 4

    def __init__(self) -> None:
        self._parsed: dict[int, Parsed] = {}

    def get(self, tx: Transaction, version: int) -> Parsed:
        if (found := self._parsed.get(version)) is None:
            found = Parsed(tables.constitutions.get(tx, version=version).document)
            self._parsed = dict([*self._parsed.items(), (version, found)][-self._KEPT :])
        return found
