"""The constitution: Cedar rules that judge each request, and the enforcement rules that watch the verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pinfold.model.constitution import Source
from pinfold.model.engine import Engine
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.settings import Settings
from pinfold.rules.cedar.activation import check_policy
from pinfold.rules.cedar.policy import Policy
from pinfold.rules.cedar.questions import (
    Question,
    attenuate_question,
    issue_question,
    revoke_question,
    send_question,
    tool_question,
)
from pinfold.rules.engine_file import check_engine, parse_engine

__all__ = [
    "Checked",
    "Policy",
    "Question",
    "attenuate_question",
    "check_constitution",
    "issue_question",
    "parse_engine",
    "revoke_question",
    "send_question",
    "tool_question",
]


@dataclass(frozen=True)
class Checked:
    cedar_schema: str
    rule_ids: tuple[str, ...]
    agent_names: tuple[str, ...]
    """The agents that the rules name. They need not be admitted yet."""
    engine: Engine


def check_constitution(
    policy: Source, engine: Source, tools: Mapping[str, dict[str, Any]], settings: Settings
) -> Checked:
    """Raises `Invalid` for the first fault, with its file and line. `tools` holds each tool's JSON Schema by name."""
    for source in (policy, engine):
        _check_text(source, settings.max_policy_bytes)
    checked = check_policy(policy, tools, settings)
    return Checked(checked.schema, checked.rule_ids, checked.agent_names, check_engine(engine, checked.forbid_ids))


def _check_text(source: Source, limit: int) -> None:
    try:
        encoded = source.text.encode()
    except UnicodeEncodeError as error:
        line = source.text.count("\n", 0, error.start) + 1
        raise Invalid(f"{source.name}:{line}: the text is not valid Unicode", "Save the file as UTF-8.") from None
    if len(encoded) > limit:
        line = encoded.count(b"\n", 0, limit) + 1
        raise LimitExceeded.of(f"{source.name}:{line}: the file has {len(encoded):,} bytes", "max_policy_bytes", limit)
