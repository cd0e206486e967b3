"""Finds the rules, and the parts of rules, that can never apply. A dead `forbid` silently allows what it names."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from cedarpy import pst

from pinfold.model.capability import GATED_ACTIONS
from pinfold.model.errors import nearest
from pinfold.model.identity import AdmissionMode
from pinfold.model.tags import folded
from pinfold.rules.cedar.expressions import compared_attributes, compared_texts, walk
from pinfold.rules.cedar.members import members_asked_for
from pinfold.rules.cedar.names import entities_in
from pinfold.rules.cedar.outcomes import ANY_VALUE, SWITCH_OFF, Evaluation, Seen
from pinfold.rules.cedar.reads import as_read
from pinfold.rules.cedar.rule import Rule
from pinfold.rules.cedar.schema import AGENT, CALL_TOOL, FACTS, SEND, SWARM, TOOL, TOOL_PREFIX, Action
from pinfold.rules.cedar.shapes import Record
from pinfold.rules.cedar.signatures import listed_strings
from pinfold.rules.cedar.tokens import Statement

_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PLAIN_TAG = re.compile(r"[\w:./ -]{1,60}")
_TOKENS = {"eq": "==", "not_eq": "!=", "and": "&&", "contains_any": "containsAny", "contains_all": "containsAll"}
_ONLY_VALUES: dict[str, Collection[str]] = {
    "issuer_kind": ("agent",),
    "revoker_kind": ("self", "issuer"),
    "topology_mode": tuple(map(str, AdmissionMode)),
}
# An operator may choose other names for a framework or a capability's action, so only a likely slip is named.
_FRAMEWORKS = ("crewai", "langgraph", "openai-agents", "python", "temporal")
_CAPABILITY_ACTIONS = ("actions", "scope_action_kinds", "child_scope_action_kinds")


class Dead(NamedTuple):
    line: int
    what: str
    advice: str
    may_be_meant: bool = False
    """The rule is switched off, or may be for a swarm, a tool or a value that is yet to come."""


@dataclass(frozen=True)
class Surroundings:
    actions: Mapping[str, Action]
    signatures: Mapping[str, Mapping[str, Any]]
    reserved_tags: Collection[str] = ()
    tool_tags: Mapping[str, Collection[str]] = field(default_factory=dict)
    swarm_id: str | None = None


class DeadRules:
    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._reserved = set(map(folded, around.reserved_tags))
        # With a tool that is yet to be recorded, so that a rule may forbid all tools but today's.
        call = next(action for action in around.actions.values() if action.resource_type == TOOL)
        unknown = dict.fromkeys(call.context.fields.keys() & {"args", FACTS}, ANY_VALUE)
        to_come = replace(call, context=Record({**call.context.fields, **unknown}))
        self._actions = {TOOL_PREFIX: to_come} | {
            name: each for name, each in around.actions.items() if name != CALL_TOOL
        }

    def of(self, statement: Statement, rule: Rule) -> list[Dead]:
        """Takes a rule that Cedar has validated."""
        if dead := _entity_tags(statement, rule) or self._never_true(statement, rule):
            return [dead]
        tools = [name for name in self._around.signatures if rule.concerns(TOOL_PREFIX + name)]
        return [
            *self._other_swarms(statement, rule),
            *self._undeclared_tags(rule, tools),
            *self._unlisted_values(statement, rule, tools),
            *self._values_never_supplied(statement, rule),
        ]

    def _never_true(self, statement: Statement, rule: Rule) -> Dead | None:
        applies, seen = self._evaluate(rule, reads_switches=False)
        if not applies:
            # The test that fails where the rule needs it to hold, or holds where it needs it to fail.
            culprits = (each for each in seen if each.certain and each.values == {each.is_negated})
            return _dead(statement, rule, next(culprits, None), "the rule can never apply")
        if part := next(filter(_is_dead_part, seen), None):
            return _dead(statement, rule, part, "a part of the rule is never true")
        has_switch = any(isinstance(each, pst.BoolLit) for each in walk(rule.tree))
        if has_switch and not self._evaluate(rule, reads_switches=True)[0]:
            return Dead(statement.line, f"the rule {rule.id} is switched off", "", may_be_meant=True)
        return None

    def _evaluate(self, rule: Rule, reads_switches: bool) -> tuple[bool, list[Seen]]:
        """Whether the rule can apply to any action, and how its tests came out."""
        conditions, applies, seen = _conditions(rule.tree), False, dict[int, Seen]()
        for name, action in self._actions.items():
            if rule.concerns(name):
                evaluation = Evaluation(name, action, self._reserved, seen, reads_switches)
                applies = evaluation.all_hold(conditions) or applies
                if applies and not evaluation.has_skipped and all(True in each.values for each in seen.values()):
                    break  # Most rules need one action only, however many tools there are.
        return applies, list(seen.values())

    def _other_swarms(self, statement: Statement, rule: Rule) -> Iterator[Dead]:
        own = self._around.swarm_id
        for name in sorted({entity.id for entity in entities_in(rule.tree) if str(entity.type) == SWARM}):
            if own and name != own:
                line, advice = statement.line_of("Swarm", "::", name), f'This one is {SWARM}::"{own}".'
                yield Dead(line, f"no agent is in the swarm {name[:60]!r}", advice, bool(_UUID.fullmatch(name)))

    def _undeclared_tags(self, rule: Rule, tools: list[str]) -> Iterator[Dead]:
        if tools and not rule.concerns(SEND):
            declared = {tag for name in tools for tag in self._around.tool_tags.get(name, ())}
            for _, tag, line in members_asked_for(rule.text, ["tags"]):
                if tag not in declared:
                    advice = nearest(tag, declared) if declared else "Give it in the tool's `tags=`."
                    what = f"no tool in the rule's scope has the tag {tag[:60]!r}"
                    yield Dead(rule.line + line - 1, what, advice, may_be_meant=True)

    def _unlisted_values(self, statement: Statement, rule: Rule, tools: list[str]) -> Iterator[Dead]:
        for side, value in compared_texts(rule.tree):
            if not ((read := as_read(side)) and read.path[:1] == ("args",)):
                continue
            path = read.path[1:]
            listed = [listed_strings(self._around.signatures[name], path) for name in tools]
            choices = {choice for each in listed for choice in each or ()}
            if choices and None not in listed and value not in choices:
                what = f"the argument {'.'.join(path)} is never {value[:60]!r}"
                yield Dead(statement.line_of(value), what, nearest(value, choices), may_be_meant=True)

    def _values_never_supplied(self, statement: Statement, rule: Rule) -> Iterator[Dead]:
        for attribute, value in compared_attributes(rule.tree):
            if attribute == "agent_id" and not _UUID.fullmatch(value):
                name = value if _PLAIN_TAG.fullmatch(value) else "NAME"
                what = f"agent_id is a random id, and never {value[:60]!r}"
                yield Dead(statement.line_of(value), what, f'For a name, write principal == {AGENT}::"{name}".')
            elif (known := self._known_values(attribute, value)) and value not in known:
                what = f"{value[:60]!r} is no known value of {attribute}"
                yield Dead(statement.line_of(value), what, nearest(value, known), may_be_meant=True)

    def _known_values(self, attribute: str, value: str) -> Collection[str]:
        """Those that `value` was probably meant to be among. Empty if it may be anything."""
        if attribute == "tools":
            return self._around.signatures
        if attribute == "framework":
            return get_close_matches(value[:60].casefold(), _FRAMEWORKS)
        if attribute in _CAPABILITY_ACTIONS:
            is_cedars = value in (SEND, CALL_TOOL) or value.startswith(TOOL_PREFIX)
            return GATED_ACTIONS if is_cedars else get_close_matches(value[:60].casefold(), GATED_ACTIONS, cutoff=0.8)
        return _ONLY_VALUES.get(attribute, ())


def _entity_tags(statement: Statement, rule: Rule) -> Dead | None:
    for test in walk(rule.tree):
        if isinstance(test, pst.BinaryOp) and test.op in ("has_tag", "get_tag"):
            method = "hasTag" if test.op == "has_tag" else "getTag"
            named = test.right.value if isinstance(test.right, pst.StringLit) else ""
            tag = named if _PLAIN_TAG.fullmatch(named) else "NAME"
            advice = (
                f'Write context.tags.contains("{tag}") for a tag of the tool or the message, or '
                f'principal.roles.contains("{tag}") for a role of the agent.'
            )
            return Dead(statement.line_of(method), f"{method} can never match, since no entity has tags", advice)
    return None


def _conditions(rule: pst.Template) -> list[pst.Expr]:
    """All that must hold, apart from the scope's action."""
    conditions: list[pst.Expr] = []
    for variable, scope in ((pst.Var("principal"), rule.principal), (pst.Var("resource"), rule.resource)):
        if isinstance(scope, pst.ScopeIs | pst.ScopeIsIn):
            conditions.append(pst.Is(variable, scope.entity_type, None))
        if isinstance(entity := getattr(scope, "entity", None), pst.EntityUid):
            is_equal = isinstance(scope, pst.ScopeEq)
            conditions.append(pst.BinaryOp("eq" if is_equal else "in", variable, pst.EntityLit(entity)))
    clauses = (each.expr if isinstance(each, pst.When) else pst.UnaryOp("not", each.expr) for each in rule.clauses)
    return [*conditions, *clauses]


def _is_dead_part(part: Seen) -> bool:
    """`action != A` where the scope excludes A only says more than it need. `!(principal is Tool)` is a mistake."""
    return True not in part.values and (not part.is_negated or part.certain is None or part.certain.by_kind)


def _dead(statement: Statement, rule: Rule, part: Seen | None, what: str) -> Dead:
    line = _line(statement, rule, part.expression) if part else statement.line
    if part and part.certain:
        return Dead(line, f"{what}: {part.certain.because}", part.certain.advice)
    return Dead(line, f"{what}: its conditions exclude each other", f"Check each && and ||. {SWITCH_OFF}")


def _line(statement: Statement, rule: Rule, part: pst.Expr) -> int:
    """Cedar's tree has no positions, so this counts the operators that are spelt like the part's."""
    alike = [each for each in walk(rule.tree) if _token(each) == _token(part)]
    body = next((place for place, token in enumerate(statement.tokens) if token.text == "{"), 0)
    lines = [token.line for token in statement.tokens[body:] if token.text == _token(part)]
    in_scope = statement.line_of(getattr(getattr(part, "left", getattr(part, "base", None)), "name", "when"))
    return next((line for each, line in zip(alike, lines, strict=False) if each is part), in_scope)


def _token(expression: pst.Expr) -> str | None:
    if isinstance(expression, pst.BinaryOp):
        return _TOKENS.get(expression.op, expression.op)
    return "is" if isinstance(expression, pst.Is) else "has" if isinstance(expression, pst.HasAttr) else None
