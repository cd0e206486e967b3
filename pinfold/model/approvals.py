"""People, what they are asked to approve, and how they answer."""

from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from pinfold.model.base import Digest, Frozen, Name, Names
from pinfold.model.documents import Request
from pinfold.model.times import Duration
from pinfold.model.verdict import Denial

DEFAULT_ROLE = "approver"
"""Is asked when a framework's own flag wants an approval."""
# The receipt of an approved action names and cites each approver.
_LARGEST_QUORUM = 16
LONGEST_REASON = 2000


class ApprovalTerms(Frozen):
    quorum: int = Field(default=1, ge=1, le=_LARGEST_QUORUM)
    expires_after: Duration = timedelta(days=14)


ApprovalRules = dict[Name, ApprovalTerms]
"""The `approvals` of `engine.yaml`, by role."""


class AskFirst(Denial):
    """Only `@approval` rules stand in the way. It is a denial, so that whatever cannot wait for people is refused."""

    roles: Names


class Needs(Frozen):
    quorums: Mapping[str, int]
    """How many people of each role."""
    rule_ids: tuple[str, ...] = ()
    flagged: bool = False
    """A framework's own flag asked, too."""


class Proposal(Frozen):
    """What people are shown of a request. Their approval covers nothing else."""

    agent: str
    on_behalf_of: str | None = None
    action: str
    tool: str | None = None
    recipients: tuple[str, ...] = ()
    details: dict[str, Any] = Field(default_factory=dict)
    """For an envelope, its heading."""
    content: Any = None
    """The tool's arguments with their defaults, or the envelope's payload."""
    labels: tuple[str, ...] = ()
    """What the run had read when it asked."""
    derived_tags: tuple[str, ...] = ()
    """Those that the gate had added to the envelope by then."""


CIRCUMSTANCES = ("labels", "derived_tags")
"""The fields of a proposal that may change while it waits, since the rules judge them again."""


class ProposedBefore(Exception):
    """The call's approval is for other arguments, perhaps only in their defaults. Nothing was written."""

    def __init__(self, arguments: Any) -> None:
        self.arguments = arguments


class ApprovalState(StrEnum):
    PENDING = "pending"
    GRANTED = "granted"
    REJECTED = "rejected"
    EXPIRED = "expired"
    USED = "used"
    WITHDRAWN = "withdrawn"
    """Its request changed or was decided on other grounds, or its run ended."""


class Enrolment(Request):
    """The operator enrols a person or, without a key, changes the roles of one who is enrolled."""

    type: Literal["pinfold.enrolment"] = "pinfold.enrolment"
    person: Name
    roles: Names = Field(min_length=1)
    public_key: Name | None = None


class PersonRevocation(Request):
    type: Literal["pinfold.person_revocation"] = "pinfold.person_revocation"
    person: Name


class ApprovalAnswer(Request):
    """Signed by a person."""

    type: Literal["pinfold.approval_answer"] = "pinfold.approval_answer"
    approval: Digest
    verdict: Literal["approve", "reject"]
    proposal_digest: Digest
    reason_digest: Digest | None = None
