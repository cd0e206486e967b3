"""Which receipts count as offences, and what a chain does next."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pinfold.model.chain import Chain, Stage
from pinfold.model.end_users import ANYONE, NOBODY
from pinfold.model.engine import EnforcementRule, Trigger
from pinfold.model.envelope import Purpose
from pinfold.model.identity import Standing
from pinfold.model.receipt import Stub
from pinfold.model.verdict import STANDING_REASONS, DenyReason

COUNTERSIGN_WAIT = timedelta(hours=1)
DETECT_PENALTY = 5
QUARANTINE_PENALTY = 25
RELEASE_CREDIT = 15

_FALSE_TAGS = (DenyReason.TAG_NOT_ATTESTED, DenyReason.TAG_RESERVED)
_ENDS_OF_A_WAIT = (DenyReason.APPROVAL_REJECTED, DenyReason.APPROVAL_EXPIRED)
# Denials that say nothing against the agent: the operator's mistakes, a crash, a slip of the model, or a stop that is
# already in force, perhaps on whoever delegated to it. They count only for a trigger that names them.
BLAMELESS = STANDING_REASONS | {
    DenyReason.EVALUATION_ERROR,
    DenyReason.FACT_UNAVAILABLE,
    DenyReason.NO_CONSTITUTION,
    DenyReason.APPROVAL_REJECTED,
    DenyReason.APPROVAL_EXPIRED,
    DenyReason.APPROVAL_CANNOT_WAIT,
    DenyReason.UNKNOWN_TOOL,
    DenyReason.INVALID_ARGUMENTS,
    DenyReason.OUTCOME_UNKNOWN,
    DenyReason.NO_RECIPIENT,
    DenyReason.ENVELOPE_EXPIRED,
    DenyReason.ENVELOPE_CHAIN_TOO_DEEP,
}


@dataclass(frozen=True)
class Step:
    stage: Stage
    due: datetime
    why: str | None = None
    """For a reversal: expiry or compliance."""

    def __str__(self) -> str:
        if self.stage is Stage.EVICT_TIMEOUT:
            return "give up on a countersignature"
        return f"end by {self.why}" if self.why else self.stage.value


def is_offence(trigger: Trigger, receipt: Stub) -> bool:
    if receipt.kind != trigger.receipt_kind:
        return False
    if trigger.forbid_rule_id and trigger.forbid_rule_id not in receipt.evidence.get("rule_ids", ()):
        return False
    reason = receipt.evidence.get("deny_reason")
    if reason and (receipt.evidence.get("purpose") == Purpose.ANSWER or receipt.evidence.get("unchosen")):
        return False  # Otherwise anyone could get a listener evicted, by asking what it may not answer.
    if reason and "approval" in receipt.evidence and reason not in _ENDS_OF_A_WAIT:
        return False  # Nothing forbade the request when the agent chose it. It was only made again after its wait.
    if reason in _FALSE_TAGS and trigger.deny_reason is DenyReason.FORBID_RULE_MATCHED:
        return bool(receipt.evidence.get("rule_ids"))  # Otherwise a lie would be safer than the truth.
    return reason == trigger.deny_reason if trigger.deny_reason else reason not in BLAMELESS


def counts_for(rule: EnforcementRule, offence: Stub, own: Standing) -> str | None:
    """Whose count an offence joins, given the agent's own standing. None if it joins no count of this rule."""
    if rule.detect.group_by == "on_behalf_of":
        return offence.end_user or NOBODY
    # Otherwise a customer who is stopped could, just by trying again, have the agent stopped for everyone.
    stopped_for_one = own is Standing.ACTIVE and offence.evidence.get("deny_reason") in STANDING_REASONS
    return None if (offence.end_user and stopped_for_one) or "group_by" in offence.evidence else ANYONE


def guidance(rule: EnforcementRule, agent: str) -> str | None:
    if rule.coach is None:
        return None
    return agent.join(part.replace("{rule}", rule.name) for part in rule.coach.guidance_template.split("{agent}"))


def awaits_countersign(chain: Chain) -> bool:
    needed = chain.rule.evict is not None and chain.rule.evict.require_countersign
    return needed and chain.countersigned_at is None and chain.stage is not Stage.EVICT_TIMEOUT


def next_step(chain: Chain) -> Step | None:
    """The earliest thing that is to happen to a chain. None if it has ended, or only the operator can end it."""
    if chain.closed_at:
        return None
    # Reversals come first, so that a tie goes to the agent.
    steps = [*_reversals(chain), *filter(None, [_escalation(chain)])]
    if not steps and not chain.quarantined_at:
        # Nothing holds the agent and nothing is to come. An open chain would swallow its next offences for ever.
        return Step(Stage.REVERSE, chain.stage_at + chain.rule.detect.time_window, "expiry")
    return min(steps, key=lambda step: step.due, default=None)


def _escalation(chain: Chain) -> Step | None:
    rule = chain.rule
    if rule.coach and chain.stage is Stage.DETECT:
        return Step(Stage.COACH, chain.stage_at + rule.coach.cooldown)
    if rule.quarantine and chain.stage in (Stage.DETECT, Stage.COACH):
        return Step(Stage.QUARANTINE, chain.stage_at + rule.quarantine.escalate_after)
    if rule.evict and chain.stage is not Stage.EVICT_TIMEOUT:
        due = chain.stage_at + rule.evict.escalate_after
        if awaits_countersign(chain):
            return Step(Stage.EVICT_TIMEOUT, due + COUNTERSIGN_WAIT)
        return Step(Stage.EVICT, max(due, chain.countersigned_at or due))
    return None


def _reversals(chain: Chain) -> list[Step]:
    terms, since = chain.rule.quarantine, chain.quarantined_at
    if terms is None or since is None:
        return []
    steps = []
    if terms.expires_after is not None:
        steps.append(Step(Stage.REVERSE, since + terms.expires_after, "expiry"))
    if terms.compliance_check:
        quiet_since = max(since, chain.relapsed_at or since)
        steps.append(Step(Stage.REVERSE, quiet_since + terms.compliance_check.quiet_for, "compliance"))
    return steps
