"""Checks policy text before it becomes the constitution."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cedarpy import Schema

from pinfold.model.budgets import Budgets
from pinfold.model.constitution import Source
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.facts import FactRecord
from pinfold.model.settings import Settings
from pinfold.rules.cedar.asking import checked_approval_roles
from pinfold.rules.cedar.budget_reads import check_budget_names, declare_budgets
from pinfold.rules.cedar.depth import count_operators, line_past_depth
from pinfold.rules.cedar.expressions import compared_attributes
from pinfold.rules.cedar.fact_reads import check_fact_names, check_facts_apply
from pinfold.rules.cedar.names import NameCheck, entities_in
from pinfold.rules.cedar.rule import Rule, parse_rules
from pinfold.rules.cedar.schema import AGENT, Action, actions_for, schema_text
from pinfold.rules.cedar.tokens import Fault, Statement, split_statements
from pinfold.rules.cedar.validation import validate

_LONGEST_ID = 128
_LONGEST_MESSAGE = 400
# Cedar's validator takes time in the square of the faults in one rule, and each operator can be one.
_MOST_OPERATORS = 2_000
_HOLD_AGENTS = ("subject", "recipients")


@dataclass(frozen=True)
class CheckedPolicy:
    schema: str
    rule_ids: tuple[str, ...]
    forbid_ids: tuple[str, ...]
    """Only those that refuse, and are given with `@id`: a name made from a line would change with the next edit."""
    agent_names: tuple[str, ...]
    approval_roles: tuple[str, ...]
    actions: Mapping[str, Action]
    rules: tuple[tuple[Statement, Rule], ...]


def check_policy(
    source: Source,
    tools: Mapping[str, Mapping[str, Any]],
    facts: Collection[FactRecord],
    budgets: Budgets,
    settings: Settings,
) -> CheckedPolicy:
    actions = declare_budgets(actions_for(tools, facts), budgets)
    facts_by_name = {fact.name: fact for fact in facts}
    schema = schema_text(actions)
    parsed_schema = Schema.from_json_str(schema)
    lines_by_id: dict[str, int] = {}
    forbid_ids, rules = [], []
    agent_names: set[str] = set()
    approval_roles: set[str] = set()
    try:
        for statement, rule in parse_rules(_statements_within_limits(source, settings)):
            _check_id(statement, rule, lines_by_id)
            check_fact_names(statement, rule, facts_by_name)
            check_budget_names(statement, rule, budgets)
            names = NameCheck(statement, rule, actions)
            names.check_entities()
            check_facts_apply(statement, rule, facts_by_name, actions, parsed_schema)
            names.check_attributes()
            validate(statement, parsed_schema)
            approval_roles.update(checked_approval_roles(statement, rule, actions))
            rules.append((statement, rule))
            lines_by_id[rule.id] = statement.line_of("@", "id")
            if rule.tree.effect == "forbid" and "id" in rule.tree.annotations and rule.approval is None:
                forbid_ids.append(rule.id)
            agent_names.update(entity.id for entity in entities_in(rule.tree) if str(entity.type) == AGENT)
            agent_names.update(text for name, text in compared_attributes(rule.tree) if name in _HOLD_AGENTS)
    except Fault as fault:
        what = " ".join(fault.what[:_LONGEST_MESSAGE].split())
        raise Invalid(f"{source.name}:{fault.line}: {what}", fault.advice) from None
    return CheckedPolicy(
        schema,
        tuple(lines_by_id),
        tuple(forbid_ids),
        tuple(sorted(agent_names)),
        tuple(sorted(approval_roles)),
        actions,
        tuple(rules),
    )


def _statements_within_limits(source: Source, settings: Settings) -> Iterator[Statement]:
    for statement in split_statements(source.text):
        if line := line_past_depth(statement, settings.max_policy_depth):
            what = f"{source.name}:{line}: an expression has too many levels, brackets or chained operators"
            raise LimitExceeded.of(what, "max_policy_depth", settings.max_policy_depth)
        if count_operators(statement) > _MOST_OPERATORS:
            what = f"{source.name}:{statement.line}: a rule has more than {_MOST_OPERATORS:,} operators and brackets"
            raise LimitExceeded(what, "Split it into several rules.")
        yield statement


def _check_id(statement: Statement, rule: Rule, earlier: Mapping[str, int]) -> None:
    line = statement.line_of("@", "id")
    if not 0 < len(rule.id) <= _LONGEST_ID or not rule.id.isprintable() or rule.id != rule.id.strip():
        advice = f"Use 1 to {_LONGEST_ID} printable characters, with no space at either end."
        raise Fault(line, f"the @id {rule.id[:40]!r} is not a name", advice)
    if rule.id in earlier:
        what = f"the @id {rule.id!r} is already used on line {earlier[rule.id]}"
        raise Fault(line, what, "Receipts and enforcement rules name a rule by its @id, so give each its own.")
