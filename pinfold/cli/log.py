"""`pinfold key`, `checkpoint` and `proof`."""

from typing import Annotated, Any

import typer

import pinfold
from pinfold.cli.joining import point_to_host
from pinfold.cli.options import Json
from pinfold.cli.output import Output


def key(as_json: Json = False) -> None:
    """Print the public key that checks this swarm's checkpoints, proofs and bundles."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        text = swarm.verifier_key()
    out.result({"key": text}, text)
    point_to_host(out, "key")


def checkpoint(as_json: Json = False) -> None:
    """Print a signed checkpoint of the log. Whoever keeps it can later tell if history was changed."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        note = swarm.checkpoint()
    _print_signed(out, _checkpoint_fields(note), note)
    point_to_host(out, "checkpoint")


def proof(
    receipt: Annotated[str, typer.Argument(metavar="RECEIPT", help="Its id, or the start of it.")],
    as_json: Json = False,
) -> None:
    """Print a proof that one receipt is in the log. With --json the receipt comes with it."""
    import json

    from pinfold.swarm import logged
    from pinfold.swarm.swarm import core_of

    with pinfold.Swarm.open() as swarm:
        entry = logged.find(core_of(swarm), receipt)
        text = swarm.proof(entry.id)
    fields = {"id": entry.id, "position": entry.position, "receipt": json.loads(entry.document), "proof": text}
    _print_signed(Output(as_json), fields, text)


def _checkpoint_fields(note: str) -> dict[str, Any]:
    origin, size, root, *_ = note.split("\n")
    return {"origin": origin, "size": int(size), "root": root, "checkpoint": note}


def _print_signed(out: Output, fields: dict[str, Any], text: str) -> None:
    if out.as_json:
        out.json(fields)
    else:
        # As bytes, since the format is UTF-8 with bare newlines whatever the locale is.
        typer.echo(text.encode(), nl=False)
