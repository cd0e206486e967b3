"""`pinfold attest`."""

import asyncio
from typing import Annotated

import typer

import pinfold
from pinfold.cli.options import IdempotencyKey, Json, argument, named
from pinfold.cli.output import Output
from pinfold.model.showing import short


def attest(
    text: Annotated[str, argument("TEXT", "The content, exactly as it will be sent.")],
    tags: Annotated[list[str], named("--tag", "TAG", "A tag that engine.yaml reserves for the agent's role.")],
    agent: Annotated[str, named("--as", "AGENT", "Who vouches for it, whose key must be here.")],
    idempotency_key: IdempotencyKey = None,
    as_json: Json = False,
) -> None:
    """Vouch, as an agent, that a tag is true of a text."""
    # A single option would keep the last of several, and leave the others unattested without a word.
    if len(set(tags)) > 1:
        raise typer.BadParameter("attest one tag at a time", param_hint="--tag")
    with pinfold.Swarm.open() as swarm:
        receipt = asyncio.run(swarm.agent(agent).attest(text, tags[0], idempotency_key=idempotency_key))
    result = {"id": receipt, "tag": tags[0], "agent": agent}
    Output(as_json).result(result, f"{agent} attested {tags[0]} (receipt {short(receipt)}).")
