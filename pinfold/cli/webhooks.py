"""`pinfold webhook`."""

from typing import Annotated, Any

import typer

import pinfold
from pinfold.cli.options import Json, argument
from pinfold.cli.output import Output


def list_webhooks(as_json: Json = False) -> None:
    """List the webhooks of engine.yaml, and how many announcements each has yet to take."""
    from pinfold.store import announcements
    from pinfold.store.transaction import Transaction
    from pinfold.swarm.swarm import core_of
    from pinfold.swarm.webhooks import declared

    def read(tx: Transaction) -> list[dict[str, Any]]:
        return [
            {
                "id": name,
                "host": webhook.url.host,
                "topics": webhook.topics,
                "waiting": announcements.waiting.one(tx, webhook=name),
                "error": failed.error if (failed := announcements.oldest_failure.first(tx, webhook=name)) else None,
            }
            for name, webhook in declared(tx).items()
        ]

    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        found = core_of(swarm).database.read(read)
    if as_json:
        for each in found:
            out.json(each)
    else:
        out.table(
            ("WEBHOOK", "HOST", "TOPICS", "WAITING", "ERROR"),
            [(w["id"], w["host"], ",".join(w["topics"]), str(w["waiting"]), w["error"] or "") for w in found],
            "The constitution's engine.yaml has no webhooks.",
        )


def secret(
    name: Annotated[str, argument("NAME", "The webhook's name in engine.yaml.")],
    upcoming: Annotated[
        bool, typer.Option("--next", help="The secret after the prepared rotation of the log's key.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print the secret with which a receiver checks a webhook's signatures."""
    from pinfold.model.errors import Invalid, nearest
    from pinfold.swarm.swarm import core_of
    from pinfold.swarm.webhooks import declared, secret_of

    with pinfold.Swarm.open() as swarm:
        core = core_of(swarm)
        if name not in (names := core.database.read(declared)):
            advice = nearest(name, names) if names else "Declare it in engine.yaml, and activate that."
            raise Invalid(f"there is no webhook {name[:128]!r}", advice)
        found = secret_of(core, name, upcoming)
    Output(as_json).result({"id": name, "secret": found}, found)
