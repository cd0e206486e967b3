"""`pinfold rotate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli.joining import point_to_host
from pinfold.cli.options import AgentName, Json
from pinfold.cli.output import Output

if TYPE_CHECKING:
    from pinfold.swarm.rotation import NewKey

Prepare = Annotated[
    Path | None,
    typer.Option(
        "--prepare", metavar="FOLDER", help="Only write the new key into FOLDER, to hand out or mount beforehand."
    ),
]


def agent(name: AgentName, prepare: Prepare = None, as_json: Json = False) -> None:
    """Replace an agent's key. It keeps its standing, capabilities, runs and approvals."""
    out = Output(as_json)
    point_to_host(out, "rotate", name)
    with pinfold.Swarm.open() as swarm:
        _report(out, swarm.rotate_agent_key(name, prepare=prepare), name)


def operator(prepare: Prepare = None, as_json: Json = False) -> None:
    """Replace the operator's key. What the old one ordered stays in force."""
    with pinfold.Swarm.open() as swarm:
        _report(Output(as_json), swarm.rotate_operator_key(prepare=prepare), "the operator")


def log(prepare: Prepare = None, as_json: Json = False) -> None:
    """Replace the key that signs receipts and checkpoints. Webhooks' secrets change with it."""
    from pinfold.audit.checkpoints import log_key
    from pinfold.swarm.swarm import core_of
    from pinfold.swarm.webhooks import declared

    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        core = core_of(swarm)
        webhooks = ", ".join(core.database.read(declared))
        new = swarm.rotate_log_key(prepare=prepare)
    _report(out, new, "the log", str(log_key(core.id, new.public_key)))
    if webhooks and new.in_force:
        out.note(f"These webhooks have new secrets: {webhooks}. `pinfold webhook secret NAME` prints each.")
    elif webhooks:
        out.note(f"The secrets of these webhooks will change: {webhooks}. See `pinfold webhook secret NAME --next`.")


def _report(out: Output, new: "NewKey", whose: str, verifier_key: str | None = None) -> None:
    fields = new.model_dump(mode="json")
    if new.in_force:
        lines = [f"Replaced the key of {whose} with {'a new' if new.made_now else 'the prepared'} one, in {new.file}."]
        if new.made_now:
            lines.append("If other machines have a copy of the old key, give them this one.")
    else:
        lines = [
            f"The next key of {whose} is in {new.file}. It is not in force yet.",
            "Put it beside the present key wherever that is kept, then run this again without --prepare.",
        ]
    if verifier_key:
        fields["verifier_key"] = verifier_key
        lines.append(f"Its verifier key is {verifier_key}")
    out.result(fields, *lines)
    if new.move_to:
        out.note(f"That folder cannot be changed from here. Move the file to {new.move_to}, and delete the old key.")
