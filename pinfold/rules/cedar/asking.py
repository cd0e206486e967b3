"""Checks `@approval` on a rule."""

import difflib
from collections.abc import Collection

from pinfold.rules.cedar.rule import APPROVAL, Rule
from pinfold.rules.cedar.schema import ATTENUATE, ISSUE, REVOKE
from pinfold.rules.cedar.tokens import Fault, Statement

_LONGEST_ROLE = 128
_CANNOT_WAIT = (ISSUE, ATTENUATE, REVOKE)
_SPELLINGS = (APPROVAL, "needs_approval", "requires_approval")
_EXAMPLE = 'Write @approval("ROLE").'


def checked_approval_roles(statement: Statement, rule: Rule, actions: Collection[str]) -> Collection[str]:
    """Raises `Fault`."""
    for name in rule.tree.annotations:
        if name != APPROVAL and difflib.get_close_matches(name.lower(), _SPELLINGS, cutoff=0.8):
            raise Fault(statement.line_of("@", name), f"@{name} means nothing, so nobody would be asked", _EXAMPLE)
    if (role := rule.approval) is None:
        return ()
    line = statement.line_of("@", APPROVAL)
    if rule.tree.effect != "forbid":
        advice = "Keep the permit, and put @approval on a forbid that says when to ask."
        raise Fault(line, "@approval is on a permit, which would allow without asking", advice)
    if "id" not in rule.tree.annotations:
        raise Fault(line, "a rule with @approval needs an @id", "People are shown it, as the reason for asking.")
    if not 0 < len(role) <= _LONGEST_ROLE or not role.isprintable() or role != role.strip():
        raise Fault(line, f"@approval names no role: {role[:40]!r} is not a name", _EXAMPLE)
    if "," in role:
        raise Fault(line, "@approval names one role", "Write a rule for each role. All of them are then needed.")
    concerned = [action for action in actions if rule.concerns(action)]
    if concerned and set(concerned).issubset(_CANNOT_WAIT):
        advice = "Ask on the sends or tool calls that the capability is for."
        raise Fault(line, f"{concerned[0]} cannot wait for an approval", advice)
    return (role,)
