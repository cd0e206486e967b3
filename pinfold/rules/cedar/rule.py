"""One parsed rule: its name, and the actions that it concerns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from cedarpy import PolicySet, policies_to_pst, pst

from pinfold.model.errors import nearest
from pinfold.rules.cedar.positions import first_failing_condition, first_failing_line
from pinfold.rules.cedar.reads import Read, reads_of
from pinfold.rules.cedar.schema import CALL_TOOL, TOOL, TOOL_PREFIX
from pinfold.rules.cedar.tokens import Fault, Statement

APPROVAL = "approval"
_ADVICE_BY_TOKEN = {
    "=": "Compare with ==.",
    "'": 'Strings take double quotes (").',
    **dict.fromkeys("\u201c\u201d\u2018\u2019", 'Strings take plain double quotes (").'),
    "#": "Comments start with //.",
    "/": "Comments start with //, and Cedar has no division.",
    **dict.fromkeys(["and", "AND", "&"], "Write &&."),
    **dict.fromkeys(["or", "OR", "|"], "Write ||."),
    **dict.fromkeys(["not", "NOT"], "Write !."),
}
_EFFECTS = ("permit", "forbid")
_WORDS = (
    "when unless principal action resource context true false decimal contains containsAll containsAny "
    "isEmpty lessThan lessThanOrEqual greaterThan greaterThanOrEqual"
)
_FOREIGN_CHARACTER = re.compile(r"[^\w@.,;:(){}\[\]<>+*/%!=-]", re.ASCII)
_QUOTED = re.compile(r"`([^`]+)`|'(=)'|: (\S+)$")
_FRACTION = re.compile(r"[0-9]+\.[0-9]+")


@dataclass(frozen=True)
class Rule:
    id: str
    """Its `@id`, or else a name made from its line."""
    tree: pst.Template
    line: int
    text: str

    @cached_property
    def reads(self) -> frozenset[Read]:
        return frozenset(reads_of(self.tree))

    @property
    def permits(self) -> bool:
        return self.tree.effect == "permit"

    @property
    def approval(self) -> str | None:
        """The role that its `@approval` asks."""
        annotations = self.tree.annotations
        return annotations[APPROVAL] or "" if APPROVAL in annotations else None

    def concerns(self, action: str) -> bool:
        """False only if the scope alone keeps the rule from every request for that action."""
        names = {action}
        if action.startswith(TOOL_PREFIX):
            names.add(CALL_TOOL)
            only = self.tree.resource
            named = only.entity if isinstance(only, pst.ScopeEq | pst.ScopeIn) else None
            if isinstance(named, pst.EntityUid) and (str(named.type), TOOL_PREFIX + named.id) != (TOOL, action):
                return False
        scope = self.tree.action
        if isinstance(scope, pst.ActionEq):
            return scope.entity.id == action
        return isinstance(scope, pst.ScopeAny) or any(entity.id in names for entity in scope.entities)


def parse_rules(statements: Iterable[Statement]) -> Iterator[tuple[Statement, Rule]]:
    """Parses statements that are known not to be too deep."""
    unnamed: Counter[int] = Counter()
    for statement in statements:
        tree = _parse(statement)
        rule_id = tree.annotations.get("id")
        if rule_id is None:
            unnamed[statement.line] += 1
            rule_id = f"line-{statement.line}" + (f".{count}" if (count := unnamed[statement.line]) > 1 else "")
        yield statement, Rule(rule_id, tree, statement.line, statement.text)


def _parse(statement: Statement) -> pst.Template:
    try:
        parsed = policies_to_pst(statement.text)
    except ValueError as error:
        raise _syntax_fault(statement, str(error)) from None
    if parsed.templates:
        line = next((line for word, line in statement.tokens if word.startswith("?")), statement.line)
        raise Fault(line, "a template would never apply", 'Replace the slot with an entity, such as Yutha::Agent::"x".')
    (tree,) = parsed.static_policies.values()
    return tree


def _syntax_fault(statement: Statement, error: str) -> Fault:
    tokens = statement.tokens
    for word, line in tokens:
        if _FRACTION.fullmatch(word):
            advice = f'Write decimal("{word[:30]}"), and compare as in .greaterThan(decimal("{word[:30]}")).'
            return Fault(line, f"Cedar has no numbers such as {word[:30]}", advice)
        if word.isascii() and word.isdigit() and error.startswith("integer parse") and float(word) >= 2**64:
            return Fault(line, f"the number {word[:30]} is too large", "Cedar's whole numbers have 64 bits.")
    if error == "unexpected end of input":
        return Fault(tokens[-1].line, "the last rule is not finished", "A rule ends with a semicolon.")
    if error == "invalid token":
        for word, line in tokens:
            if _FOREIGN_CHARACTER.fullmatch(word):
                return Fault(line, f"unexpected character {word!r}", _ADVICE_BY_TOKEN.get(word, ""))
    quoted = _QUOTED.search(error)
    word = quoted[quoted.lastindex or 0] if quoted else ""

    def fails(text: str) -> bool:
        try:
            PolicySet.from_str(text)
        except ValueError as other:
            return str(other) == error
        return False

    if error.startswith(("unexpected token", "invalid token")):
        line = first_failing_line(statement, fails)
    else:
        line = first_failing_condition(statement, fails).line_of(word)
    return Fault(line, error, _syntax_advice(statement, error, word))


def _syntax_advice(statement: Statement, error: str, word: str) -> str:
    if word in _ADVICE_BY_TOKEN:
        return _ADVICE_BY_TOKEN[word]
    if sum(token.text in _EFFECTS for token in statement.tokens) > 1:
        return "End the rule before it with a semicolon."
    if "effect" in error:
        return nearest(word, _EFFECTS)
    if word.isidentifier() and word not in _WORDS.split() and not error.startswith("unexpected token"):
        return nearest(word, _WORDS.split())
    return ""
