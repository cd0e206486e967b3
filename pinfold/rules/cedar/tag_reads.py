"""The ways in which undecided tags could fall, as far as any rule could tell them apart."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import combinations

from cedarpy import pst

from pinfold.rules.cedar.expressions import operands
from pinfold.rules.cedar.policy import Policy
from pinfold.rules.cedar.schema import SEND

MOST_AT_ONCE = 8
_MEMBERSHIP = ("contains", "contains_any", "contains_all")


@lru_cache(maxsize=256)
def possibilities(policy: Policy, undecided: tuple[str, ...]) -> list[tuple[str, ...]] | None:
    """Sets of `undecided` such that a send which passes with each would pass with any. None if there are too many.

    One forbid refuses by itself, so its tags vary by themselves. Permits stand in for each other, so theirs vary
    together.
    """
    permits: set[str] = set()
    groups = [permits]
    for rule in policy.rules:
        if rule.concerns(SEND):
            read = {tag for clause in rule.tree.clauses for tag in _tags_read(clause.expr, undecided)}
            if rule.tree.effect == "permit":
                permits |= read
            else:
                groups.append(read)
    if any(len(group) > MOST_AT_ONCE for group in groups):
        return None
    return sorted(
        {tags for group in groups for size in range(len(group) + 1) for tags in combinations(sorted(group), size)}
    )


def _tags_read(condition: pst.Expr, among: Collection[str]) -> Iterator[str]:
    waiting = [condition]
    while waiting:
        expression = waiting.pop()
        if (named := _asked_for(expression)) is not None:
            yield from named.intersection(among)
        elif _is_tags(expression) or _is_context(expression):
            yield from among
        elif not (isinstance(expression, pst.GetAttr | pst.HasAttr) and _is_context(expression.base)):
            waiting.extend(operands(expression))


def _asked_for(expression: pst.Expr) -> set[str] | None:
    """The tags, if the expression only asks whether some that it spells out are there."""
    if not (isinstance(expression, pst.BinaryOp) and expression.op in _MEMBERSHIP and _is_tags(expression.left)):
        return None
    asked = expression.right.elements if isinstance(expression.right, pst.Set) else (expression.right,)
    spelt = [each.value for each in asked if isinstance(each, pst.StringLit)]
    return set(spelt) if len(spelt) == len(asked) else None


def _is_tags(expression: pst.Expr) -> bool:
    return isinstance(expression, pst.GetAttr) and expression.attr == "tags" and _is_context(expression.base)


def _is_context(expression: pst.Expr) -> bool:
    return isinstance(expression, pst.Var) and expression.name == "context"
