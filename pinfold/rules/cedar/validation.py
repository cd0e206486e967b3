"""Runs Cedar's own validator, and puts its findings in the user's words."""

import re

from cedarpy import Schema, validate_policies

from pinfold.rules.cedar.tokens import Fault, Statement

_PREFIX = re.compile(r"for policy `policy\d+`, ")
_ATTRIBUTE = re.compile(r"attribute `([^`]+)`")
_QUOTED = re.compile(r'`"?([^`"]+)"?`')
_ORDERINGS = frozenset({"<", "<=", ">", ">="})
_DECIMALS = 'Compare a decimal with .greaterThan(decimal("100.00")), .lessThanOrEqual(...) or == decimal("100.00").'
_ADVICE_BY_PHRASE = {
    "optional attribute": "Test for it first, as in `context.args has NAME && ...`.",
    "not found": "Narrow the rule's scope to the actions that have it, or test for it first with `has`.",
    "as a decimal value": 'A decimal has a point and one to four places, as in decimal("100.00").',
    "decimal": _DECIMALS,
    "empty set literals": "Use .isEmpty().",
    "AnyEntity": "`in` is for entities. Test a set of strings with .contains(...).",
    "applicable action": "The resource is an Agent for a send, a Tool for a call, and otherwise a Capability.",
}


def validate(statement: Statement, schema: Schema) -> None:
    # Sorted, since Cedar's order changes from run to run.
    if errors := sorted(_PREFIX.sub("", each.error) for each in validate_policies(statement.text, schema).errors):
        advice = next((advice for phrase, advice in _ADVICE_BY_PHRASE.items() if phrase in errors[0]), "")
        raise Fault(_line(statement, errors[0]), errors[0], advice)


def _line(statement: Statement, error: str) -> int:
    if attribute := _ATTRIBUTE.search(error):
        name = attribute[1].rpartition(".")[2]
        return statement.line_where(lambda before, word: word == name and before in (".", "["))
    if quoted := _QUOTED.search(error):
        return statement.line_of(quoted[1])
    if error.endswith("Long but saw decimal"):
        return statement.line_where(lambda _, word: word in _ORDERINGS)
    return statement.line
