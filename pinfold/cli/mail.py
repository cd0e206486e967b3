"""`pinfold send` and `pinfold inbox`."""

import asyncio
from typing import Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import DEFAULT_LIMIT, AgentName, IdempotencyKey, Json, Limit, Tags, argument, named
from pinfold.cli.output import Output, as_text
from pinfold.model.showing import short, when

_SHORTEST_PREFIX = 6
_ID_LENGTH = 64


def send(
    text: Annotated[str, argument("TEXT", "The payload.")],
    sender: Annotated[str, named("--from", "AGENT", "The sender, whose key must be here.")],
    to: Annotated[str | None, named("--to", "AGENT", "Send to one agent.")] = None,
    role: Annotated[str | None, named("--to-role", "ROLE", "Send to every agent with a role.")] = None,
    broadcast: Annotated[bool, typer.Option("--broadcast", help="Send to the whole swarm.")] = False,
    tags: Tags = None,
    capability: Annotated[str | None, named("--cap", "ID", "The capability to present. Otherwise none is.")] = None,
    performative: Annotated[
        str, named("--performative", "KIND", "Such as inform, query, propose or commit.", options.performative)
    ] = "inform",
    in_reply_to: Annotated[str | None, named("--in-reply-to", "ID", "An envelope in the sender's inbox.")] = None,
    idempotency_key: IdempotencyKey = None,
    as_json: Json = False,
) -> None:
    """Send an envelope as an agent, through the gate."""
    if [bool(to), bool(role), broadcast].count(True) != 1:
        raise typer.BadParameter("give exactly one of --to, --to-role and --broadcast")
    with options.usage_errors():
        recipient = pinfold.Recipient(kind="agent" if to else "role" if role else "swarm", name=to or role)
    with pinfold.Swarm.open() as swarm:
        sending = swarm.agent(sender).send(
            recipient,
            text,
            tags=tags or (),
            performative=performative,
            capability=capability,
            in_reply_to=in_reply_to and _received(swarm, sender, in_reply_to.lower()),
            idempotency_key=idempotency_key,
        )
        envelope = asyncio.run(sending)
    Output(as_json).result({"id": envelope}, f"Sent {short(envelope)} from {sender} to {recipient}.")


def inbox(agent: AgentName, limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
    """List an agent's mail, oldest first."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        found = swarm.inbox(agent, limit + 1)
    if as_json:
        for message in found[-limit:]:
            out.json(message.model_dump(mode="json"))
    else:
        labelled = any(message.labels for message in found)
        out.table(
            ("ENVELOPE", "TIME", "FROM", "KIND", "TAGS", *(["LABELS"] if labelled else []), "PAYLOAD"),
            [
                (
                    short(message.id),
                    when(message.time),
                    message.sender or "(the swarm)",
                    message.performative,
                    ",".join(message.tags) or "-",
                    *([",".join(message.labels) or "-"] if labelled else []),
                    as_text(message.payload),
                )
                for message in found[-limit:]
            ],
            f"{agent} has no mail.",
        )
    if len(found) > limit:
        out.note(f"These are only the latest {limit}. Raise --limit for more.")


def _received(swarm: "pinfold.Swarm", agent: str, reference: str) -> str:
    """The full id of an envelope, from its start."""
    if len(reference) == _ID_LENGTH:
        return reference
    mail = swarm.inbox(agent) if len(reference) >= _SHORTEST_PREFIX else []
    found = [message.id for message in mail if message.id.startswith(reference)]
    if len(found) != 1:
        raise pinfold.Invalid(
            f"{reference[:_ID_LENGTH]!r} does not name one envelope in the latest mail of {agent}",
            "Give the whole id, which `pinfold inbox --json` shows.",
        )
    return found[0]
