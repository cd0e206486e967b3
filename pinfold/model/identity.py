"""Who an agent is, and whether it may act."""

from enum import StrEnum
from typing import Literal

from pinfold.model.base import Digest, Label, Name, Names
from pinfold.model.documents import Request
from pinfold.model.times import Time


class AdmissionMode(StrEnum):
    CLOSED = "closed"
    OPEN = "open"


class Tier(StrEnum):
    MINIMAL = "minimal"
    STANDARD = "standard"
    VERIFIABLE = "verifiable"
    SUPERVISOR = "supervisor"


class Standing(StrEnum):
    ACTIVE = "active"
    QUARANTINED = "quarantined"
    EVICTED = "evicted"
    REVOKED = "revoked"
    EXPIRED = "expired"


class Passport(Request):
    """Signed with the key that it names. In an open swarm it is also the agent's request to join."""

    type: Literal["pinfold.passport"] = "pinfold.passport"
    name: Name
    agent_id: Name
    public_key: Name
    framework: Name
    expires_at: Time | None = None
    invitation: Digest | None = None
    voucher: Name | None = None
    """The signature of that invitation's token over `public_key`."""


class Admission(Request):
    """The operator admits a passport or, without one, changes the terms of an agent that is admitted."""

    type: Literal["pinfold.admission"] = "pinfold.admission"
    agent: Name
    passport: Passport | None = None
    tier: Tier
    roles: Names
    require_capability: bool
    replaces: Name | None = None
    """The id of the revoked, evicted or expired passport that this one follows."""


class Revocation(Request):
    """Ends a passport. Signed by the operator, or by the agent itself."""

    type: Literal["pinfold.revocation"] = "pinfold.revocation"
    agent: Name
    reason: Label | None = None


class Release(Request):
    """The operator ends an agent's open chains, or the one for `rule`, and any eviction for `end_user`."""

    type: Literal["pinfold.release"] = "pinfold.release"
    agent: Name
    rule: Name | None = None
    end_user: Name | None = None
    """A pseudonym. Without one, the chains are the agent's own and those of its work for no end user."""
    chains: Names | None = None
    """Limits it to the chains with these ids: those that a person was shown."""
    by: Name | None = None
    """The person who ordered it in the console."""


class Countersignature(Request):
    """A supervisor agrees to the eviction that one chain asks for."""

    type: Literal["pinfold.countersignature"] = "pinfold.countersignature"
    agent: Name
    chain: Name
    by: Name | None = None
    """The person who ordered it in the console."""
