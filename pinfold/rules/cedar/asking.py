"""`@approval` on a rule."""

from collections.abc import Collection

from pinfold.rules.cedar.rule import Rule
from pinfold.rules.cedar.tokens import Statement


def checked_approval_roles(statement: Statement, rule: Rule, actions: Collection[str]) -> Collection[str]:
    """Raises `Fault`."""
    return ()
