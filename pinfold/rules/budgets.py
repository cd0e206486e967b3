"""Budgets: which declarations can work, and what a limit refuses."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from pinfold.model.amounts import ONE, amount_at
from pinfold.model.budgets import Budget, Budgets, Measure
from pinfold.model.engine import Engine
from pinfold.model.errors import nearest
from pinfold.model.times import format_duration
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.cedar.shapes import BOOLEAN, Record, Scalar, Shape, Untyped
from pinfold.rules.cedar.signatures import argument_shape
from pinfold.rules.known import Fault, Known

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_MOST_BUDGETS = 100
_FOR_WHOM = {"agent": "per agent", "run": "per run", "end_user": "per end user", "swarm": "for the swarm"}


def cost(
    budgets: Budgets, measure: Measure, tool: str | None, arguments: Any, count: Decimal = ONE
) -> dict[str, Decimal | None]:
    """To each budget that covers a request. None where the amount cannot be read.

    `arguments` are None for a hosted tool's use, which has none that a sum could read.
    """
    return {
        name: amount_at(arguments, budget.sum) if budget.sum else count
        for name, budget in budgets.items()
        if budget.covers(measure, tool) and (budget.count or arguments is not None)
    }


def check_limit(name: str, budget: Budget, total: Decimal | None) -> Denial | None:
    """`total` includes the request, and is None if its amount cannot be read."""
    if total is None:
        message = f"The budget {name} needs {budget.sum} to be a number, of at most 40 digits."
        return deny(DenyReason.INVALID_ARGUMENTS, message)
    return exceeded(name, budget) if budget.limit is not None and total > budget.limit else None


def exceeded(name: str, budget: Budget) -> Denial:
    """It does not say what is left, which would tell one end user what others have spent."""
    advice = "It may work later." if budget.window else "Do without it, or ask the operator."
    what = f"The budget {name} allows {budget.limit:f} {in_words(budget)}, and this would exceed it."
    return deny(DenyReason.BUDGET_EXCEEDED, f"{what} {advice}")


def in_words(budget: Budget) -> str:
    tools = f" of {', '.join(budget.tools[:5])}{', ...' * (len(budget.tools) > 5)}" if budget.tools else ""
    window = f" in {format_duration(budget.window)}" if budget.window else ""
    return f"{budget.count or f'in {budget.sum}'}{tools} {_FOR_WHOM[budget.per]}{window}"


def faults(engine: Engine, known: Known) -> Iterator[Fault]:
    if len(engine.budgets) > _MOST_BUDGETS:
        yield ("budgets",), f"there are more than {_MOST_BUDGETS} budgets", "Each is read for every send and call."
    for name, budget in engine.budgets.items():
        if not _NAME.fullmatch(name):
            advice = "Start with a letter, and go on with letters, digits, _ or -."
            yield ("budgets", name), f"{name!r} is not a name for a budget", advice
        for place, what, advice in (*_own_faults(budget), *_tool_faults(budget, known.tools)):
            yield ("budgets", name, *place), what, advice


def _own_faults(budget: Budget) -> Iterator[Fault]:
    for key in sorted(budget.model_fields_set):
        if getattr(budget, key) in (None, ()):
            yield (key,), f"{key} has no value", "Give it one, or leave it out."
    if bool(budget.count) == bool(budget.sum):
        advice = "Write `count: calls`, `count: sends`, `count: tokens` or `sum: ARGUMENT`."
        yield (), "a budget needs either count or sum", advice
    if budget.sum and not budget.tools:
        advice = "Add `tools: [NAME]`. A model's tokens are `count: tokens`."
        yield ("sum",), f"the budget does not say which tools have the argument {budget.sum!r}", advice
    if budget.tools and budget.count in ("sends", "tokens"):
        yield ("tools",), f"{budget.count} belong to no tool", "Leave out tools, or write `count: calls`."
    if budget.window is not None and not budget.window:
        yield ("window",), "a window of zero would limit nothing", "Give a duration such as 24h, or leave it out."
    if budget.count and budget.limit and budget.limit != budget.limit.to_integral_value():
        yield ("limit",), f"a limit on {budget.count} must be a whole number", ""


def _tool_faults(budget: Budget, tools: Mapping[str, Mapping[str, Any]]) -> Iterator[Fault]:
    for tool in budget.tools or ():
        if tool not in tools:
            none = "No tool is recorded yet: `pinfold apply` records an app's tools."
            yield ("tools",), f"there is no tool {tool!r}", nearest(tool, tools) if tools else none
        elif budget.sum:
            yield from _argument_faults(tool, argument_shape(tools[tool]), budget.sum)


def _argument_faults(tool: str, shape: Shape, field: str) -> Iterator[Fault]:
    for key in field.split("."):
        if isinstance(shape, Untyped):
            return  # Only a call can show what it holds.
        known = shape.fields if isinstance(shape, Record) else {}
        if key not in known:
            advice = nearest(key, known) if known else "A dot reaches into an object, but not into a list."
            yield ("sum",), f"the tool {tool} has no argument {field!r}", advice
            return
        shape = known[key]
    if shape == BOOLEAN or not isinstance(shape, Scalar | Untyped):
        advice = f"Name one of its fields: {', '.join(list(shape.fields)[:8])}." if isinstance(shape, Record) else ""
        yield ("sum",), f"the argument {field!r} of {tool} is not a number", advice
