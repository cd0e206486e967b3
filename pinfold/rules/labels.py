"""Refuses labels that could never be given or removed, and rules that wait for a label which nothing gives."""

from collections.abc import Collection, Iterator
from itertools import takewhile

from pinfold.model.constitution import Source
from pinfold.model.engine import Engine
from pinfold.model.errors import Invalid, nearest
from pinfold.model.labels import ANY, family
from pinfold.rules.cedar.tokens import Token, split_statements
from pinfold.rules.known import Fault, Known

_ATTRIBUTES = ("labels", "foreign_labels")
_TESTS = ("contains", "containsAny", "containsAll")


def faults(engine: Engine, known: Known) -> Iterator[Fault]:
    for label, rule in engine.labels.items():
        at = ("labels", label)
        if ANY in label and (label != family(label) or label.count(ANY) > 1 or not label.endswith(f":{ANY}")):
            yield at, f"the label {label!r} has a {ANY} in the wrong place", f"Write it as in vendor:{ANY}."
        for key, tools in (("tools", rule.tools), ("removed_by", rule.removed_by)):
            for position, tool in enumerate(tools):
                if tool not in known.tools:
                    advice = nearest(tool, known.tools) if known.tools else "`pinfold apply` records an app's tools."
                    yield (*at, key, position), f"there is no tool {tool!r}", advice
        for tool in sorted(set(rule.tools).intersection(rule.removed_by)):
            yield (*at, "removed_by"), f"{tool} both gives and removes {label!r}", "Leave it out of one list."


def check_named(policy: Source, declared: Collection[str]) -> None:
    """A misspelt label would leave its `forbid` asleep for ever. Takes a policy that Cedar has accepted."""
    families = {family(label) for label in declared}
    for attribute, (quoted, line) in _named(policy.text):
        label, at = quoted[1:-1], f"{policy.name}:{line}"
        is_family = label.endswith(f":{ANY}") and label in families
        if is_family and attribute == "labels":
            raise Invalid(f"{at}: context.labels never holds {label!r}", "Only context.foreign_labels has families.")
        if not (is_family or label in declared or family(label) in declared):
            advice = nearest(label, declared) if declared else "Declare it under `labels:` in engine.yaml."
            raise Invalid(f"{at}: nothing gives the label {label[:128]!r}", advice)


def _named(text: str) -> Iterator[tuple[str, Token]]:
    """The plain strings in each `context.ATTRIBUTE.contains…(…)` whose argument is nothing but strings."""
    for statement in split_statements(text) if "labels" in text else ():
        tokens = statement.tokens
        for start in (index for index, token in enumerate(tokens) if token.text == "context"):
            match [token.text for token in tokens[start + 1 : start + 6]]:
                case [".", attribute, ".", test, "("] if attribute in _ATTRIBUTES and test in _TESTS:
                    literal = list(takewhile(lambda token: token.text[0] in '"[],', tokens[start + 6 :]))
                    if tokens[start + 6 + len(literal)].text == ")":
                        yield from ((attribute, t) for t in literal if t.text[0] == '"' and "\\" not in t.text)
