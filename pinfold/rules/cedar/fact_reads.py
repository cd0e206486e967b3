"""Refuses a rule that reads a fact which it could never be given. Behind `has`, Cedar would let that pass."""

from collections.abc import Mapping
from dataclasses import replace

from cedarpy import PolicySet, Schema, pst, validate_policies

from pinfold.model.errors import nearest
from pinfold.model.facts import FactRecord
from pinfold.rules.cedar.reads import Read, fact_of, failing_at
from pinfold.rules.cedar.rule import Rule
from pinfold.rules.cedar.schema import ACTION, CALL_TOOL, FACTS, NAMESPACE, SEND, TOOL_PREFIX, Action
from pinfold.rules.cedar.tokens import Fault, Statement

_NONE_RECORDED = "No fact is recorded yet: list providers in `App(facts=...)`, and run `pinfold apply`."


def check_fact_names(statement: Statement, rule: Rule, facts: Mapping[str, FactRecord]) -> None:
    for read in sorted(rule.reads):
        if read.path[:1] == (FACTS,) and not facts:
            raise Fault(statement.line_of(FACTS), "the rule reads a fact, and there is none", _NONE_RECORDED)
        if facts and read.whole and read.path in ((), (FACTS,)):
            what = f"a rule cannot use {'.'.join(('context', *read.path))} as a whole"
            advice = "Only the facts that it names are asked for. Write context.facts.NAME."
            raise Fault(statement.line_of(FACTS if read.path else "context"), what, advice)
        if (name := fact_of(read.path)) is not None and name not in facts:
            raise Fault(_line(statement, name), f"there is no fact {name!r}", nearest(name, facts))


def check_facts_apply(
    statement: Statement, rule: Rule, facts: Mapping[str, FactRecord], actions: Mapping[str, Action], schema: Schema
) -> None:
    reads = {read: name for read in rule.reads if (name := fact_of(read.path))}
    for name in sorted(set(reads.values())):
        of_fact = frozenset(read for read in reads if reads[read] == name)
        lacking = [key for key, action in actions.items() if rule.concerns(key) and name not in action.facts]
        if lacking and _reaches(rule, of_fact, lacking, schema):
            action = next(key for key in lacking if _reaches(rule, of_fact, [key], schema))
            raise _not_supplied(_line(statement, name), facts[name], action, actions)


def _reaches(rule: Rule, reads: frozenset[Read], actions: list[str], schema: Schema) -> bool:
    """Cedar's validator skips what these actions never get to, such as the right of `context.args has x &&`."""
    kind = pst.EntityType(basename="Action", namespace=(NAMESPACE,))
    scope = pst.ActionIn(tuple(pst.EntityUid(kind, action) for action in actions))
    tree = replace(failing_at(rule.tree, reads), action=scope, annotations=pst.FrozenMap())
    text = str(PolicySet.from_pst(pst.PolicySet(pst.FrozenMap(), pst.FrozenMap({tree.id: tree}), ())))
    return any("`unreadable`" in each.error for each in validate_policies(text, schema).errors)


def _not_supplied(line: int, fact: FactRecord, action: str, actions: Mapping[str, Action]) -> Fault:
    what = f"the rule reads the fact {fact.name!r} for {action}, which cannot supply it"
    if not fact.arguments:
        scope = f'action in [{ACTION}::"{SEND}", {ACTION}::"{CALL_TOOL}"]'
        return Fault(line, what, f"Only sends and tool calls have facts. Narrow the scope to `{scope}`.")
    able = [key for key, each in actions.items() if key.startswith(TOOL_PREFIX) and fact.name in each.facts]
    way_out = f"Narrow the scope to {', '.join(able[:5])}." if able else "No tool has them all."
    return Fault(line, what, f"Its provider takes the tool arguments {', '.join(fact.arguments)}. {way_out}")


def _line(statement: Statement, name: str) -> int:
    return next((line for before, line in statement.lines_of(name) if before in (".", "has", "[")), statement.line)
