"""`pinfold person`."""

from pathlib import Path
from typing import Annotated

import typer

import pinfold
from pinfold.cli.options import Json, argument, named
from pinfold.cli.output import Output

PersonName = Annotated[str, argument("PERSON", "The person's name. For an end user, the id that runs are started for.")]


def add(
    name: PersonName,
    roles: Annotated[list[str], named("--role", "ROLE", "A role that rules can ask. Repeatable.")],
    public_key: Annotated[
        str | None, named("--public-key", "KEY", "From `pinfold person keygen`. Without it, a key is made here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Enrol a person who can answer approvals, or replace their roles."""
    with pinfold.Swarm.open() as swarm:
        person = swarm.add_person(name, roles, public_key=public_key)
    Output(as_json).result(person.model_dump(mode="json"), f"Enrolled {name} as {', '.join(person.roles)}.")


def keygen(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write the private key.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Make a key of your own, and print its public half for the operator."""
    from pinfold.swarm.keyring import load_or_create_key

    out, existed = Output(as_json), file.exists()
    public_key = load_or_create_key(file, "the person").public_key
    out.note(f"{'Kept the key that is' if existed else 'Wrote a private key'} in {file}. Its public half:")
    out.result({"file": str(file), "public_key": public_key}, public_key)


def list_people(as_json: Json = False) -> None:
    """List the people and their roles."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        found = swarm.people()
    out.listing(
        found,
        ("PERSON", "STANDING", "PUBLIC KEY", "ROLES"),
        [(p.name, "revoked" if p.revoked else "enrolled", p.public_key, ", ".join(p.roles)) for p in found],
        "Nobody is enrolled.",
    )


def revoke(name: PersonName, as_json: Json = False) -> None:
    """Revoke a person. Their approvals stop counting for whatever has not run yet."""
    with pinfold.Swarm.open() as swarm:
        swarm.revoke_person(name)
    Output(as_json).result({"name": name, "revoked": True}, f"Revoked {name}.")
