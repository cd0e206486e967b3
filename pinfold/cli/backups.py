"""`pinfold backup`, `restore` and `move`."""

from pathlib import Path
from typing import Annotated

import typer

import pinfold
from pinfold.cli.bars import progress_bar
from pinfold.cli.options import Json, argument
from pinfold.cli.output import Output
from pinfold.model.showing import counted


def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder.", show_default=False)],
    no_keys: Annotated[bool, typer.Option("--no-keys", help="Leave out every private key.")] = False,
    as_json: Json = False,
) -> None:
    """Copy the store and the keys while the swarm runs, and verify the copy."""
    from pinfold.swarm import backups
    from pinfold.swarm.swarm import core_of

    with pinfold.Swarm.open() as swarm, progress_bar("Copying") as progress:
        size = backups.back_up(core_of(swarm), folder, not no_keys, progress)
    keys = "It has no keys, so back those up yourself." if no_keys else "It holds private keys, so guard it."
    Output(as_json).result(
        {"id": swarm.id, "folder": str(folder), "receipts": size, "keys": not no_keys},
        f"Backed up {counted(size, 'receipt')} to {folder}. {keys}",
    )


def restore(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="From `pinfold backup`.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Verify a backup, and make it the swarm of a home or database that has none."""
    from pinfold.model.settings import Settings
    from pinfold.swarm import backups
    from pinfold.swarm.core import keyring_of

    settings = Settings.load()
    with progress_bar("Restoring") as progress:
        report = backups.restore(folder, settings, progress)
    keys = "" if (folder / "keys").is_dir() else f" The backup has no keys: put them in {keyring_of(settings).folder}."
    Output(as_json).result(
        {"id": report.swarm, "receipts": report.size},
        f"Verified and restored {counted(report.size, 'receipt')}.{keys}",
        "Whatever was decided after the backup is not known here. Check it before you start a worker.",
    )


def move(url: Annotated[str, argument("URL", "An empty PostgreSQL database.")], as_json: Json = False) -> None:
    """Move the store from SQLite to PostgreSQL. Stop the workers first. If it is cut short, run it again."""
    from pinfold.model.settings import Settings
    from pinfold.swarm import backups
    from pinfold.swarm.swarm import core_of

    with progress_bar("Moving") as progress:
        if (report := backups.finish_move(Settings.load(), url, progress)) is None:
            with pinfold.Swarm.open() as swarm:
                report = backups.move(core_of(swarm), url, progress)
    Output(as_json).result(
        {"id": report.swarm, "receipts": report.size},
        f"Moved and verified {counted(report.size, 'receipt')}.",
        "Set PINFOLD_DATABASE_URL to that address, and restart every process.",
    )
