"""What is allowed in roles, tags and labels, but more often a slip. Each of these is a warning."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from pinfold.model.constitution import Source
from pinfold.model.engine import Engine
from pinfold.model.errors import nearest
from pinfold.model.tags import folded
from pinfold.rules.cedar.expressions import compared_attributes
from pinfold.rules.cedar.members import members_asked_for
from pinfold.rules.cedar.policy import Policy
from pinfold.rules.cedar.rule import Rule
from pinfold.rules.cedar.tag_reads import MOST_AT_ONCE, possibilities
from pinfold.rules.deriving import attested_tags

# How alike two tags must be, by difflib's ratio. `verified` and `unverified` are less so than the first.
_ALIKE = 0.9
_ALIKE_IF_UNUSED = 0.7


def in_roles(rules: Iterable[Rule], engine: Engine, held: Iterable[str]) -> Iterator[str]:
    """`held` has each role once for every agent with it."""
    holders = Counter(held)

    def unheld(role: str) -> str:
        return f"and no agent has it. {nearest(role, holders)}" if holders else "and no agent has any role."

    for rule in rules:
        for role in sorted({text for name, text in compared_attributes(rule.tree) if name == "roles"} - set(holders)):
            yield f"the rule {rule.id} names the role {role[:60]!r}, {unheld(role)}"
    for tag, source in attested_tags(engine.tags).items():
        role = str(source.attested_by)
        if not holders[role]:
            yield f"the tag {tag} is attested by the role {role!r}, {unheld(role)}"
        elif holders[role] < source.quorum:
            yield f"the tag {tag} needs {source.quorum} agents with the role {role!r}, and has {holders[role]}."
    for label, sources in engine.labels.items():
        for role in sources.roles:
            if not holders[role]:
                yield f"the label {label} is given by the role {role!r}, {unheld(role)}"


def in_tags(policy: Source, engine: Engine) -> Iterator[str]:
    """Takes a policy that Cedar has accepted."""
    asked = {tag: line for _, tag, line in members_asked_for(policy.text, ["tags"])} if engine.tags else {}
    reserved = {folded(tag): tag for tag in engine.tags}
    unused = [alike for alike, tag in reserved.items() if tag not in asked]
    for tag, line in asked.items():
        close = get_close_matches(folded(tag), reserved, 1, _ALIKE)
        close = close or get_close_matches(folded(tag), unused, 1, _ALIKE_IF_UNUSED)
        if close and tag not in engine.tags:
            yield f"{policy.name}:{line}: the tag {tag!r} is not reserved. Did you mean {reserved[close[0]]!r}?"
    of_fields = tuple(tag for tag, sources in engine.tags.items() if any(source.field for source in sources))
    if len(of_fields) > MOST_AT_ONCE and possibilities(Policy(policy.text), of_fields) is None:
        yield (
            f"one forbid, or all permits together, read more than {MOST_AT_ONCE} tags that come from fields. "
            "A send that lacks so many of those fields will be refused. Split the rule."
        )
