"""`pinfold approvals`, `approve` and `reject`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import Json, argument, named
from pinfold.cli.output import Output
from pinfold.model.showing import exactly, short, when

if TYPE_CHECKING:
    from pinfold.model.events import Event
    from pinfold.swarm.people import Approval, PersonInfo

ApprovalId = Annotated[str, argument("ID", "The approval's id, from `pinfold approvals`.")]
As = Annotated[str, named("--as", "PERSON", "Who answers.")]
Key = Annotated[
    Path | None,
    typer.Option("--key", metavar="FILE", help="The person's key, if they made it themselves.", show_default=False),
]


def list_approvals(
    approval: Annotated[str | None, argument("[ID]", "Show only this one, in whatever state.")] = None,
    as_json: Json = False,
) -> None:
    """Show exactly what waits for a person's approval."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        found = swarm.approvals() if approval is None else [swarm.approval(approval)]
        people = swarm.people()
    if not found and not as_json:
        out.note("Nothing is waiting for an approval.")
    for number, each in enumerate(found):
        out.result(each.model_dump(mode="json"), *[""][:number], *_described(each), *_unanswerable(each, people))


def approve(approval: ApprovalId, person: As, key: Key = None, as_json: Json = False) -> None:
    """Approve, with a person's signature."""
    with pinfold.Swarm.open() as swarm:
        after = swarm.person(person, key=key).approve(approval)
        is_held = any(each.id == after.run for each in swarm.held())
    if after.missing:
        outcome = f"It still needs {_counted(after.missing)}."
    elif is_held:
        outcome = "Its run is still held since a restore. See `pinfold held`."
    else:
        outcome = "Its run goes on." if after.run else "It takes effect when it is asked for again."
    Output(as_json).result(after.model_dump(mode="json"), f"Approved {short(after.id)}: {_deed(after)}. {outcome}")


def reject(
    approval: ApprovalId,
    person: As,
    reason: Annotated[str | None, named("--reason", "TEXT", "What the agent's model is told.", options.text)] = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Reject, with a person's signature. One rejection is final."""
    with pinfold.Swarm.open() as swarm:
        after = swarm.person(person, key=key).reject(approval, reason)
    Output(as_json).result(after.model_dump(mode="json"), f"Rejected {short(after.id)}: {_deed(after)}.")


def waiting_lines(event: "Event") -> list[str]:
    """For `pinfold run`, from a `wait` event."""
    approval, needs = short(event.data["approval"]), dict(zip(event.data["roles"], event.data["quorums"], strict=True))
    what = f"call {event.tool}" if event.tool else "send a message"
    return [
        f"{event.agent} waits for an approval to {what}, from {_counted(needs)}.",
        f"In another terminal: pinfold approvals {approval}, then pinfold approve {approval} --as PERSON (or reject)",
    ]


def _described(approval: "Approval") -> Iterator[str]:
    rows = {
        "state": approval.state,
        "run": approval.run and short(approval.run),
        "on behalf of": approval.on_behalf_of,
        "has read": approval.labels and exactly(approval.labels),
        "asked by": ", ".join(approval.rule_ids) or "the tool's own flag",
        "needs": _counted(approval.needs),
        "approved by": ", ".join(approval.approved_by),
        "asked": when(approval.asked_at),
        "expires": when(approval.expires_at),
        "recipients": approval.recipients and exactly(approval.recipients),
        **{name: exactly(part) for name, part in approval.details.items() if name != "to"},
        "derived tags": approval.derived_tags and exactly(approval.derived_tags),
    }
    yield f"{short(approval.id)}  {_deed(approval)}"
    yield from (f"  {name:<13} {value}" for name, value in rows.items() if value)
    yield "  arguments" if approval.tool else "  payload"
    yield from (f"    {line}" for line in exactly(approval.content, indent=2).split("\n"))


def _unanswerable(approval: "Approval", people: Sequence["PersonInfo"]) -> Iterator[str]:
    from pinfold.rules.approvals import is_same_name, missing, seated

    able = {p.name: p.roles for p in people if not p.revoked and not is_same_name(p.name, approval.on_behalf_of)}
    if approval.state == "pending" and (lacking := missing(approval.needs, seated(approval.needs, able))):
        yield f"  Too few people can answer: enrol {_counted(lacking)} with `pinfold person add NAME --role ROLE`."


def _deed(approval: "Approval") -> str:
    from pinfold.model.envelope import Purpose

    if approval.tool:
        return f"{approval.agent} calls {approval.tool}"
    return f"{approval.agent} {Purpose(approval.details['purpose']).verb} {approval.details['to']}"


def _counted(people: Mapping[str, int]) -> str:
    return " and ".join(f"{count} of the role {role}" for role, count in people.items())
