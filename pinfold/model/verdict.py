"""The gate's answers."""

from enum import StrEnum
from typing import Literal, Self

from pinfold.model.base import Frozen
from pinfold.model.errors import ApprovalPending, CapabilityDenied, ConstitutionDenied, Denied
from pinfold.model.receipt import Stub
from pinfold.model.times import Duration


class DenyReason(StrEnum):
    SUBJECT_QUARANTINED = "subject_quarantined"
    SUBJECT_EVICTED = "subject_evicted"
    SUBJECT_REVOKED = "subject_revoked"
    PASSPORT_EXPIRED = "passport_expired"

    CAPABILITY_REQUIRED = "capability_required"
    CAPABILITY_UNKNOWN = "capability_unknown"
    CAPABILITY_REVOKED = "capability_revoked"
    CAPABILITY_EXPIRED = "capability_expired"
    CAPABILITY_NOT_YET_VALID = "capability_not_yet_valid"
    SUBJECT_MISMATCH = "subject_mismatch"
    OUT_OF_SCOPE = "out_of_scope"
    CAVEAT_UNMET = "caveat_unmet"
    NOT_DELEGABLE = "not_delegable"
    DELEGATION_TOO_DEEP = "delegation_too_deep"
    ADMISSION_CLOSED = "admission_closed"
    NOT_SUPERVISOR = "not_supervisor"

    FORBID_RULE_MATCHED = "forbid_rule_matched"
    NO_PERMIT = "no_permit"
    EVALUATION_ERROR = "evaluation_error"
    FACT_UNAVAILABLE = "fact_unavailable"
    NO_CONSTITUTION = "no_constitution"
    UNKNOWN_TOOL = "unknown_tool"
    INVALID_ARGUMENTS = "invalid_arguments"
    OUTCOME_UNKNOWN = "outcome_unknown"
    NO_RECIPIENT = "no_recipient"
    ENVELOPE_EXPIRED = "envelope_expired"
    ENVELOPE_CHAIN_TOO_DEEP = "envelope_chain_too_deep"
    TAG_NOT_ATTESTED = "tag_not_attested"
    TAG_RESERVED = "tag_reserved"
    BUDGET_EXCEEDED = "budget_exceeded"
    APPROVAL_REJECTED = "approval_rejected"
    APPROVAL_EXPIRED = "approval_expired"
    APPROVAL_CANNOT_WAIT = "approval_cannot_wait"
    CAPABILITY_SPENT = "capability_spent"


STANDING_REASONS = frozenset(
    {
        DenyReason.SUBJECT_QUARANTINED,
        DenyReason.SUBJECT_EVICTED,
        DenyReason.SUBJECT_REVOKED,
        DenyReason.PASSPORT_EXPIRED,
    }
)
# Refused at the gate's fifth step. Every other reason belongs to the third or the fourth.
CONSTITUTION_REASONS = frozenset(
    {
        DenyReason.FORBID_RULE_MATCHED,
        DenyReason.NO_PERMIT,
        DenyReason.TAG_NOT_ATTESTED,
        DenyReason.TAG_RESERVED,
        DenyReason.BUDGET_EXCEEDED,
        DenyReason.APPROVAL_REJECTED,
        DenyReason.APPROVAL_EXPIRED,
        DenyReason.APPROVAL_CANNOT_WAIT,
        DenyReason.EVALUATION_ERROR,
        DenyReason.FACT_UNAVAILABLE,
        DenyReason.NO_CONSTITUTION,
        DenyReason.UNKNOWN_TOOL,
        DenyReason.INVALID_ARGUMENTS,
        DenyReason.OUTCOME_UNKNOWN,
        DenyReason.NO_RECIPIENT,
        DenyReason.ENVELOPE_EXPIRED,
        DenyReason.ENVELOPE_CHAIN_TOO_DEEP,
    }
)


class Denial(Frozen):
    deny_reason: DenyReason
    message: str
    """A sentence that a model or a person can act on."""
    rule_ids: tuple[str, ...] = ()

    @classmethod
    def of(cls, error: Denied) -> Self:
        return cls(deny_reason=DenyReason(error.deny_reason), message=error.message, rule_ids=error.rule_ids)

    def error(self) -> Denied:
        kind = ConstitutionDenied if self.deny_reason in CONSTITUTION_REASONS else CapabilityDenied
        return kind(self.message, self.deny_reason.value, self.rule_ids)


def deny(reason: DenyReason, message: str) -> Denial:
    return Denial(deny_reason=reason, message=message)


class Verdict(Frozen):
    outcome: Literal["allow", "deny", "pending"]
    id: str | None = None
    """What the request made: an envelope, a capability, a call, a run, or the approval that it waits for."""
    expires_in: Duration | None = None
    """While it is pending: how much longer it can be."""
    denial: Denial | None = None
    receipts: tuple[Stub, ...] = ()

    @property
    def allowed(self) -> bool:
        return self.outcome == "allow"

    def or_raise(self) -> Self:
        if self.denial:
            raise self.denial.error()
        if self.outcome == "pending":
            raise ApprovalPending(self.id or "", self.expires_in)
        return self
