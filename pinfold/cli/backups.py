"""`pinfold backup`, `restore`, `held` and `move`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli.bars import progress_bar
from pinfold.cli.options import Json, argument
from pinfold.cli.output import Output
from pinfold.cli.runs import unknown_outcome_lines
from pinfold.model.showing import counted, exactly, short, when

if TYPE_CHECKING:
    from pinfold.swarm.holds import Held

_LONGEST_VALUE = 500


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
    folder: Annotated[
        Path | None, typer.Argument(metavar="[FOLDER]", help="From `pinfold backup`.", show_default=False)
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="The store is a copy already, as from pg_restore. Only unbind and hold.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Verify a backup, and make it the swarm of a home or database that has none. Its open runs and mail are held."""
    if in_place == (folder is not None):
        raise typer.BadParameter("give either FOLDER or --in-place")
    from pinfold.model.settings import Settings
    from pinfold.swarm import backups, holds
    from pinfold.swarm.core import keyring_of
    from pinfold.swarm.swarm import core_of

    settings = Settings.load()
    with progress_bar("Restoring") as progress:
        report = backups.restore(folder, settings, progress) if folder else backups.restore_in_place(settings, progress)
    with pinfold.Swarm.open() as swarm:
        waiting = core_of(swarm).database.read(holds.in_words)
    lacks_keys = folder and not (folder / "keys").is_dir()
    keys = f" The backup has no keys: put them in {keyring_of(settings).folder}." if lacks_keys else ""
    Output(as_json).result(
        {"id": report.swarm, "receipts": report.size, "held": bool(waiting)},
        f"Verified and restored {counted(report.size, 'receipt')}.{keys}",
        "Whatever was decided after the backup is not known here, such as quarantines, revocations and erasures.",
        *([f"Held, since the original may have gone on: {waiting}. See `pinfold held`."] if waiting else []),
    )


def held(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="With --resume or --cancel.", show_default=False)
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Let them go on from the backup.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="End them without another step.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="All that is held, in place of ids.")] = False,
    as_json: Json = False,
) -> None:
    """Show the runs and mail that are held since a restore, and resume or cancel them."""
    if resume + cancel != bool(ids) + everything or (resume and cancel):
        raise typer.BadParameter("give --resume or --cancel, with either ids or --all")
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        if resume or cancel:
            end_holds = swarm.resume_held if resume else swarm.cancel_held
            for each in end_holds(ids or [each.id for each in swarm.held()]):
                out.result({"id": each, "resumed": resume}, f"{'Resumed' if resume else 'Cancelled'} {short(each)}.")
            return
        found = swarm.held()
    for item in found:
        out.result(item.model_dump(mode="json"), *_described(item), "")
    if not found:
        out.note("Nothing is held.")
    elif not as_json:
        out.say("The original swarm may have gone on with these. What it did since, a resumed one does again.")
        out.say("Check your own systems, then: pinfold held ID --resume (or --cancel). --all stands for every id.")


def _described(item: "Held") -> Iterator[str]:
    sender, since = f" from {item.sender}" if item.sender else "", when(item.known_until)
    if item.kind == "mail":
        yield f"{short(item.id)}  Mail to {item.agent}{sender}, sent at {since}. Its whole run may have happened."
    else:
        yield f"{short(item.id)}  Run of {item.agent}{sender}. Nothing is known of it after {since}."
    if item.input is not None:
        yield f"  Input: {_cut(item.input)}"
    if not item.has_journal:
        yield "  It cannot go on, since the Pinfold that began it kept no journal of it. Cancel it."
    if item.on_behalf_of:
        yield f"  End user: {item.on_behalf_of}"
    if item.session:
        yield f"  Session: {item.session}. Its new turns wait for this one."
    if item.done:
        yield f"  On record, and not repeated: {', '.join(f'{name} x{count}' for name, count in item.done.items())}"
    for approval in item.approvals:
        deed = f"{approval.tool or 'a send'} with {_cut(approval.content)}"
        yield f"  Approval {short(approval.id)} ({approval.state}) may have been answered and used since: {deed}"
    for prompt in item.prompts:
        yield f"  Prompt {short(prompt.id)} may have been answered since: {_cut(prompt.question)}"
    for call in item.unknown_outcomes:
        yield from (f"  {line}" for line in unknown_outcome_lines(call))


def _cut(value: object) -> str:
    text = exactly(value)
    return text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE)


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
