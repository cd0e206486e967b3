"""Works out, without a request, which ways a rule's conditions can come out for one action.

Cedar's validator does much the same, but only warns, and its Python binding drops the warnings. This also follows
which entity or value a condition has fixed, and says why a test always comes out the same.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cedarpy import pst

from pinfold.model.tags import folded
from pinfold.rules.cedar.reads import Read, as_read, fact_of
from pinfold.rules.cedar.schema import (
    ACTION,
    AGENT,
    CALL_TOOL,
    CAPABILITY,
    ENTITIES,
    RESOURCE_ADVICE,
    SWARM,
    TOOL,
    TOOL_PREFIX,
    Action,
)
from pinfold.rules.cedar.shapes import Record, Shape, Untyped

SWITCH_OFF = "To switch a rule off, write `when { false }`."
ANY_VALUE = Untyped("it is not followed")
"""Of an attribute that is always there."""
_TYPES = f"The principal is always an Agent. {RESOURCE_ADVICE}"
_HIERARCHY = (
    "An Agent is only in its Swarm, and a tool's action in CallTool. "
    'For a group of agents write principal.roles.contains("ROLE"), and for one of tools context.tags.contains("TAG").'
)
_ONE_VALUE = "For either of two values write ||, and for neither of them &&."
_LITERALS = (pst.BoolLit, pst.LongLit, pst.StringLit, pst.EntityLit)

Given = Mapping[pst.Expr, pst.Expr]
"""The literal that each of some expressions is known to equal."""


class Ways(NamedTuple):
    """What is given if a condition is true, and if it is false. None where it cannot be."""

    if_true: Given | None
    if_false: Given | None


class Certain(NamedTuple):
    """A test that can come out only one way."""

    value: bool
    because: str
    advice: str
    by_kind: bool = True
    """False if it is only that an action or a value is another one."""


class Entity(NamedTuple):
    type: str
    id: str | None


@dataclass
class Seen:
    """How one test or `&&` has come out, over the actions that reach it."""

    expression: pst.Expr
    is_negated: bool
    values: set[bool] = field(default_factory=set)
    certain: Certain | None = None


@dataclass
class Evaluation:
    name: str
    action: Action
    reserved_tags: Collection[str]
    """Folded."""
    seen: dict[int, Seen]
    """Is added to, by each expression's identity."""
    reads_switches: bool = False
    """Otherwise a plain `true` or `false` may be either, since its author may flip it."""
    has_skipped: bool = False

    def all_hold(self, conditions: list[pst.Expr]) -> bool:
        given: Given | None = {}
        for condition in conditions:
            given = self._ways(condition, given, False).if_true
        return given is not None

    def _ways(self, condition: pst.Expr, given: Given | None, is_negated: bool) -> Ways:
        if given is None:
            self.has_skipped = True
            return Ways(None, None)
        match condition:
            case pst.BoolLit(value):
                return _only(value, given) if self.reads_switches else Ways(given, given)
            case pst.UnaryOp("not", inner):
                return Ways(*reversed(self._ways(inner, given, not is_negated)))
            case pst.BinaryOp("and", left, right):
                first = self._ways(left, given, is_negated)
                second = self._ways(right, first.if_true, is_negated)
                ways = Ways(second.if_true, _either(first.if_false, second.if_false))
                return self._note(condition, is_negated, ways, None)
            case pst.BinaryOp("or", left, right):
                # Each side by itself, since `a || (!a && b)` only says more than it need.
                first, second = self._ways(left, given, is_negated), self._ways(right, given, is_negated)
                return Ways(_either(first.if_true, second.if_true), _both(first.if_false, second.if_false))
            case pst.IfThenElse(choice, then, otherwise):
                chosen = self._ways(choice, given, True)
                first = self._ways(then, chosen.if_true, is_negated)
                second = self._ways(otherwise, chosen.if_false, is_negated)
                return Ways(_either(first.if_true, second.if_true), _either(first.if_false, second.if_false))
            case pst.BinaryOp("not_eq", left, right):
                ways, certain = self._test(pst.BinaryOp("eq", left, right), given)
                return Ways(*reversed(self._note(condition, not is_negated, ways, certain)))
        return self._note(condition, is_negated, *self._test(condition, given))

    def _note(self, expression: pst.Expr, is_negated: bool, ways: Ways, certain: Certain | None) -> Ways:
        seen = self.seen.setdefault(id(expression), Seen(expression, is_negated))
        seen.values.update(value for value, way in zip((True, False), ways, strict=True) if way is not None)
        if seen.certain is None or (certain and not certain.by_kind):
            seen.certain = certain
        return ways

    def _test(self, test: pst.Expr, given: Given) -> tuple[Ways, Certain | None]:
        certain = self._certain(test, given)
        if certain is None and isinstance(before := given.get(test), pst.BoolLit):
            certain = Certain(before.value, "an earlier condition has settled this test", _ONE_VALUE, by_kind=False)
        if certain:
            return _only(certain.value, given), certain
        if_true = {**given, test: pst.BoolLit(True)}
        if isinstance(test, pst.BinaryOp) and test.op == "eq":
            sides = (test.left, test.right), (test.right, test.left)
            if_true |= {side: other for side, other in sides if isinstance(other, _LITERALS)}
            if_true = {side: value for side, value in if_true.items() if not isinstance(side, _LITERALS)}
        return Ways(if_true, {**given, test: pst.BoolLit(False)}), None

    def _certain(self, test: pst.Expr, given: Given) -> Certain | None:
        match test:
            case pst.BinaryOp("eq", left, right):
                return self._equal(left, right, given)
            case pst.BinaryOp("in", left, right):
                return self._within(left, right, given)
            case pst.Is(base, kind, group):
                types = {entity.type for entity in self._entities(base, given)}
                if types and str(kind) not in types:
                    return Certain(False, f"{_named(base)} is never {_a(str(kind))} here", _TYPES)
                if group is not None:
                    within = self._within(base, group, given)
                    return within if within and (not within.value or len(types) == 1) else None
                return (
                    Certain(True, f"{_named(base)} is always {_a(str(kind))} here", _TYPES) if len(types) == 1 else None
                )
            case pst.HasAttr(base, names):
                has, read = self._has(self._shape(base), names), as_read(test)
                # Testing for a fact is never idle: it denies the request if the provider fails.
                return None if has and has.value and read and fact_of(read.path) else has
            case pst.BinaryOp("contains" | "contains_any" | "contains_all" as op, left, right):
                if as_read(left) == Read(("tags",), True):
                    return self._tagged(
                        right.elements if isinstance(right, pst.Set) else (right,), op == "contains_all"
                    )
                if op == "contains" and isinstance(left, pst.Set):
                    return _any([self._equal(each, right, given) for each in left.elements])
        return None

    def _equal(self, left: pst.Expr, right: pst.Expr, given: Given) -> Certain | None:
        ones, others = self._entities(left, given), self._entities(right, given)
        if ones and others:
            if {each.type for each in ones}.isdisjoint(each.type for each in others):
                return Certain(False, f"{_a(ones[0].type)} never equals {_a(others[0].type)}", _TYPES)
            return _agreed([_same(one, other) for one in ones for other in others])
        one, other = given.get(left, left), given.get(right, right)
        if not (isinstance(one, _LITERALS) and isinstance(other, _LITERALS)):
            return None
        if type(one) is not type(other):
            return Certain(False, "values of different types are never equal", "Compare values of one type.")
        if one is left and other is right:
            return Certain(one == other, "it compares two constants", SWITCH_OFF, by_kind=False)
        return Certain(one == other, "an earlier condition has fixed this value", _ONE_VALUE, by_kind=False)

    def _within(self, member: pst.Expr, group: pst.Expr, given: Given) -> Certain | None:
        members, parts = self._entities(member, given), group.elements if isinstance(group, pst.Set) else (group,)
        return _any(
            [_agreed([_in(one, other) for one in members for other in self._entities(part, given)]) for part in parts]
        )

    def _has(self, shape: Shape | None, names: tuple[str, ...]) -> Certain | None:
        is_required = True
        for name in names:
            if not isinstance(shape, Record):
                return None
            if name not in shape.fields:
                return Certain(False, f"there is never an attribute {name!r} here", "Widen the rule, or drop the test.")
            is_required = is_required and name not in shape.optional
            shape = shape.fields[name]
        if not is_required or (isinstance(shape, Untyped) and shape is not ANY_VALUE):
            return None
        advice = f'It is required, or has a default. Test its value instead, as in {names[-1]} != "".'
        return Certain(True, f"the attribute {names[-1]!r} is always there", advice)

    def _tagged(self, tags: tuple[pst.Expr, ...], needs_all: bool) -> Certain | None:
        if tags and self.action.resource_type == CAPABILITY:
            advice = 'For the tags that a capability requires, write resource.required_tags.contains("TAG").'
            return Certain(False, "a capability operation has no tags", advice)
        reserved = [
            tag.value for tag in tags if isinstance(tag, pst.StringLit) and folded(tag.value) in self.reserved_tags
        ]
        if self.action.resource_type == TOOL and reserved and (needs_all or len(reserved) == len(tags)):
            advice = "Only sends have attested and derived tags. For a call, test context.args or a fact."
            return Certain(False, f"no tool call has the reserved tag {reserved[0]!r}", advice)
        return None

    def _entities(self, expression: pst.Expr, given: Given) -> list[Entity]:
        """Those that it may be. Empty if it is no entity, or is not followed."""
        match given.get(expression, expression) if isinstance(expression, pst.Var) else expression:
            case pst.EntityLit(entity):
                return [Entity(str(entity.type), entity.id)]
            case pst.Var("principal"):
                return [Entity(AGENT, None)]
            case pst.Var("action"):
                return [Entity(ACTION, self.name)]
            case pst.Var("resource"):
                kind = self.action.resource_type
                return [Entity(kind, self.name.removeprefix(TOOL_PREFIX) if kind == TOOL else None)]
            case pst.IfThenElse(_, then, otherwise):
                first, second = self._entities(then, given), self._entities(otherwise, given)
                return first + second if first and second else []
        return []

    def _shape(self, expression: pst.Expr) -> Shape | None:
        match expression:
            case pst.Var("context"):
                return self.action.context
            case pst.Var("principal" | "resource"):
                return ENTITIES[self._entities(expression, {})[0].type]
            case pst.Record(fields):
                return Record(dict.fromkeys(fields, ANY_VALUE))
            case pst.GetAttr(base, name) if isinstance(owner := self._shape(base), Record):
                return owner.fields.get(name)
        return None


def _only(value: bool, given: Given) -> Ways:
    return Ways(given, None) if value else Ways(None, given)


def _either(one: Given | None, other: Given | None) -> Given | None:
    if one is None or other is None:
        return other if one is None else one
    return {key: value for key, value in one.items() if other.get(key) == value}


def _both(one: Given | None, other: Given | None) -> Given | None:
    if one is None or other is None or any(other.get(key, value) != value for key, value in one.items()):
        return None
    return {**one, **other}


def _agreed(answers: list[Certain | None]) -> Certain | None:
    return answers[0] if len({answer and answer.value for answer in answers}) == 1 else None


def _any(answers: list[Certain | None]) -> Certain | None:
    return next((answer for answer in answers if answer and answer.value), None) or _agreed(answers)


def _same(one: Entity, other: Entity) -> Certain | None:
    if one.type == other.type and None in (one.id, other.id):
        return None
    is_same = one == other
    because = f"the scope or an earlier condition {'allows only' if is_same else 'rules out'} {other.id!r}"
    return Certain(is_same, because, f"Widen the scope, or drop the test. {_ONE_VALUE}", by_kind=False)


def _in(member: Entity, group: Entity) -> Certain | None:
    if member.type == ACTION and group == Entity(ACTION, CALL_TOOL):
        is_call = str(member.id).startswith((TOOL_PREFIX, CALL_TOOL))
        because = f"the action is {'always' if is_call else 'never'} a tool call here"
        return Certain(is_call, because, "Widen the scope, or drop the test.", by_kind=False)
    if member.type == group.type:
        return _same(member, group)
    if (member.type, group.type) == (AGENT, SWARM):
        return None
    return Certain(False, f"{_a(member.type)} is never in {_a(group.type)}", _HIERARCHY)


def _named(expression: pst.Expr) -> str:
    return f"the {expression.name}" if isinstance(expression, pst.Var) else "the entity"


def _a(entity_type: str) -> str:
    name = entity_type.rpartition("::")[2]
    return f"an {name}" if name.startswith("A") else f"a {name}"
