"""A capability as it now stands."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from pinfold.model.base import Frozen
from pinfold.model.capability import Caveats, Scope


class CapabilityInfo(Frozen):
    id: str
    subject: str
    issuer: str
    name: str | None
    status: Literal["active", "revoked", "expired", "spent"]
    """Of the whole chain: it is revoked, expired or out of uses once any link above it is."""
    scope: Scope
    caveats: Caveats
    delegable: bool
    parent: str | None
    not_before: datetime | None
    expires_at: datetime | None
    uses_left: int | None
    """The least that any link of the chain has left. None if none counts uses."""
    total_left: dict[str, Decimal]
