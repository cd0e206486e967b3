"""What a file of cases declares: requests, and the verdicts that they should get."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from pinfold.model.base import Frozen, Label, Name, Names, Tags
from pinfold.model.budgets import Limit
from pinfold.model.deadlines import Deadline
from pinfold.model.envelope import Performative
from pinfold.model.identity import Tier
from pinfold.model.keywords import IN_ANY_CASE
from pinfold.model.lists import ONE_OR_MORE
from pinfold.model.verdict import DenyReason

Expectation = Literal["allow", "deny", "ask"]
_Names = Annotated[Names, ONE_OR_MORE]
_Tags = Annotated[Tags, ONE_OR_MORE]


class CaseAgent(Frozen):
    roles: _Names = ()
    tier: Annotated[Tier, IN_ANY_CASE] = Tier.STANDARD
    framework: Name = "python"
    reputation: Decimal = Field(default=Decimal(1), ge=0, le=1, decimal_places=2)


class CaseCapability(Frozen):
    subject: Name | None = None
    actions: _Names
    recipients: _Names | None = None
    tools: _Names | None = None
    required_tags: _Tags = ()


class Case(Frozen):
    name: Label
    agent: Name
    call: Name | None = None
    send: Name | None = None
    issue: CaseCapability | None = None
    attenuate: CaseCapability | None = None
    revoke: CaseCapability | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    payload: Any = ""
    performative: Annotated[Performative, IN_ANY_CASE] = Performative.INFORM
    payload_schema_id: Label | None = None
    tags: _Tags = ()
    attested: _Tags = ()
    labels: _Tags = ()
    on_behalf_of: Label | None = None
    facts: dict[Name, Any] = Field(default_factory=dict)
    spent: dict[Name, Limit] = Field(default_factory=dict)
    time: Deadline | None = None
    expect: Annotated[Expectation, IN_ANY_CASE]
    rule: _Names = ()
    reason: Annotated[DenyReason, IN_ANY_CASE] | None = None


class CaseFile(Frozen):
    agents: dict[Name, CaseAgent | None] = Field(default_factory=dict)
    cases: tuple[Case, ...]


class CaseResult(Frozen):
    name: str
    line: int
    passed: bool
    expected: Expectation
    verdict: Expectation
    deny_reason: DenyReason | None
    rule_ids: tuple[str, ...]
    """The rules that decided."""
    fault: str | None
    """How the verdict differs from what was expected."""
    message: str | None
    """What the agent would be told."""


class CaseReport(Frozen):
    passed: int
    failed: int
    cases: tuple[CaseResult, ...]
    unreached: tuple[str, ...]
    """The rules that decided no case."""
