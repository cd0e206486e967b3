"""Finds what a rule reads from the context, and makes it fail there if the value is one that Cedar cannot hold.

Leaving such a value out would not do: `has` would be false, and a forbid would let the call pass. Failing at the very
place of the read leaves alone a rule that never gets there.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from cedarpy import pst

from pinfold.rules.cedar.expressions import operands, walk, with_operands
from pinfold.rules.cedar.schema import FACTS
from pinfold.rules.cedar.values import Path

_FAILURE = pst.GetAttr(pst.Record(pst.FrozenMap()), "unreadable")

Parts = dict[str, "Parts"] | None
"""The attributes of a record that are read, and their parts in turn. None is the whole value."""


class Read(NamedTuple):
    path: Path
    whole: bool
    """False for `has`, which does not look inside the value."""


def reads_of(rule: pst.Template) -> Iterator[Read]:
    waiting = [clause.expr for clause in rule.clauses]
    while waiting:
        expression = waiting.pop()
        if read := as_read(expression):
            yield read
        else:
            waiting.extend(operands(expression))


def attributes_read(rule: pst.Template) -> Iterator[tuple[str, str]]:
    """Of `principal` and `resource`, each with the variable's name."""
    for each in walk(rule):
        if isinstance(each, pst.GetAttr) and isinstance(each.base, pst.Var) and each.base.name != "context":
            yield each.base.name, each.attr


def fact_of(path: Path) -> str | None:
    return path[1] if len(path) > 1 and path[0] == FACTS else None


def parts_read(paths: Collection[Path]) -> Parts:
    if () in paths:
        return None
    rests: dict[str, list[Path]] = {}
    for path in paths:
        rests.setdefault(path[0], []).append(path[1:])
    return {name: parts_read(rest) for name, rest in rests.items()}


def only_read(value: Any, parts: Parts) -> Any:
    """The value without the attributes that no rule reaches."""
    if parts is None or not isinstance(value, dict) or "__extn" in value:
        return value
    return {name: only_read(value[name], inner) for name, inner in parts.items() if name in value}


def spoilt_reads(reads: Iterable[Read], unreadable: Collection[Path]) -> frozenset[Read]:
    """Those that reach an unreadable value, pass through one, or use a record that holds one."""
    missing = set(unreadable)
    enclosing = {path[:length] for path in missing for length in range(len(path))}
    return frozenset(
        read
        for read in reads
        if (read.whole and read.path in enclosing)
        or any(read.path[:length] in missing for length in range(1, len(read.path) + 1))
    )


def failing_at(rule: pst.Template, spoilt: frozenset[Read]) -> pst.Template:
    def rewrite(expression: pst.Expr) -> pst.Expr:
        if read := as_read(expression):
            return _FAILURE if read in spoilt else expression
        return with_operands(expression, rewrite)

    return replace(rule, clauses=tuple(replace(clause, expr=rewrite(clause.expr)) for clause in rule.clauses))


def as_read(expression: pst.Expr) -> Read | None:
    """What the expression reads, if it is only a path into the context."""
    path: Path = ()
    whole = True
    if isinstance(expression, pst.HasAttr):
        path, whole, expression = expression.attrs, False, expression.base
    while isinstance(expression, pst.GetAttr):
        path, expression = (expression.attr, *path), expression.base
    return Read(path, whole) if isinstance(expression, pst.Var) and expression.name == "context" else None
