"""`pinfold init`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import Json, named
from pinfold.cli.output import Output

_STARTER = Path(__file__).with_name("starter")
_STARTER_FILES = ("app.py", "constitution.cedar", "engine.yaml", "cases.yaml")
_NEXT_WITH_APP = {
    "pinfold run assistant hello": "a run that calls a tool through the gate",
    'pinfold run assistant "my password is swordfish"': "one that the constitution refuses",
    "pinfold receipts": "the evidence of both",
    "pinfold why assistant": "the rule behind that refusal",
    "pinfold up": "keep it running, with the console and Temporal's UI",
}
_NEXT_WHEN_BARE = {
    "pinfold apply APP": "admit an app's agents, and activate its constitution",
    "pinfold agent add NAME": "or admit an agent yourself",
    "pinfold constitution activate POLICY": "nothing is allowed until a constitution is active",
}


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to make it.")] = Path(),
    bare: Annotated[bool, typer.Option("--bare", help="Make only the swarm, with no starter app.")] = False,
    admission: Annotated[
        str, named("--admission", "MODE", "closed, or open to let agents register themselves.", options.admission)
    ] = "closed",
    as_json: Json = False,
) -> None:
    """Make a swarm, and a small app that runs at once."""
    elsewhere = os.environ.get("PINFOLD_HOME")
    home = Path(elsewhere) if elsewhere else folder / ".pinfold"
    files = [] if bare else [folder / name for name in _STARTER_FILES]
    _check(folder, home, files)

    swarm = pinfold.Swarm.create(home, admission=admission)
    swarm.close()
    # The folder holds private keys.
    with suppress(FileExistsError), (swarm.home / ".gitignore").open("x") as ignored:
        ignored.write("*\n")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        with file.open("xb") as copy:
            copy.write((_STARTER / file.name).read_bytes())

    steps = _NEXT_WHEN_BARE if bare else _NEXT_WITH_APP
    width = max(map(len, steps))
    Output(as_json).result(
        {"id": swarm.id, "home": str(swarm.home), "admission": admission, "files": list(map(str, files))},
        f"Made a swarm in {home}, with {admission} admission.",
        *([f"Wrote the app `starter`: {', '.join(map(str, files))}."] if files else []),
        "",
        "Next:",
        *([] if folder.samefile(".") else [f"  cd {shlex.quote(str(folder))}"]),
        *(f"  {command:<{width}}  # {purpose}" for command, purpose in steps.items()),
    )


def _check(folder: Path, home: Path, files: list[Path]) -> None:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(each))
    if not existing.is_dir():
        raise pinfold.Invalid(f"{existing} is not a folder", "Choose another DIR.")
    if files and not os.access(existing, os.W_OK):
        raise pinfold.Invalid(f"cannot write to {existing}", "Choose another DIR.")
    if has_swarm(home):
        where = "in the database of PINFOLD_DATABASE_URL" if os.environ.get("PINFOLD_DATABASE_URL") else f"for {home}"
        raise pinfold.Invalid(
            f"there is already a swarm {where}",
            "Use it as it is, or choose another DIR, PINFOLD_HOME or PINFOLD_DATABASE_URL.",
        )
    if taken := [str(file) for file in files if os.path.lexists(file)]:
        raise pinfold.Invalid(
            f"the starter app would overwrite {', '.join(taken)}",
            "Use --bare to make only the swarm, or choose another DIR.",
        )


def has_swarm(home: Path) -> bool:
    try:
        pinfold.Swarm.open(home).close()
    except pinfold.Invalid:
        return False
    return True
