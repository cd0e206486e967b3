"""The constitution: Cedar rules that judge each request, and the enforcement rules that watch the verdicts."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pinfold.model.constitution import Source, ToolRecord
from pinfold.model.engine import Engine
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.facts import FactRecord
from pinfold.model.settings import Settings
from pinfold.rules.cedar.activation import CheckedPolicy, check_policy
from pinfold.rules.cedar.budget_reads import action_id, budgets_read, with_totals
from pinfold.rules.cedar.dead_rules import DeadRules, Surroundings
from pinfold.rules.cedar.policy import Policy
from pinfold.rules.cedar.questions import (
    Question,
    attenuate_question,
    can_hold,
    issue_question,
    revoke_question,
    send_question,
    tool_question,
    with_answers,
)
from pinfold.rules.cedar.rule import Rule
from pinfold.rules.cedar.schema import applicable
from pinfold.rules.cedar.shapes import Scalar, Untyped
from pinfold.rules.cedar.signatures import recorded_shape
from pinfold.rules.engine_file import check_engine, parse_engine
from pinfold.rules.labels import check_named

__all__ = [
    "Checked",
    "Policy",
    "Question",
    "Rule",
    "action_id",
    "applicable",
    "argument_names",
    "arguments_differ",
    "attenuate_question",
    "budgets_read",
    "can_hold",
    "check_constitution",
    "check_fact",
    "check_rules_apply",
    "issue_question",
    "parse_engine",
    "revoke_question",
    "send_question",
    "tool_question",
    "with_answers",
    "with_totals",
]


@dataclass(frozen=True)
class Checked:
    policy: Source
    cedar_schema: str
    rule_ids: tuple[str, ...]
    agent_names: tuple[str, ...]
    """The agents that the rules name. They need not be admitted yet."""
    engine: Engine
    parsed: CheckedPolicy = field(repr=False)
    warnings: tuple[str, ...] = ()
    """Of `check_rules_apply`."""


def check_constitution(
    policy: Source,
    engine: Source,
    tools: Mapping[str, dict[str, Any]],
    settings: Settings,
    facts: Collection[FactRecord] = (),
) -> Checked:
    """Raises `Invalid` for the first fault, with its file and line. `tools` holds each tool's JSON Schema by name."""
    for source in (policy, engine):
        _check_text(source, settings.max_policy_bytes)
    checked = check_policy(policy, tools, facts, parse_engine(engine).budgets, settings)
    check_named(policy, parse_engine(engine).labels)
    return Checked(
        policy,
        checked.schema,
        checked.rule_ids,
        checked.agent_names,
        check_engine(engine, checked.forbid_ids, tools, checked.approval_roles),
        checked,
    )


def check_rules_apply(
    checked: Checked, tools: Collection[ToolRecord], swarm_id: str | None, was_in_force: Callable[[], bool]
) -> Checked:
    """Adds warnings of the rules that do not apply today. Raises `Invalid` for one that never can, or such a part.

    A policy that `was_in_force` gets a warning for that too, since its swarm must be able to go on and to roll back.
    """
    signatures, tags = (
        {tool.name: json.loads(tool.parameters) for tool in tools},
        {tool.name: tool.tags for tool in tools},
    )
    finder = DeadRules(Surroundings(checked.parsed.actions, signatures, checked.engine.tags, tags, swarm_id))
    found = list(dict.fromkeys(dead for statement, rule in checked.parsed.rules for dead in finder.of(statement, rule)))
    if (mistake := next((dead for dead in found if not dead.may_be_meant), None)) and not was_in_force():
        raise Invalid(f"{checked.policy.name}:{mistake.line}: {mistake.what}", mistake.advice)
    warnings = (f"{checked.policy.name}:{dead.line}: {dead.what}. {dead.advice}".strip() for dead in found)
    return replace(checked, warnings=tuple(warnings))


def check_fact(fact: FactRecord) -> None:
    fields = recorded_shape(fact.returns).fields
    if list(fields) != [fact.name]:
        raise Invalid(f"the record of the fact {fact.name} describes something else")
    if isinstance(shape := fields[fact.name], Untyped):
        raise Invalid(
            f"the fact {fact.name} has no Cedar type, because {shape.because}",
            "Annotate its provider to return one type: text, a number, a bool, a list, a model or a dataclass.",
        )


def argument_names(tool: ToolRecord) -> Collection[str]:
    return recorded_shape(tool.parameters).fields


def arguments_differ(name: str, one: str, other: str) -> bool:
    """Whether two recorded schemas plainly give an argument different types."""
    first, second = (recorded_shape(schema).fields.get(name) for schema in (one, other))
    if any(shape is None or isinstance(shape, Untyped) for shape in (first, second)):
        return False
    return first != second if isinstance(first, Scalar) else type(first) is not type(second)


def _check_text(source: Source, limit: int) -> None:
    try:
        encoded = source.text.encode()
    except UnicodeEncodeError as error:
        line = source.text.count("\n", 0, error.start) + 1
        raise Invalid(f"{source.name}:{line}: the text is not valid Unicode", "Save the file as UTF-8.") from None
    if len(encoded) > limit:
        line = encoded.count(b"\n", 0, limit) + 1
        raise LimitExceeded.of(f"{source.name}:{line}: the file has {len(encoded):,} bytes", "max_policy_bytes", limit)
