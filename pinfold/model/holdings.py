"""A capability as it now stands."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal

from pinfold.model.base import Frozen
from pinfold.model.capability import Caveats, Scope
from pinfold.model.showing import short, when
from pinfold.model.times import format_duration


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


def in_words(capability: CapabilityInfo) -> str:
    def listed(words: str, names: Sequence[str] | None) -> str | None:
        return None if names is None else f"{words}{', '.join(names) or 'none'}"

    def out_of(own: Decimal | int | None) -> str:
        return "" if own is None else f" of {own}"

    scope, caveats = capability.scope, capability.caveats
    totals = {total.field: total.max for total in caveats.total or ()}
    parts = [
        listed("", scope.actions),
        listed("to ", scope.recipients),
        listed("tools ", scope.tools),
        *(f"{bound.field} at most {bound.max}" for bound in scope.bounds),
        listed("only if tagged ", caveats.only_if_tagged or None),
        listed("never if tagged ", caveats.never_if_tagged or None),
        caveats.rate and f"rate {caveats.rate.count}/{format_duration(caveats.rate.per)}",
        capability.uses_left is not None and f"uses left {capability.uses_left}{out_of(caveats.uses)}",
        *(f"{field} left {rest:f}{out_of(totals.get(field))}" for field, rest in capability.total_left.items()),
        caveats.hours and f"hours {caveats.hours}",
        caveats.min_constitution_version and f"from constitution {caveats.min_constitution_version}",
        caveats.max_constitution_version and f"up to constitution {caveats.max_constitution_version}",
        capability.not_before and f"from {when(capability.not_before)}",
        capability.expires_at and f"until {when(capability.expires_at)}",
        capability.delegable and "delegable",
        capability.parent and f"within {short(capability.parent)}",
        capability.name and f"named {capability.name}",
    ]
    return "; ".join(str(part) for part in parts if part)
