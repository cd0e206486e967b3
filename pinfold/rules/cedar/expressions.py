"""Walks and rewrites the conditions of a parsed rule."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from cedarpy import pst

_OPERANDS: dict[type, tuple[str, ...]] = {
    pst.UnaryOp: ("arg",),
    pst.BinaryOp: ("left", "right"),
    pst.GetAttr: ("base",),
    pst.HasAttr: ("base",),
    pst.Like: ("base",),
    pst.Is: ("base", "in_expr"),
    pst.IfThenElse: ("cond", "then_expr", "else_expr"),
}


def operands(expression: pst.Expr) -> list[pst.Expr]:
    if isinstance(expression, pst.Set):
        return list(expression.elements)
    if isinstance(expression, pst.Record):
        return list(expression.fields.values())
    return [each for name in _OPERANDS.get(type(expression), ()) if (each := getattr(expression, name)) is not None]


def with_operands(expression: pst.Expr, change: Callable[[pst.Expr], pst.Expr]) -> pst.Expr:
    if isinstance(expression, pst.Set):
        return pst.Set(tuple(map(change, expression.elements)))
    if isinstance(expression, pst.Record):
        return pst.Record(pst.FrozenMap({name: change(each) for name, each in expression.fields.items()}))
    changed: dict[str, Any] = {
        name: change(each)
        for name in _OPERANDS.get(type(expression), ())
        if (each := getattr(expression, name)) is not None
    }
    return replace(expression, **changed)


def walk(rule: pst.Template) -> Iterator[pst.Expr]:
    """Every expression in the rule's conditions, from left to right, each before its operands."""
    waiting = [clause.expr for clause in reversed(rule.clauses)]
    while waiting:
        expression = waiting.pop()
        yield expression
        waiting.extend(reversed(operands(expression)))


def compared_texts(rule: pst.Template) -> Iterator[tuple[pst.Expr, str]]:
    """Each expression that is compared with, or searched for, a text that the rule spells out, and that text."""
    for test in walk(rule):
        if isinstance(test, pst.BinaryOp) and test.op in ("eq", "not_eq", "contains", "contains_any", "contains_all"):
            for side, other in ((test.left, test.right), (test.right, test.left)):
                literals = other.elements if isinstance(other, pst.Set) else (other,)
                yield from ((side, each.value) for each in literals if isinstance(each, pst.StringLit))


def compared_attributes(rule: pst.Template) -> Iterator[tuple[str, str]]:
    """The same for the attributes of entities and of the context itself, by name. Arguments and facts lie deeper."""
    for side, text in compared_texts(rule):
        if isinstance(side, pst.GetAttr) and isinstance(side.base, pst.Var | pst.EntityLit):
            yield side.attr, text
