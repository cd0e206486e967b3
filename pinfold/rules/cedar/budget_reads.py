"""Budgets as rules see them: `context.budgets.NAME`, for sends and tool calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pinfold.model.amounts import EXACT
from pinfold.model.budgets import Budgets
from pinfold.model.errors import nearest
from pinfold.rules.cedar.questions import Question
from pinfold.rules.cedar.reads import Read
from pinfold.rules.cedar.rule import Rule
from pinfold.rules.cedar.schema import CALL_TOOL, SEND, TOOL_PREFIX, Action
from pinfold.rules.cedar.shapes import DECIMAL_OR_TEXT, LONG, Record
from pinfold.rules.cedar.tokens import Fault, Statement
from pinfold.rules.cedar.values import Path, cedar_value

BUDGETS = "budgets"
_LAST_PLACE = Decimal("0.0001")


def action_id(tool: str | None) -> str:
    return SEND if tool is None else TOOL_PREFIX + tool


def declare_budgets(actions: Mapping[str, Action], budgets: Budgets) -> dict[str, Action]:
    def with_budgets(action: Action) -> Action:
        return replace(action, context=replace(action.context, fields={**action.context.fields, BUDGETS: shape}))

    shape = _shape(budgets)
    metered = {name for name in actions if budgets and (name in (SEND, CALL_TOOL) or name.startswith(TOOL_PREFIX))}
    return {name: with_budgets(action) if name in metered else action for name, action in actions.items()}


def check_budget_names(statement: Statement, rule: Rule, budgets: Budgets) -> None:
    for path in sorted(read.path for read in rule.reads if read.path[:1] == (BUDGETS,)):
        if not budgets:
            advice = "Declare it under `budgets:` in engine.yaml."
            raise Fault(statement.line_of(BUDGETS), "the rule reads a budget, and there is none", advice)
        if len(path) > 1 and path[1] not in budgets:
            raise Fault(statement.line_of(path[1]), f"there is no budget {path[1]!r}", nearest(path[1], budgets))


def budgets_read(reads: Iterable[Read], budgets: Budgets) -> set[str]:
    paths = {read.path[:2] for read in reads if read.whole}
    return {name for name in budgets if not paths.isdisjoint([(), (BUDGETS,), (BUDGETS, name)])}


def with_totals(
    questions: Sequence[Question], budgets: Budgets, totals: Mapping[str, Decimal | None]
) -> list[Question]:
    """A total that is unknown, or too large for Cedar, fails the rules that reach it."""
    values: dict[str, Any] = {
        # Rounded up to Cedar's four places, a sum is above a limit exactly if the true one is.
        name: f"{total.quantize(_LAST_PLACE, context=EXACT):f}" if budgets[name].sum else int(total)
        for name, total in totals.items()
        if total is not None
    }
    unreadable: list[Path] = []
    held = cedar_value(_shape(budgets), values, (BUDGETS,), unreadable)
    return [
        replace(question, context={**question.context, BUDGETS: held}, unreadable=(*question.unreadable, *unreadable))
        for question in questions
    ]


def _shape(budgets: Budgets) -> Record:
    return Record({name: DECIMAL_OR_TEXT if budget.sum else LONG for name, budget in budgets.items()})
