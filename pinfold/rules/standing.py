"""Whether an agent may act at all."""

from pinfold.model.identity import Standing
from pinfold.model.verdict import Denial, DenyReason, deny

_REFUSALS = {
    Standing.QUARANTINED: (DenyReason.SUBJECT_QUARANTINED, "is quarantined, and may do nothing until it is released"),
    Standing.EVICTED: (DenyReason.SUBJECT_EVICTED, "was evicted, and may do nothing unless the operator readmits it"),
    Standing.REVOKED: (DenyReason.SUBJECT_REVOKED, "was revoked, and may do nothing unless the operator readmits it"),
    Standing.EXPIRED: (DenyReason.PASSPORT_EXPIRED, "has an expired passport, which the operator can renew"),
}


def check_standing(who: str, standing: Standing) -> Denial | None:
    if standing is Standing.ACTIVE:
        return None
    reason, predicate = _REFUSALS[standing]
    return deny(reason, f"{who} {predicate}.")


def check_standing_for(who: str, own: Standing, here: Standing, end_user: str | None) -> Denial | None:
    """`here` is the agent's standing as it acts for the end user. The sentence may reach them, and names nobody."""
    if here is own:
        return check_standing(who, own)
    whom = "this end user" if end_user else "work without an end user"
    return deny(_REFUSALS[here][0], f"{who} is {here} for {whom}, and may do nothing there until it is released.")
