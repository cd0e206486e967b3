"""Capability chains. A chain is a list of links, from the one presented up to its root.

Every link is checked on every use. So authority cannot widen, whatever a lower link says of itself.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

from pinfold.model.amounts import ZERO, amount_at, number_at
from pinfold.model.capability import CALL, ActionDescriptor, Capability, Caveats, Hours, Scope
from pinfold.model.identity import Standing
from pinfold.model.times import format_duration, format_time
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.facts import CapabilityFacts
from pinfold.rules.standing import check_standing


@dataclass(frozen=True)
class Left:
    """What remains of a use count and of each total."""

    uses: int | None = None
    total: Mapping[str, Decimal] = dataclasses.field(default_factory=dict)


UNLIMITED = Left()


@dataclass(frozen=True)
class Link:
    id: str
    capability: Capability
    revoked: bool = False
    holder: Standing = Standing.ACTIVE
    recent_uses: int = 0
    """Uses of this link and of all below it, within its rate's span."""
    left: Left = dataclasses.field(default_factory=Left)
    unnamed: bool = False
    """The presenter is not to learn who holds it."""


def check_held(chain: Sequence[Link], presenter: str) -> Denial | None:
    """Whether the chain is the presenter's, and is unbroken."""
    if chain[0].capability.subject != presenter:
        return deny(DenyReason.SUBJECT_MISMATCH, f"The capability is not {presenter}'s. Only its subject can use it.")
    for link in chain:
        holder = "An agent" if link.unnamed else link.capability.subject
        if denial := check_standing(f"{holder}, who delegated the capability,", link.holder):
            return denial
        if link.revoked:
            which = "The capability" if link is chain[0] else "A capability that this one derives from"
            return deny(DenyReason.CAPABILITY_REVOKED, f"{which} was revoked. Ask the operator for a new one.")
    return None


def check_use(
    chain: Sequence[Link], presenter: str, action: ActionDescriptor, now: datetime, constitution_version: int
) -> Denial | None:
    return (
        check_held(chain, presenter)
        or _first(_check_window(link.capability, now) for link in chain)
        or _first(_check_scope(link.capability.scope, action) for link in chain)
        or _first(_check_caveats(link, action, now, constitution_version) for link in chain)
        or _check_left(least_left([link.left for link in chain]), action)
    )


def least_left(lefts: Sequence[Left]) -> Left:
    """Of a chain, which has no more than any of its links."""
    if len(lefts) == 1:
        return lefts[0]
    fields = sorted({field for left in lefts for field in left.total})
    return Left(
        min((left.uses for left in lefts if left.uses is not None), default=None),
        {field: min(left.total[field] for left in lefts if field in left.total) for field in fields},
    )


def check_narrowing(
    parents: Sequence[Link], child: Capability, holder: str, now: datetime, max_depth: int
) -> Denial | None:
    if denial := check_held(parents, holder) or _first(_check_expiry(link.capability, now) for link in parents):
        return denial
    if (child.subject != holder or child.delegable) and not parents[0].capability.delegable:
        return deny(
            DenyReason.NOT_DELEGABLE, "The capability was not issued as delegable. Its holder can only narrow it."
        )
    if len(parents) > max_depth:
        return deny(
            DenyReason.DELEGATION_TOO_DEEP,
            f"The capability is already {max_depth} steps from its root, the limit (PINFOLD_MAX_DELEGATION_DEPTH).",
        )
    if excess := next(filter(None, (_excess(child, link.capability) for link in parents)), None):
        return deny(DenyReason.OUT_OF_SCOPE, f"The new capability {excess}. It can only be narrower than its parent.")
    return None


def facts(chain: Sequence[Link]) -> CapabilityFacts:
    scopes = [link.capability.scope for link in chain]
    return CapabilityFacts(
        id=chain[0].id,
        subject=chain[0].capability.subject,
        actions=_common(scope.actions for scope in scopes) or (),
        recipients=_common(scope.recipients for scope in scopes),
        tools=_common(scope.tools for scope in scopes),
        required_tags=tuple(sorted({tag for link in chain for tag in link.capability.caveats.only_if_tagged})),
    )


def mandates(scope: Scope) -> set[str]:
    """What a root capability of this scope makes mandatory for its subject."""
    if CALL in scope.actions and scope.tools:
        return set(scope.actions) - {CALL} | {f"{CALL}:{tool}" for tool in scope.tools}
    return set(scope.actions)


def is_mandatory(held_mandates: Sequence[str], action: ActionDescriptor) -> bool:
    return action.action in held_mandates or (action.tool is not None and f"{CALL}:{action.tool}" in held_mandates)


def most_telling(denials: Sequence[Denial]) -> Denial:
    """Of the ways in which an agent's capabilities failed, the one that came closest to passing."""
    rank = {DenyReason.CAPABILITY_SPENT: 0, DenyReason.CAVEAT_UNMET: 0, DenyReason.OUT_OF_SCOPE: 1}
    return min(denials, key=lambda denial: rank.get(denial.deny_reason, 2))


def _first(denials: Iterable[Denial | None]) -> Denial | None:
    return next(filter(None, denials), None)


def _common(limits: Iterable[tuple[str, ...] | None]) -> tuple[str, ...] | None:
    sets = [set(limit) for limit in limits if limit is not None]
    return tuple(sorted(set.intersection(*sets))) if sets else None


def _outside(asked: Iterable[str] | None, allowed: Sequence[str] | None) -> str | None:
    """The first name asked for that is not allowed."""
    return None if asked is None or allowed is None else min(set(asked).difference(allowed), default=None)


def _check_expiry(capability: Capability, now: datetime) -> Denial | None:
    if capability.expires_at and now >= capability.expires_at:
        expired = format_time(capability.expires_at)
        return deny(DenyReason.CAPABILITY_EXPIRED, f"The capability expired at {expired}. Ask for a new one.")
    return None


def _check_window(capability: Capability, now: datetime) -> Denial | None:
    if capability.not_before and now < capability.not_before:
        start = format_time(capability.not_before)
        return deny(DenyReason.CAPABILITY_NOT_YET_VALID, f"The capability cannot be used before {start}.")
    return _check_expiry(capability, now)


def _check_scope(scope: Scope, action: ActionDescriptor) -> Denial | None:
    if action.action not in scope.actions:
        return deny(DenyReason.OUT_OF_SCOPE, f"The capability does not cover the action {action.action}.")
    if _outside(action.recipients, scope.recipients):
        # Naming the recipient would tell the sender of a broadcast who else is in the swarm.
        allowed = ", ".join((scope.recipients or ())[:10]) or "nobody"
        return deny(DenyReason.OUT_OF_SCOPE, f"The capability covers sends to {allowed}, and to no one else.")
    if action.tool and _outside([action.tool], scope.tools):
        return deny(DenyReason.OUT_OF_SCOPE, f"The capability does not cover the tool {action.tool}.")
    for bound in scope.bounds if action.values is not None else ():
        number = number_at(action.values, bound.field)
        if number is None or number > bound.max:
            # A missing number fails too. Otherwise leaving it out, or a misspelt bound, would lift the limit.
            return deny(
                DenyReason.OUT_OF_SCOPE, f"The capability needs {bound.field} to be a number up to {bound.max}."
            )
    return None


def _check_left(left: Left, action: ActionDescriptor) -> Denial | None:
    if left.uses == 0:
        return deny(DenyReason.CAPABILITY_SPENT, "The capability's uses are spent. Ask the operator for a new one.")
    for field, rest in left.total.items():
        # A check that gives no values asks only whether anything is left.
        amount = ZERO if action.values is None else amount_at(action.values, field)
        if amount is None:
            return deny(DenyReason.OUT_OF_SCOPE, f"The capability has a total, and needs {field} to be a number.")
        if amount > rest or (action.values is None and not rest):
            return deny(DenyReason.CAPABILITY_SPENT, f"The capability has only {rest:f} left of its total of {field}.")
    return None


def _check_caveats(link: Link, action: ActionDescriptor, now: datetime, version: int) -> Denial | None:
    condition = _unmet(link.capability.caveats, link.recent_uses, action, now, version)
    return deny(DenyReason.CAVEAT_UNMET, f"The capability {condition}.") if condition else None


def _unmet(caveats: Caveats, recent_uses: int, action: ActionDescriptor, now: datetime, version: int) -> str | None:
    if missing := _outside(caveats.only_if_tagged, action.tags):
        return f"applies only with the tag {missing}"
    if barred := min(set(caveats.never_if_tagged).intersection(action.tags), default=None):
        return f"never applies with the tag {barred}"
    if caveats.hours and not within_hours(caveats.hours, now):
        return f"applies only during {caveats.hours}"
    if not (caveats.min_constitution_version or 0) <= version <= (caveats.max_constitution_version or version):
        return f"does not apply under version {version} of the constitution"
    if caveats.rate and recent_uses >= caveats.rate.count:
        return f"allows {caveats.rate.count} uses in {format_duration(caveats.rate.per)}, and they are spent for now"
    return None


def within_hours(hours: Hours, now: datetime) -> bool:
    local = now.astimezone(ZoneInfo(hours.zone)).time()
    if hours.start < hours.end:
        return hours.start <= local < hours.end
    return local >= hours.start or local < hours.end


def _excess(child: Capability, parent: Capability) -> str | None:
    """What the child asks for that the parent cannot give."""
    for what in ("actions", "recipients", "tools"):
        if extra := _outside(getattr(child.scope, what), getattr(parent.scope, what)):
            return f"adds {extra} to the {what}"
    for what, own, inherited in (
        ("bound on", child.scope.bounds, parent.scope.bounds),
        ("total of", child.caveats.total or (), parent.caveats.total or ()),
    ):
        most = {bound.field: bound.max for bound in inherited}
        for bound in own:
            if bound.max > most.get(bound.field, bound.max):
                return f"raises the {what} {bound.field} above {most[bound.field]}"
    if parent.caveats.uses and (child.caveats.uses or 0) > parent.caveats.uses:
        return f"raises the uses above {parent.caveats.uses}"
    for earlier, later in ((parent, child), (child, parent)):
        if earlier.expires_at and later.not_before and earlier.expires_at <= later.not_before:
            return "is valid only at times when its parent is not"
    return None
