"""Finds the misspelt names in a rule. Cedar's validator lets many pass, and the rule then silently matches nothing."""

from collections.abc import Iterator, Mapping

from cedarpy import pst

from pinfold.model.errors import nearest
from pinfold.rules.cedar.expressions import walk
from pinfold.rules.cedar.rule import Rule
from pinfold.rules.cedar.schema import (
    ACTION,
    AGENT,
    CALL_TOOL,
    ENTITIES,
    NAMESPACE,
    RESOURCE_ADVICE,
    SWARM,
    TOOL,
    TOOL_PREFIX,
    Action,
)
from pinfold.rules.cedar.shapes import Record, Scalar, Shape, Untyped
from pinfold.rules.cedar.tokens import Fault, Statement

_ACCESSORS = (".", "has", "[")


def entities_in(rule: pst.Template) -> Iterator[pst.EntityUid]:
    for scope in (rule.principal, rule.action, rule.resource):
        if isinstance(scope, pst.ActionIn):
            yield from scope.entities
        elif isinstance(entity := getattr(scope, "entity", None), pst.EntityUid):
            yield entity
    yield from (expression.value for expression in walk(rule) if isinstance(expression, pst.EntityLit))


class NameCheck:
    """Raises `Fault` for the first wrong name in one rule."""

    def __init__(self, statement: Statement, rule: Rule, actions: Mapping[str, Action]) -> None:
        self.statement = statement
        self.tree = rule.tree
        self.actions = actions
        self.concerned = [action for name, action in actions.items() if rule.concerns(name)]
        self.expressions = list(walk(self.tree))

    def check_entities(self) -> None:
        for entity in entities_in(self.tree):
            self._check_entity(entity)
        for node in (self.tree.principal, self.tree.resource, *self.expressions):
            if isinstance(node, pst.ScopeIs | pst.ScopeIsIn | pst.Is):
                self._check_type(node.entity_type)
        self._check_call_tool(self.expressions)
        if not self.concerned:
            raise Fault(self.statement.line_of("resource"), "the rule's scope can never apply", RESOURCE_ADVICE)

    def check_attributes(self) -> None:
        for expression in self.expressions:
            if isinstance(expression, pst.GetAttr | pst.HasAttr):
                self._shapes(expression)
            elif isinstance(expression, pst.BinaryOp):
                self._check_choices(expression)

    def _check_type(self, entity_type: pst.EntityType) -> None:
        known = [ACTION, *ENTITIES]
        if (name := str(entity_type)) in known:
            return
        line = self.statement.line_of(*" :: ".join(name.split("::")).split())
        if f"{NAMESPACE}::{name}" in known:
            bare = next((line for before, line in self.statement.lines_of(name) if before != "::"), line)
            raise Fault(bare, f"the type {name} lacks its namespace", f"Write {NAMESPACE}::{name}.")
        raise Fault(line, f"there is no type {name}", nearest(f"{NAMESPACE}::{entity_type.basename}", known))

    def _check_entity(self, entity: pst.EntityUid) -> None:
        self._check_type(entity.type)
        kind, name = str(entity.type), entity.id
        if kind == ACTION and name not in self.actions and name != CALL_TOOL:
            is_tool = name.startswith(TOOL_PREFIX)
        elif kind == TOOL and TOOL_PREFIX + name not in self.actions:
            is_tool = True
        else:
            return
        line = self.statement.line_of(entity.type.basename, "::", name)
        if not is_tool:
            as_tool = TOOL_PREFIX + name
            known = [as_tool] if as_tool in self.actions else {CALL_TOOL, *self.actions}
            raise Fault(line, f"there is no action {name!r}", nearest(as_tool if as_tool in known else name, known))
        tools = [action.removeprefix(TOOL_PREFIX) for action in self.actions if action.startswith(TOOL_PREFIX)]
        tool = name.removeprefix(TOOL_PREFIX) if kind == ACTION else name
        advice = nearest(tool, tools) if tools else "No tool is recorded yet: `pinfold apply` records an app's tools."
        raise Fault(line, f"there is no tool {tool!r}", advice)

    def _check_call_tool(self, expressions: list[pst.Expr]) -> None:
        groups = [each.right for each in expressions if isinstance(each, pst.BinaryOp) and each.op == "in"]
        groups += [each.in_expr for each in expressions if isinstance(each, pst.Is) and each.in_expr]
        after_in = [member for group in groups for member in _members(group)]
        compared = sum(map(_is_call_tool, expressions)) > sum(map(_is_call_tool, after_in))
        if compared or (isinstance(self.tree.action, pst.ActionEq) and self.tree.action.entity.id == CALL_TOOL):
            uses = self.statement.lines_of(NAMESPACE, "::", "Action", "::", CALL_TOOL)
            raise Fault(
                next((line for before, line in uses if before != "in"), self.statement.line),
                f"no action equals {CALL_TOOL}, which is the group of all tools",
                f'Write `action in {ACTION}::"{CALL_TOOL}"`.',
            )

    def _check_choices(self, comparison: pst.BinaryOp) -> None:
        if comparison.op not in ("eq", "not_eq", "contains"):
            return
        for literals, other in ((comparison.left, comparison.right), (comparison.right, comparison.left)):
            if not isinstance(other, pst.GetAttr):
                continue
            choices = {choice for shape in self._shapes(other) if isinstance(shape, Scalar) for choice in shape.choices}
            for literal in _members(literals):
                if choices and isinstance(literal, pst.StringLit) and literal.value not in choices:
                    line = self.statement.line_of(literal.value)
                    raise Fault(line, f"{other.attr} is never {literal.value!r}", nearest(literal.value, choices))

    def _shapes(self, expression: pst.Expr) -> list[Shape]:
        """The types that the expression has under the rule's actions. Empty where this check does not follow it."""
        match expression:
            case pst.Var("context"):
                return [action.context for action in self.concerned]
            case pst.Var("principal"):
                return [ENTITIES[AGENT]]
            case pst.Var("resource"):
                return [ENTITIES[kind] for kind in {action.resource_type for action in self.concerned}]
            case pst.Var("action"):
                return [Record()]
            case pst.EntityLit(entity) if str(entity.type) == SWARM:
                return [ENTITIES[SWARM]]
            case pst.EntityLit(entity):
                raise Fault(
                    self.statement.line_of(entity.type.basename, "::", entity.id),
                    f"a rule cannot read the attributes of {entity}",
                    "It sees only those of the principal, the resource and the swarm.",
                )
            case pst.IfThenElse(_, first, second):
                return self._shapes(first) + self._shapes(second)
            case pst.GetAttr(base, name):
                return self._attribute(self._shapes(base), name)
            case pst.HasAttr(base, names):
                shapes = self._shapes(base)
                for name in names:
                    shapes = self._attribute(shapes, name)
        return []

    def _attribute(self, owners: list[Shape], name: str) -> list[Shape]:
        records = [owner for owner in owners if isinstance(owner, Record)]
        found = [record.fields[name] for record in records if name in record.fields]
        untyped = [shape for shape in found if isinstance(shape, Untyped)]
        if len(found) > len(untyped) or not records:
            return found
        line = next(
            (line for before, line in self.statement.lines_of(name) if before in _ACCESSORS), self.statement.line
        )
        if untyped:
            what = f"the attribute {name!r} has no Cedar type, because {untyped[0].because}"
            raise Fault(line, what, "Give it one type in the signature, or leave it out of the rule.")
        elsewhere = [key for key, action in self.actions.items() if name in action.context.fields]
        if elsewhere and any(record is action.context for record in records[:1] for action in self.concerned):
            advice = f"It belongs to the context of {CALL_TOOL if name == 'args' else elsewhere[0]}."
        elif any(name in action.context.fields for action in self.concerned):
            advice = f"Write context.{name}."
        else:
            advice = nearest(name, {known for record in records for known in record.fields})
        raise Fault(line, f"there is no attribute {name!r} here", advice)


def _members(expression: pst.Expr) -> tuple[pst.Expr, ...]:
    return expression.elements if isinstance(expression, pst.Set) else (expression,)


def _is_call_tool(expression: pst.Expr) -> bool:
    return isinstance(expression, pst.EntityLit) and str(expression.value) == f'{ACTION}::"{CALL_TOOL}"'
