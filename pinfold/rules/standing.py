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
