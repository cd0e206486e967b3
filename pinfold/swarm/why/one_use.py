"""The remedy for a send or call that no capability covered: a capability for that one request.

It is for one use within an hour, with this tool or these recipients, and numbers no larger than the request's. Of the
agent's capabilities for that action, it keeps the caveats that the request met.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

from pydantic import ValidationError

from pinfold.gate.presenting import find_capability, lineage
from pinfold.model.amounts import amount_at, number_at, plain
from pinfold.model.capability import GATED_ACTIONS, ActionDescriptor, Bound, Capability
from pinfold.model.showing import short
from pinfold.model.story import Remedy
from pinfold.model.summaries import listed
from pinfold.model.times import format_duration
from pinfold.rules.capabilities import is_mandatory, within_hours
from pinfold.store import tables
from pinfold.store.records import CapabilityRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import Decision
from pinfold.swarm.why.commands import Option, command

_LIFETIME = timedelta(hours=1)
_SECOND = timedelta(seconds=1)
_MOST_NAMED = 32
_MOST_COMPARED = 64
_CAPABILITY_ID = re.compile("[0-9a-f]{64}")
# A bound stays in the log for ever. So a text of many digits, which may be a card's number, is rounded up.
_MANY_DIGITS = re.compile(r"\+?[0-9]{7,40}")
_ROUGHLY = Context(prec=3, rounding=ROUND_CEILING)
_BY_HAND = "If it should be able to, give it a capability with `pinfold cap issue`, and choose its limits"


@dataclass
class _Limits:
    """What one of the agent's capabilities, with all that it derives from, means for the request."""

    row: CapabilityRow | None = None
    kept: list[Option] = field(default_factory=list)
    lifted: list[str] = field(default_factory=list)
    bounded: set[str] = field(default_factory=set)
    totalled: set[str] = field(default_factory=set)
    lifetime: timedelta = _LIFETIME
    is_for_others: bool = False
    """It is for other tools or recipients."""


def one_use(tx: Transaction, decision: Decision) -> Remedy:
    agent, reference = tables.agents.get(tx, name=decision.at.receipt.agent), decision.request.get("capability")
    named = find_capability(tx, agent.name, reference) if reference else None
    covered = set(named.document.scope.actions).intersection(GATED_ACTIONS) if named else set()
    if covered and decision.request.get("automatic") and decision.evidence["action"] not in covered:
        reference = named = None  # As at the gate: the name was for the tool's other action.
    if reference and not _CAPABILITY_ID.fullmatch(reference):
        only = f"It presents only its capability named {reference!r}. If it should be able to, declare or change"
        return Remedy(words=f"{only} that with `app.grant`, and apply the app", command=command("apply"))
    if (action := _action(tx, decision)) is None:
        return Remedy(words=_BY_HAND)
    closest = _closest(tx, decision, action, named)
    if (options := _options(action, closest)) is None:
        return Remedy(words=_BY_HAND)
    words = ["If it should be able to, allow one such request, in any of its runs"]
    if closest.row:
        but_for = f", but for its {listed(dict.fromkeys(closest.lifted))}" if closest.lifted else ""
        words.append(f"This keeps the conditions of the capability {short(closest.row.id)}{but_for}")
    if reference or not decision.request.get("automatic"):
        words.append(f"{agent.name} must present the new capability")
    if not (agent.require_capability or is_mandatory(agent.mandates, action)):
        words.append(f"From then on it needs a capability {f'to call {action.tool}' if action.tool else 'to send'}")
    return Remedy(words=". ".join(words), command=command("cap issue", agent.name, *options))


def _action(tx: Transaction, decision: Decision) -> ActionDescriptor | None:
    """None if too little is known of the request to limit a capability to it."""
    asked, evidence = decision.request, decision.evidence
    content = tables.find_content(tx, decision.content_digest or "")
    if content is None or asked.get("malformed"):
        return None
    if _has_number_out_of_reach(content.value):
        return None
    known = {"action": evidence["action"], "values": content.value if isinstance(content.value, dict) else {}}
    if "tool" in evidence:
        tool = tables.tools.find(tx, name=evidence["tool"])
        return ActionDescriptor(**known, tool=tool.name, tags=tool.record.tags) if tool else None
    to, sender = asked["recipient"], decision.at.receipt.agent
    if to["kind"] == "agent":
        names = [to["name"]]
    else:
        found = tables.agents_with_role.all(tx, role=to["name"]) if to.get("name") else tables.agents.all(tx)
        names = [agent.name for agent in found if agent.name != sender]
    tags = (*asked.get("tags", ()), *evidence.get("derived_tags", ()))
    return ActionDescriptor(**known, recipients=tuple(names), tags=tags) if 0 < len(names) <= _MOST_NAMED else None


def _closest(tx: Transaction, decision: Decision, action: ActionDescriptor, named: CapabilityRow | None) -> _Limits:
    receipt = decision.at.receipt
    held = [named] if named and named.subject == receipt.agent else tables.capabilities.all(tx, subject=receipt.agent)
    then = [row for row in held if row.document.time <= receipt.time and action.action in row.document.scope.actions]
    compared = [_limits(tx, decision, action, row) for row in reversed(then[-_MOST_COMPARED:])]
    compared.sort(key=lambda each: (each.is_for_others, bool(each.row and each.row.ended), len(each.lifted)))
    closest, *others = compared or [_Limits()]
    # The closest may be an earlier remedy's, which lacks a caveat. One that the request meets costs it nothing.
    for flag, value in (option for each in others for option in each.kept):
        if flag.endswith("-tagged") or all(flag != kept for kept, _ in closest.kept):
            closest.kept.append((flag, value))
    return closest


def _limits(tx: Transaction, decision: Decision, action: ActionDescriptor, row: CapabilityRow) -> _Limits:
    limits = _Limits(row)
    chain: Sequence[Capability] = [each.document for each in lineage(tx, row)]
    then, version = decision.at.receipt.time, tables.swarm.get(tx).constitution_version
    barred = {*action.tags, *decision.evidence.get("undecided_tags", ())}

    def keep(is_met: bool, flag: str, value: object, what: str) -> None:
        if is_met:
            limits.kept.append((flag, str(value)))
        else:
            limits.lifted.append(what)

    for link in chain:
        scope, caveats = link.scope, link.caveats
        for what, asked, allowed in (
            ("tools", [action.tool] if action.tool else [], scope.tools),
            ("recipients", action.recipients or (), scope.recipients),
        ):
            if allowed is not None and not set(asked).issubset(allowed):
                limits.lifted.append(what)
                limits.is_for_others = True
        for bound in scope.bounds:
            limits.bounded.add(bound.field)
            if (number := number_at(action.values, bound.field)) is None or number > bound.max:
                limits.lifted.append(f"bound on {bound.field}")
        limits.totalled.update(total.field for total in caveats.total or ())
        for tag in caveats.only_if_tagged:
            keep(tag in action.tags, "--only-if-tagged", tag, f"need of the tag {tag}")
        for tag in caveats.never_if_tagged:
            keep(tag not in barred, "--never-if-tagged", tag, f"bar on the tag {tag}")
        if caveats.hours:
            keep(within_hours(caveats.hours, then), "--hours", caveats.hours, "hours")
        if link.not_before and then < link.not_before:
            limits.lifted.append("start")
        if link.expires_at and (left := link.expires_at - tx.now) >= _SECOND:
            limits.lifetime = min(limits.lifetime, left - left % _SECOND)
    every = [link.caveats for link in chain]
    if least := max(each.min_constitution_version or 0 for each in every):
        keep(least <= version, "--min-constitution-version", least, "lowest constitution version")
    if most := min(filter(None, (each.max_constitution_version for each in every)), default=None):
        keep(version <= most, "--max-constitution-version", most, "highest constitution version")
    if rate := next((each.rate for each in every if each.rate), None):
        limits.kept.append(("--rate", f"{rate.count}/{format_duration(rate.per)}"))
    return limits


def _options(action: ActionDescriptor, closest: _Limits) -> list[Option] | None:
    """None if the command could not hold the request within its limits."""
    kept, limited = list(dict.fromkeys(closest.kept)), closest.bounded | closest.totalled
    numbers = dict(_numbers(action.values or {})) | {name: number_at(action.values, name) for name in sorted(limited)}
    if None in numbers.values() and not closest.is_for_others:
        return None  # The request lacks a number that must be bounded.
    try:
        bounds = [Bound(field=name, max=number) for name, number in numbers.items() if number is not None]
    except ValidationError:
        return None
    if len(bounds) > _MOST_NAMED or sum(flag == "--hours" for flag, _ in kept) > 1:
        return None
    totals = {each.field: amount_at(action.values, each.field) for each in bounds if each.field in closest.totalled}
    return [
        ("--action", action.action),
        ("--tool", action.tool),
        *(("--recipient", name) for name in action.recipients or ()),
        *(("--max", f"{bound.field}={plain(bound.max):f}") for bound in bounds),
        *(("--total", f"{name}={amount or Decimal(0):f}") for name, amount in totals.items()),
        *kept,
        ("--uses", "1"),
        ("--expires", format_duration(closest.lifetime)),
    ]


def _numbers(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Decimal]]:
    """Those that a bound can reach, which is not into a list or by a key with a dot."""
    for key, value in values.items():
        if "." in key:
            continue
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif (number := number_at(values, key)) is not None:
            is_rounded = isinstance(value, str) and _MANY_DIGITS.fullmatch(value)
            yield prefix + key, _ROUGHLY.plus(number) if is_rounded else number


def _has_number_out_of_reach(value: Any, is_field: bool = False, is_hidden: bool = False) -> bool:
    """Whether no bound could name one of its numbers, so that a capability would allow any number there."""
    if isinstance(value, dict):
        return any(_has_number_out_of_reach(each, True, is_hidden or "." in key) for key, each in value.items())
    if isinstance(value, list):
        return any(_has_number_out_of_reach(each, is_hidden=True) for each in value)
    return (is_hidden or not is_field) and number_at({"value": value}, "value") is not None
