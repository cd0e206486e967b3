"""Who may answer an approval, when enough have, and what `engine.yaml` may say about it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from pinfold.model.approvals import DEFAULT_ROLE
from pinfold.model.engine import Engine
from pinfold.model.errors import nearest
from pinfold.model.receipt import ReceiptKind
from pinfold.rules.known import Fault, Known

_NEVER_COUNTED = {
    ReceiptKind.APPROVAL_REQUEST: "waiting for an approval is no offence",
    ReceiptKind.PERSON_ENROL: "it is about a person",
    ReceiptKind.PERSON_REVOKE: "it is about a person",
}


def faults(engine: Engine, known: Known) -> Iterator[Fault]:
    roles = {*known.approval_roles, DEFAULT_ROLE}
    for role, terms in engine.approvals.items():
        if role not in roles:
            yield ("approvals", role), f"no @approval in the policy asks the role {role!r}", nearest(role, roles)
        if not terms.expires_after:
            yield ("approvals", role, "expires_after"), "nobody can answer in no time", "Give a duration such as 3d."
    for position, rule in enumerate(engine.enforcement_rules):
        if why := _NEVER_COUNTED.get(kind := rule.detect.trigger.receipt_kind):
            place = ("enforcement_rules", position, "detect", "trigger", "receipt_kind")
            yield place, f"{kind} counts against no agent: {why}", ""


def is_same_name(person: str, other: str | None) -> bool:
    """Ids are often email addresses, whose case means nothing."""
    return other is not None and person.casefold() == other.casefold()


def seated(quorums: Mapping[str, int], approvers: Mapping[str, Collection[str]]) -> dict[str, str]:
    """The role that each approver counts for. Nobody fills two seats, and as many seats as possible are filled."""
    seats: dict[str, str] = {}

    def seat(person: str, tried: set[str]) -> bool:
        for role in approvers[person]:
            if role in quorums and role not in tried:
                tried.add(role)
                sitting = [other for other, taken in seats.items() if taken == role]
                if len(sitting) < quorums[role] or any(seat(other, tried) for other in sitting):
                    seats[person] = role
                    return True
        return False

    for person in approvers:
        seat(person, set())
    return seats


def missing(quorums: Mapping[str, int], seats: Mapping[str, str]) -> dict[str, int]:
    return dict(Counter(quorums) - Counter(seats.values()))
