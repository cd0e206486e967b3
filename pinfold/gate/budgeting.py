"""Budgets."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pinfold.gate.ledger import ParsedConstitution
from pinfold.model.verdict import Denial
from pinfold.rules.constitution import Question
from pinfold.store.records import AgentRow
from pinfold.store.transaction import Transaction

if TYPE_CHECKING:
    from pinfold.gate.procedure import Procedure


def with_budgets(procedure: "Procedure[Any]", questions: Sequence[Question]) -> Sequence[Question]:
    return questions


def check(procedure: "Procedure[Any]") -> Denial | None:
    return None


def check_tokens(tx: Transaction, parsed: ParsedConstitution, agent: AgentRow, run: str | None) -> None:
    """Before a model call. Raises `Denied`."""
