"""What `engine.yaml` declares."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, field_validator

from pinfold.model.approvals import ApprovalRules
from pinfold.model.base import Count, Frozen, Name
from pinfold.model.budgets import BudgetRules
from pinfold.model.keywords import IN_ANY_CASE
from pinfold.model.labels import Givers, LabelRules
from pinfold.model.receipt import ReceiptKind
from pinfold.model.tags import TagRules
from pinfold.model.times import Duration
from pinfold.model.verdict import DenyReason
from pinfold.model.webhooks import WebhookRules


class Trigger(Frozen):
    receipt_kind: Annotated[ReceiptKind, IN_ANY_CASE]
    deny_reason: Annotated[DenyReason, IN_ANY_CASE] | None = None
    forbid_rule_id: Name | None = None


class Detect(Frozen):
    trigger: Trigger
    count_threshold: Count
    time_window: Duration
    group_by: Annotated[Literal["principal", "on_behalf_of"], IN_ANY_CASE] = "principal"


class Coach(Frozen):
    cooldown: Duration
    guidance_template: str = Field(min_length=1, max_length=4000)

    @field_validator("guidance_template")
    @classmethod
    def _storable(cls, text: str) -> str:
        if "\0" in text:
            raise ValueError("must not hold a NUL character, which PostgreSQL cannot store")
        return text


class Compliance(Frozen):
    model_config = ConfigDict(serialize_by_alias=True)

    no_more_of: Name
    quiet_for: Duration = Field(alias="for")


class Quarantine(Frozen):
    escalate_after: Duration
    expires_after: Duration | None = None
    compliance_check: Compliance | None = None


class Evict(Frozen):
    escalate_after: Duration
    require_countersign: bool = True


class EnforcementRule(Frozen):
    name: Name
    detect: Detect
    coach: Coach | None = None
    quarantine: Quarantine | None = None
    evict: Evict | None = None
    severity: Annotated[Literal["low", "medium", "high", "critical"], IN_ANY_CASE] = "medium"


class Engine(Frozen):
    enforcement_rules: tuple[EnforcementRule, ...] = ()
    tags: TagRules = Field(default_factory=TagRules)
    labels: LabelRules = Field(default_factory=LabelRules)
    budgets: BudgetRules = Field(default_factory=BudgetRules)
    approvals: ApprovalRules = Field(default_factory=ApprovalRules)
    webhooks: WebhookRules = Field(default_factory=WebhookRules)

    @cached_property
    def givers(self) -> Givers:
        return Givers(self.labels)
