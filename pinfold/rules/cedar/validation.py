"""Runs Cedar's own validator, and puts its findings in the user's words."""

import re

from cedarpy import Schema, validate_policies

from pinfold.rules.cedar.positions import first_failing_condition
from pinfold.rules.cedar.schema import RESOURCE_ADVICE
from pinfold.rules.cedar.tokens import Fault, Statement

_NOISE = re.compile(r"^for policy `policy0`, |__cedar::internal::")
_DECIMALS = 'Compare a decimal with .greaterThan(decimal("100.00")), .lessThanOrEqual(...) or == decimal("100.00").'
_ADVICE_BY_PHRASE = {
    "access to tag": 'No entity has tags. Write context.tags.contains("NAME") for a tag of the tool or the message.',
    "optional attribute": "Test for it first, as in `context.args has NAME && ...` or `context.facts has NAME && ...`.",
    "not found": "Narrow the rule's scope to the actions that have it, or test for it first with `has`.",
    "as a decimal value": 'A decimal has a point and one to four places, as in decimal("100.00").',
    "saw decimal": _DECIMALS,
    "expected decimal": 'A whole number compares with < and >. Write a decimal as decimal("100.00").',
    "decimal are": _DECIMALS,
    "types decimal": _DECIMALS,
    "empty set literals": "Use .isEmpty().",
    "AnyEntity": "`in` is for entities. Test a set of strings with .contains(...).",
    "applicable action": RESOURCE_ADVICE,
}


def validate(statement: Statement, schema: Schema) -> None:
    if errors := _errors(statement.text, schema):
        error = min(errors)
        condition = first_failing_condition(statement, lambda text: error in _errors(text, schema))
        advice = next((advice for phrase, advice in _ADVICE_BY_PHRASE.items() if phrase in error), "")
        raise Fault(condition.line, error, advice)


def _errors(text: str, schema: Schema) -> list[str]:
    return [_NOISE.sub("", each.error) for each in validate_policies(text, schema).errors]
