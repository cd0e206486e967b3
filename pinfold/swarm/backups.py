"""Backups, which are homes of their own, and the move from SQLite to PostgreSQL."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from pinfold.audit.bundle import Progress
from pinfold.audit.report import Report
from pinfold.gate.calling import reason_to_doubt
from pinfold.model import files
from pinfold.model.binding import binding_of_a_copy
from pinfold.model.calls import CallState
from pinfold.model.documents import LOG, OPERATOR
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.settings import Settings
from pinfold.remote.folders import Folder, joined_names
from pinfold.store import copying, holds, tables
from pinfold.store.database import Database
from pinfold.store.transaction import SWARM, Transaction
from pinfold.swarm.core import STORE, Core, home_of, keyring_of, location_of
from pinfold.swarm.exporting import verify

_SCRATCH = ".pinfold-partial-"


def back_up(core: Core, folder: Path, with_keys: bool, progress: Progress | None) -> int:
    """Whole or not at all, and on disk on return. Returns how many receipts it has.

    A copy of a damaged store is kept too, since it may be all that is left, but raises.
    """
    if os.path.lexists(folder):
        raise Invalid(f"{folder} exists already", "Name a new folder.")
    places = _secrets(core.settings) if with_keys else {}
    if any(folder.resolve().is_relative_to(source) for source in places.values()):
        raise Invalid(f"{folder} is among the swarm's own keys", "Name another.")
    if not (nearest := next(each for each in folder.parents if os.path.lexists(each))).is_dir():
        raise Invalid(f"{nearest} is not a folder", "Name another place for the backup.")
    core.sequencer.catch_up()
    files.make_folder(folder.parent)
    with _scratch_in(folder.parent) as scratch:
        (draft := scratch / "backup").mkdir(mode=0o700)
        with closing(Database(draft / STORE)) as target:
            copying.copy(core.database, target, progress)
        # After the store, since a key is on disk before the store names it.
        with ExitStack() as locks:
            for name in joined_names(core.home):
                locks.enter_context(Folder(core.home, name).locked("log"))
            for name, source in places.items():
                _copy_secrets(source, draft / name)
        with _opened(draft) as kept:
            set_apart(kept)
            size, damage = kept.sequencer.catch_up(), None
            _check_keys(kept)
            try:
                verify(kept, progress=progress)
            except Invalid as error:
                damage = error.message.replace(str(draft.resolve()), str(folder))
        for lock in (f"{STORE}.lock", f"{STORE}.queue"):
            (draft / lock).unlink(missing_ok=True)
        files.write(draft / ".gitignore", "*\n")
        files.move(draft, folder)
    if damage:
        raise Invalid(damage, "The swarm's own store is damaged. The copy is kept, but `restore` will refuse it.")
    return size


def restore(folder: Path, settings: Settings, progress: Progress | None) -> Report:
    """Into a home or a database that has no swarm. Nothing is restored unless the backup's log verifies.

    Its open runs and waiting mail are held.

    The swarm appears in the last commit, after its keys, so one that was cut short can be run again.
    """
    if not (folder / STORE).is_file():
        raise Invalid(f"{folder} is not a backup: it has no {STORE}", "Name a folder that `pinfold backup` made.")
    home = home_of(settings)
    with ExitStack() as stack:
        target = stack.enter_context(closing(Database(location_of(settings))))
        target.check_can_hold_swarm()
        files.make_folder(home)
        scratch = stack.enter_context(_scratch_in(home))
        copying.refuse_if_taken(target)
        if not (home / ".gitignore").exists():
            files.write(home / ".gitignore", "*\n")
        # A copy, since an older backup is migrated when it is opened.
        for file in folder.glob(f"{STORE}*"):
            shutil.copyfile(file, scratch / file.name)
        try:
            kept = stack.enter_context(_opened(scratch))
            report = verify(kept, progress=progress)
        except (Invalid, Unavailable) as error:
            advice = "Nothing was restored. Name a sound folder that `pinfold backup` made."
            raise Invalid(error.message.replace(str(scratch), str(folder)), advice) from None
        set_apart(kept)
        for name, place in _secrets(settings).items():
            _copy_secrets(folder / name, place)
        copying.copy(kept.database, target, progress)
    return report


def restore_in_place(settings: Settings, progress: Progress | None) -> Report:
    """For a store that the database's own tools have restored. It needs the operator's key, as `bind` does."""
    core = Core.open(settings)
    with closing(core.database):
        core.authors.current(OPERATOR)
        set_apart(core)
        return verify(core, progress=progress)


def set_apart(copy: Core) -> None:
    """Makes a copy of a store safe to start workers on, though the original may have gone on since.

    It is bound to no Temporal, so it never runs or closes anything in the original's namespace, and its open runs and
    waiting mail are held.
    """

    def write(tx: Transaction) -> None:
        tx.lock([SWARM])
        tables.swarm.update(tx, {"id": copy.id}, temporal=binding_of_a_copy())
        holds.hold_everything(tx)

    copy.database.write(write)


def move(core: Core, url: str, progress: Progress | None) -> Report:
    """Decisions wait meanwhile. The copy decides only once it has verified and the SQLite file is retired.

    If this is cut short before that, it can be run again. After that, `finish_move` ends it.
    """
    if not core.database.is_sqlite:
        raise Invalid("this swarm is on PostgreSQL already", "To take it elsewhere, use `backup` and `restore`.")
    ticket = secrets.token_hex(8)

    def copy_and_verify() -> Report:
        target.check_can_hold_swarm()
        copying.discard_unfinished(core.database, target)
        copying.copy(core.database, target, progress, ticket)
        try:
            return verify(Core(core.settings, target, target.read(tables.swarm.get)), progress=progress)
        except Invalid as error:
            copying.discard_unfinished(core.database, target)
            raise Invalid(error.message, "It takes a store that passes `pinfold verify`.") from None

    def copy_and_retire(tx: Transaction) -> Report:
        _check_no_tool_runs(tx)
        try:
            report = copy_and_verify()
        except Invalid as error:
            raise Invalid(error.message, f"Nothing was moved. {error.advice}") from None
        except Unavailable as error:
            advice = "Nothing was moved. It takes an empty database, and a role that may connect and write to it."
            raise Invalid(error.message, advice) from None
        copying.retire(tx, ticket, target.name)
        return report

    core.sequencer.catch_up()
    # Not the core's own, whose commit would set its sequencer going.
    with closing(Database(url)) as target, closing(Database(Path(core.database.name))) as source:
        report = source.write(copy_and_retire)
        _put_in_force(target, copying.Departure(core.id, ticket, target.name))
    return report


def finish_move(settings: Settings, url: str, progress: Progress | None) -> Report | None:
    """Puts the copy in force, if a move has retired the home's SQLite file. Otherwise returns None."""
    if not (file := home_of(settings) / STORE).exists():
        return None
    with closing(Database(file)) as source:
        if (left := copying.departure(source)) is None:
            return None
    with closing(Database(url)) as target:
        _put_in_force(target, left)
    moved = Core.open(settings.model_copy(update={"database_url": url}))
    with closing(moved.database):
        return verify(moved, progress=progress)


def _put_in_force(target: Database, left: copying.Departure) -> None:
    try:
        is_there = copying.put_in_force(target, left)
    except Unavailable as error:
        raise Unavailable(error.message, "The SQLite file is retired. To finish, run `pinfold move` again.") from None
    if not is_there:
        message = f"this swarm has been moved to {left.destination}, and {target.name} does not hold that copy"
        raise Invalid(message, "Give the address of the database that does.")


def _check_no_tool_runs(tx: Transaction) -> None:
    """Its outcome could be recorded nowhere. A tool that is idempotent or only reads is just called again."""
    overdue = [call for call in tables.calls.all(tx, state=CallState.UNKNOWN) if call.seen_at]
    for call in [*tables.calls.all(tx, state=CallState.CLAIMED), *overdue]:
        if call.on_retry == "refuse" and call.result_status is None and reason_to_doubt(call, tx.now):
            raise Invalid(f"{call.agent} is calling {call.tool}", "Stop the workers first; they wait for their tools.")


@contextmanager
def _scratch_in(parent: Path) -> Iterator[Path]:
    """A temporary folder. Any that a killed process has left there is removed, since it holds content and keys."""
    for left in parent.glob(f"{_SCRATCH}*"):
        with suppress(Unavailable, OSError):
            if any(left.iterdir()):  # An empty one may be about to be locked.
                with files.locked(left, seconds=0):
                    shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent) as scratch, files.locked(Path(scratch)):
        yield Path(scratch)


@contextmanager
def _opened(home: Path) -> Iterator[Core]:
    core = Core.open(Settings.load(home=home, database_url="", keys_dir=home / "keys", tracing=False))
    with closing(core.database):
        yield core


def _secrets(settings: Settings) -> dict[str, Path]:
    """By their folder in a backup."""
    home = home_of(settings)
    return {"keys": keyring_of(settings).folder, "people": home / "people", "joined": home / "joined"}


def _check_keys(kept: Core) -> None:
    for signer in (LOG, OPERATOR):
        if kept.keyring.file_of(signer, "").exists():
            try:
                kept.authors.current(signer)
            except Invalid:
                raise Unavailable(f"the {signer}'s key here is not the one in the store", "Back up again.") from None


def _copy_secrets(source: Path, target: Path) -> None:
    """Follows links, as in a mounted secret, whose own bookkeeping starts with a dot. Replaces nothing."""
    for file in sorted(source.iterdir()) if source.is_dir() else ():
        copied = target / file.name
        if file.name.startswith(".") or file.suffix == ".lock":
            continue
        if file.is_dir():
            _copy_secrets(file, copied)
        elif not copied.exists():
            for each in [*reversed(target.parents), target]:
                files.make_folder(each)
            with files.writing(copied, replace=False) as stream, file.open("rb") as original:
                shutil.copyfileobj(original, stream)
        elif copied.read_bytes() != file.read_bytes():
            raise Invalid(f"{copied} is there already, and differs from the backup's", "Restore into an empty folder.")
