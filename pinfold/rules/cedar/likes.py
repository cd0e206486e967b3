"""Answers the `like` tests on long texts before Cedar is asked.

Cedar holds the GIL, runs inside the gate's transaction, and at worst takes a step for each character of a text times
each of a pattern. So slow tests are made in another process, and the rules find the answers in the context.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cedarpy import pst

from pinfold.model.deferring import deferred
from pinfold.model.matcher_process import TooSlow, in_process
from pinfold.rules.cedar.expressions import walk, with_operands
from pinfold.rules.cedar.reads import as_read
from pinfold.rules.cedar.values import Path

logger = logging.getLogger("pinfold")
MATCHING_SECONDS = 5.0
# Cedar takes about a nanosecond for each.
_QUICK_STEPS = 20_000_000
_ANSWERS = "answers to like"

Pieces = tuple[str, ...]
"""What stands between a pattern's wildcards."""


class Likes:
    """The `like` tests that some rules make on the context."""

    def __init__(self, rules: Iterable[pst.Template]) -> None:
        likes = (each for rule in rules for each in walk(rule) if isinstance(each, pst.Like))
        tests = dict.fromkeys((path, _pieces(like)) for like in likes for path in _paths(like.base))
        self._names = {test: str(number) for number, test in enumerate(tests)}
        self._steps_per_character = sum(1 + max(map(len, pieces)) for _, pieces in tests)

    def may_be_slow(self, characters: int) -> bool:
        return self._steps_per_character * characters > _QUICK_STEPS

    def with_answers(self, context: Mapping[str, Any], agent: str) -> dict[str, Any]:
        """Returns the context for rules that are `taking_answers`. Raises `Deferred` or `TooSlow`."""
        # The clock differs in each attempt at a request, so its tests would be deferred for ever.
        texts = {path: _text_at(context, path) for path, _ in self._names if path != ("current_wall_clock",)}
        tests = {name: (text, pieces) for (path, pieces), name in self._names.items() if (text := texts.get(path))}
        asked = tuple(tests.values())
        if (answers := deferred(asked, partial(_answered_in_time, asked), agent)) is None:
            raise TooSlow
        return {**context, _ANSWERS: dict(zip(tests, answers, strict=True))}

    def taking_answers(self, rule: pst.Template) -> pst.Template:
        """A test that has no answer is left to Cedar, so a missing value fails the rule as it otherwise would."""
        answers = pst.GetAttr(pst.Var("context"), _ANSWERS)

        def rewrite(expression: pst.Expr) -> pst.Expr:
            if isinstance(expression, pst.Like):
                base = expression.base
                if isinstance(base, pst.IfThenElse):
                    branches = (replace(expression, base=each) for each in (base.then_expr, base.else_expr))
                    return rewrite(pst.IfThenElse(base.cond, *branches))
                if (read := as_read(base)) and (name := self._names.get((read.path, _pieces(expression)))):
                    return pst.IfThenElse(pst.HasAttr(answers, (name,)), pst.GetAttr(answers, name), expression)
            return with_operands(expression, rewrite)

        return replace(rule, clauses=tuple(replace(clause, expr=rewrite(clause.expr)) for clause in rule.clauses))


def _paths(text: pst.Expr) -> Iterator[Path]:
    if isinstance(text, pst.IfThenElse):
        yield from _paths(text.then_expr)
        yield from _paths(text.else_expr)
    elif read := as_read(text):
        yield read.path


def _pieces(like: pst.Like) -> Pieces:
    pieces: list[list[str]] = [[]]
    for element in like.pattern:
        if isinstance(element, pst.Char):
            pieces[-1].append(element.value)
        else:
            pieces.append([])
    return tuple(map("".join, pieces))


def _text_at(value: Any, path: Path) -> str | None:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


def _answered_in_time(tests: Sequence[tuple[str, Pieces]]) -> list[bool] | None:
    try:
        return in_process(_answers, tests, seconds=MATCHING_SECONDS)[0] if tests else []
    except TooSlow:
        logger.warning("The rules' `like` tests took over %gs on a request, so it is refused", MATCHING_SECONDS)
        return None


def _answers(tests: Sequence[tuple[str, Pieces]]) -> list[bool]:
    return [_is_like(text, pieces) for text, pieces in tests]


def _is_like(text: str, pieces: Pieces) -> bool:
    if len(pieces) == 1:
        return text == pieces[0]
    first, *middle, last = pieces
    start, end = len(first), len(text) - len(last)
    if start > end or not (text.startswith(first) and text.endswith(last)):
        return False
    for piece in middle:
        if (start := text.find(piece, start, end)) < 0:
            return False
        start += len(piece)
    return True
