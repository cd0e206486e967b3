"""`pinfold constitution history`, `diff`, `promote` and `rollback`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli.constitutions import Engine, describe
from pinfold.cli.options import DEFAULT_LIMIT, Json, Limit, argument
from pinfold.cli.output import Output
from pinfold.model.showing import when

if TYPE_CHECKING:
    from pinfold.model.constitution import Files
    from pinfold.swarm.core import Core

_WHICH = "A version, `shadow`, or a file of rules."


def history(limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
    """List the constitution's versions, and what each changed."""
    with pinfold.Swarm.open() as swarm:
        found = swarm.constitutions(limit)
    rows = [
        (f"{v.version}{' (active)' if v.active else ''}", when(v.activated_at), v.policy_file, v.changes) for v in found
    ]
    Output(as_json).listing(
        found, ("VERSION", "ACTIVATED", "FILE", "CHANGES"), rows, "No constitution has been activated."
    )


def diff(
    first: Annotated[str | None, argument("[OLD]", f"{_WHICH} Alone, it is compared with the active version.")] = None,
    second: Annotated[str | None, argument("[NEW]", _WHICH)] = None,
    engine: Engine = None,
    as_json: Json = False,
) -> None:
    """Show how two constitutions differ: by default the active one from the one before."""
    from pinfold.store import tables
    from pinfold.swarm.swarm import core_of
    from pinfold.swarm.versions import differences

    with pinfold.Swarm.open() as swarm:
        core = core_of(swarm)
        active = core.database.read(tables.swarm.get).constitution_version
        if first is None and active == 1:
            raise pinfold.Invalid("the constitution has had only one version", "Name a file to compare it with.")
        if first is None:
            first, second = str(active - 1), str(active)
        elif second is None:
            first, second = (first, str(active)) if _version(first) is not None else (str(active), first)
        (old, old_name), (new, new_name) = (_named(core, which, engine) for which in (first, second))
    lines = list(differences(old, new, old_name, new_name))
    out = Output(as_json)
    out.result({"old": old_name, "new": new_name, "diff": "\n".join(lines)}, *(line.expandtabs(4) for line in lines))
    if not (lines or as_json):
        out.note(f"There is no difference between {old_name} and {new_name}.")


def promote(as_json: Json = False) -> None:
    """Put the shadow constitution in force."""
    with pinfold.Swarm.open() as swarm:
        active = swarm.promote()
    describe(
        Output(as_json),
        active,
        f"The shadow is now version {active.version}. `pinfold constitution rollback` undoes that.",
    )


def rollback(
    version: Annotated[
        int | None,
        typer.Argument(
            metavar="[VERSION]", min=1, help="The default is the one before the active.", show_default=False
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Put an earlier version's rules back in force, as a new version."""
    with pinfold.Swarm.open() as swarm:
        active = swarm.rollback(version)
    earlier = version or (active.version or 0) - 2
    describe(Output(as_json), active, f"Activated the files of version {earlier} as version {active.version}.")


def _version(typed: str) -> int | None:
    digits = typed.strip().lower().removeprefix("v")
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else None


def _named(core: "Core", which: str, engine: Path | None) -> tuple["Files", str]:
    from pinfold.swarm import orders
    from pinfold.swarm.versions import files_of

    if (version := _version(which)) is not None:
        return core.database.read(lambda tx: files_of(tx, version)), f"version {version}"
    if which.lower() == "shadow":
        return core.database.read(lambda tx: files_of(tx, "shadow")), "the shadow"
    beside = orders.read_source(engine, core.settings) if engine else core.database.read(orders.present_engine)
    return orders.files(orders.read_source(Path(which), core.settings), beside), "the file"
