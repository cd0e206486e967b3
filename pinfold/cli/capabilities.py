"""`pinfold cap`."""

import asyncio
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.holders import find_capability, own_swarm
from pinfold.cli.joining import joined_remotes
from pinfold.cli.options import AgentName, Expires, Json, Tags, argument, named, numbers, usage_errors
from pinfold.cli.output import Output
from pinfold.model.showing import short

if TYPE_CHECKING:
    from pinfold.app.grants import GrantOptions
    from pinfold.model.holdings import CapabilityInfo

_ACTION_HELP = "envelope.send, tool.call, or an action of your own."

CapabilityId = Annotated[str, argument("ID", "The capability's id, or at least its first 6 characters.")]
Recipients = Annotated[list[str] | None, named("--recipient", "AGENT", "Only sends to this agent. Repeatable.")]
Tools = Annotated[list[str] | None, named("--tool", "TOOL", "Only calls of this tool. Repeatable.")]
Bounds = Annotated[list[str] | None, named("--max", "FIELD=N", "The most that an argument may be. Repeatable.")]
OnlyIf = Annotated[list[str] | None, named("--only-if-tagged", "TAG", "Each use must carry this tag. Repeatable.")]
NeverIf = Annotated[list[str] | None, named("--never-if-tagged", "TAG", "No use may carry this tag. Repeatable.")]
Rate = Annotated[str | None, named("--rate", "N/SPAN", "At most so many uses, such as 5/1m.", options.rate)]
Uses = Annotated[
    int | None, typer.Option("--uses", metavar="N", min=1, max=10**9, help="So many uses in all, delegated ones too.")
]
Totals = Annotated[
    list[str] | None, named("--total", "FIELD=N", "The most that an argument may add up to. Repeatable.")
]
Hours = Annotated[
    str | None, named("--hours", "HOURS", "Such as '09:00-17:00 Europe/Paris'. UTC without a zone.", options.hours)
]
MinVersion = Annotated[
    int | None, typer.Option("--min-constitution-version", metavar="N", min=1, help="Only from this version on.")
]
MaxVersion = Annotated[
    int | None, typer.Option("--max-constitution-version", metavar="N", min=1, help="Only up to this version.")
]
Delegable = Annotated[bool, typer.Option("--delegable", help="Its holder may pass it on.")]


def issue(
    agent: AgentName,
    actions: Annotated[list[str], named("--action", "ACTION", f"{_ACTION_HELP} Repeatable.")],
    recipients: Recipients = None,
    tools: Tools = None,
    bounds: Bounds = None,
    only_if_tagged: OnlyIf = None,
    never_if_tagged: NeverIf = None,
    rate: Rate = None,
    uses: Uses = None,
    totals: Totals = None,
    hours: Hours = None,
    min_version: MinVersion = None,
    max_version: MaxVersion = None,
    expires: Expires = None,
    delegable: Delegable = False,
    issuer: Annotated[str | None, named("--as", "AGENT", "Issue it as the agent itself, in an open swarm.")] = None,
    as_json: Json = False,
) -> None:
    """Issue a capability. The agent then needs one for those actions."""
    if issuer not in (None, agent):
        raise typer.BadParameter("an agent issues only to itself. `cap attenuate --to` delegates.", param_hint="'--as'")
    with usage_errors():
        scope = pinfold.Scope.for_action(*actions, recipients=recipients, tools=tools, max=numbers(bounds, "--max"))
    terms = _terms(only_if_tagged, never_if_tagged, rate, hours, min_version, max_version, expires, delegable)
    terms |= _allowance(uses, totals)
    with pinfold.Swarm.open() as swarm:
        made = asyncio.run(swarm.agent(agent).issue(scope, **terms)) if issuer else swarm.issue(agent, scope, **terms)
        _announce(Output(as_json), swarm.capability(made))


def attenuate(
    capability: CapabilityId,
    to: Annotated[str | None, named("--to", "AGENT", "Delegate it to this agent.")] = None,
    actions: Annotated[list[str] | None, named("--action", "ACTION", "Only this action. Repeatable.")] = None,
    recipients: Recipients = None,
    tools: Tools = None,
    bounds: Bounds = None,
    only_if_tagged: OnlyIf = None,
    never_if_tagged: NeverIf = None,
    rate: Rate = None,
    uses: Uses = None,
    totals: Totals = None,
    hours: Hours = None,
    min_version: MinVersion = None,
    max_version: MaxVersion = None,
    expires: Expires = None,
    delegable: Delegable = False,
    as_json: Json = False,
) -> None:
    """Narrow or delegate a capability, as its holder.

    What is not given stays as in the parent, and every limit of the parent still binds.
    """
    most = numbers(bounds, "--max")
    terms = _terms(only_if_tagged, never_if_tagged, rate, hours, min_version, max_version, expires, delegable)
    terms |= _allowance(uses, totals)
    with find_capability(capability) as found:
        parent = found.capability
        with usage_errors():
            scope = pinfold.Scope.for_action(
                *(actions or parent.scope.actions),
                recipients=recipients or parent.scope.recipients,
                tools=tools or parent.scope.tools,
                max={bound.field: bound.max for bound in parent.scope.bounds} | most,
            )
        made = asyncio.run(found.holder().attenuate(parent.id, scope, to=to, **terms))
        if found.host and to not in (None, parent.subject):  # A host tells only the new holder of it.
            Output(as_json).result({"id": made, "subject": to}, f"Delegated {made} to {to} at {found.host}.")
        else:
            _announce(Output(as_json), found.look_up(made))


def check(
    capability: CapabilityId,
    action: Annotated[str, named("--action", "ACTION", _ACTION_HELP)],
    tags: Tags = None,
    recipients: Annotated[list[str] | None, named("--recipient", "AGENT", "Who would receive it. Repeatable.")] = None,
    tool: Annotated[str | None, named("--tool", "TOOL", "The tool that would be called.")] = None,
    values: Annotated[list[str] | None, named("--value", "FIELD=N", "An argument's value. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Ask, as its holder, whether a capability covers an action now.

    This writes a receipt and uses up no allowance. The constitution is not asked.
    """
    with usage_errors():
        asked = pinfold.ActionDescriptor(
            action=action,
            tags=tuple(tags or ()),
            recipients=tuple(recipients) if recipients else None,
            tool=tool,
            values=_nested(numbers(values, "--value")) or None,
        )
    with find_capability(capability) as found:
        held = found.capability
        receipt = asyncio.run(found.holder().check(held.id, asked))
    Output(as_json).result(
        {"id": receipt, "capability": held.id, "subject": held.subject, "allowed": True},
        f"Allowed: {short(held.id)} covers {action} for {held.subject}.",
    )


def revoke(
    capability: CapabilityId,
    revoker: Annotated[str | None, named("--as", "AGENT", "Revoke it as an agent that holds or delegated it.")] = None,
    as_json: Json = False,
) -> None:
    """Revoke a capability, and all that derives from it."""
    with find_capability(capability) as found:
        held = found.capability
        found.revoke(revoker)
        Output(as_json).result(
            found.look_up(held.id).model_dump(mode="json"),
            f"Revoked {short(held.id)} of {held.subject}, and all that derives from it.",
        )


def list_capabilities(
    agent: Annotated[str | None, argument("[AGENT]", "Only those of this agent.", options.label)] = None,
    as_json: Json = False,
) -> None:
    """List capabilities, oldest first: this swarm's, and then those held at hosts that were joined."""
    out, remotes = Output(as_json), joined_remotes(agent)
    if not remotes:
        with pinfold.Swarm.open() as swarm:
            _list(out, swarm.capabilities(agent))
        return
    with own_swarm() as own:
        if local := [each for each in (own.capabilities() if own else ()) if agent in (None, each.subject)]:
            _list(out, local)
    for remote in remotes:
        with remote:
            held = asyncio.run(remote.capabilities())
        if not as_json:
            out.say(f"Of {remote.name} at {remote.url}:")
        _list(out, held, host=remote.url)


def _list(out: Output, found: Sequence["CapabilityInfo"], **where: str) -> None:
    if out.as_json:
        for capability in found:
            out.json(capability.model_dump(mode="json") | where)
    else:
        capability_table(out, found)


def capability_table(out: Output, capabilities: Sequence["CapabilityInfo"]) -> None:
    from pinfold.model.holdings import in_words

    out.table(
        ("CAPABILITY", "SUBJECT", "STATUS", "COVERS"),
        [(short(each.id), each.subject, each.status, in_words(each)) for each in capabilities],
        "There are no capabilities.",
    )


def _announce(out: Output, made: "CapabilityInfo") -> None:
    from pinfold.model.holdings import in_words

    out.result(made.model_dump(mode="json"), f"Issued {short(made.id)} to {made.subject}: {in_words(made)}")


def _terms(
    only_if_tagged: list[str] | None,
    never_if_tagged: list[str] | None,
    rate: str | None,
    hours: str | None,
    min_version: int | None,
    max_version: int | None,
    expires: str | None,
    delegable: bool,
) -> "GrantOptions":
    return {
        "only_if_tagged": only_if_tagged or (),
        "never_if_tagged": never_if_tagged or (),
        "rate": rate,
        "hours": hours,
        "min_constitution_version": min_version,
        "max_constitution_version": max_version,
        "expires": expires,
        "delegable": delegable,
    }


def _allowance(uses: int | None, totals: list[str] | None) -> "GrantOptions":
    total = numbers(totals, "--total")
    if any(most < 0 for most in total.values()):
        raise typer.BadParameter("a total cannot be negative", param_hint="'--total'")
    return {"uses": uses, "total": total}


def _nested(values: Mapping[str, Decimal]) -> dict[str, Any]:
    """A dot in a field reaches into an object, as it does in a bound."""
    whole: dict[str, Any] = {}
    for field, number in values.items():
        if any(other.startswith(f"{field}.") for other in values):
            raise ValueError(f"{field!r} cannot be both a number and an object")
        *outer, last = field.split(".")
        inner = whole
        for name in outer:
            inner = inner.setdefault(name, {})
        inner[last] = number
    return whole
