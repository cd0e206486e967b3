"""Backups, which are homes of their own, and the move from SQLite to PostgreSQL."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from pinfold.audit.bundle import Progress
from pinfold.audit.report import Report
from pinfold.model import files
from pinfold.model.calls import CallState
from pinfold.model.documents import LOG, OPERATOR
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.settings import Settings
from pinfold.remote.folders import Folder, joined_names
from pinfold.store import copying, tables
from pinfold.store.database import Database
from pinfold.store.migrate import revision
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import STORE, Core, home_of, keyring_of, location_of
from pinfold.swarm.exporting import verify


def back_up(core: Core, folder: Path, with_keys: bool, progress: Progress | None) -> int:
    """Whole or not at all, and on disk on return. Returns how many receipts it has.

    A copy of a damaged store is kept too, since it may be all that is left, but raises.
    """
    if os.path.lexists(folder):
        raise Invalid(f"{folder} exists already", "Name a new folder.")
    secrets = _secrets(core.settings) if with_keys else {}
    if any(folder.resolve().is_relative_to(source) for source in secrets.values()):
        raise Invalid(f"{folder} is among the swarm's own keys", "Name another.")
    if not (nearest := next(each for each in folder.parents if os.path.lexists(each))).is_dir():
        raise Invalid(f"{nearest} is not a folder", "Name another place for the backup.")
    core.sequencer.catch_up()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        (draft := Path(scratch, "backup")).mkdir(mode=0o700)
        with closing(Database(draft / STORE)) as target:
            copying.copy(core.database, target, progress)
        # After the store, since a key is on disk before the store names it.
        with ExitStack() as locks:
            for name in joined_names(core.home):
                locks.enter_context(Folder(core.home, name).locked("log"))
            for name, source in secrets.items():
                _copy_secrets(source, draft / name)
        with _opened(draft) as kept:
            size, damage = kept.sequencer.catch_up(), None
            _check_keys(kept)
            try:
                verify(kept, progress=progress)
            except Invalid as error:
                damage = error.message.replace(str(draft.resolve()), str(folder))
        for lock in (f"{STORE}.lock", f"{STORE}.queue"):
            (draft / lock).unlink(missing_ok=True)
        (draft / ".gitignore").write_text("*\n")
        files.sync_folder(draft)
        files.move(draft, folder)
    if damage:
        raise Invalid(damage, "The swarm's own store is damaged. The copy is kept, but `restore` will refuse it.")
    return size


def restore(folder: Path, settings: Settings, progress: Progress | None) -> Report:
    """Into a home or a database that has no swarm. Nothing is restored unless the backup's log verifies."""
    if not (folder / STORE).is_file():
        raise Invalid(f"{folder} is not a backup: it has no {STORE}", "Name a folder that `pinfold backup` made.")
    home = home_of(settings)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        closing(Database(location_of(settings))) as target,
        tempfile.TemporaryDirectory(prefix=".restoring-", dir=home) as scratch,
    ):
        if revision(target) and target.read(tables.swarm.find):
            raise Invalid(f"there is already a swarm at {target.name}", "Restore into an empty folder or database.")
        # A copy, since an older backup is migrated when it is opened.
        for file in folder.glob(f"{STORE}*"):
            shutil.copyfile(file, Path(scratch, file.name))
        with ExitStack() as opened:
            try:
                kept = opened.enter_context(_opened(Path(scratch)))
                report = verify(kept, progress=progress)
            except (Invalid, Unavailable) as error:
                advice = "Nothing was restored. Name a sound folder that `pinfold backup` made."
                raise Invalid(error.message.replace(scratch, str(folder)), advice) from None
            for name, place in _secrets(settings).items():
                _copy_secrets(folder / name, place)
            copying.copy(kept.database, target, progress)
    return report


def move(core: Core, url: str, progress: Progress | None) -> Report:
    """Decisions wait meanwhile. The SQLite file is retired only once the copy has verified."""
    if not core.database.is_sqlite:
        raise Invalid("this swarm is on PostgreSQL already", "To take it elsewhere, use `backup` and `restore`.")

    def copy_and_retire(tx: Transaction) -> Report:
        _check_no_tool_runs(tx, core.settings)
        with ExitStack() as undoing:
            try:
                copying.copy(core.database, target, progress)
                undoing.callback(copying.discard, target)  # Or two swarms would sign with one key.
                with closing((moved := Core.open(core.settings.model_copy(update={"database_url": url}))).database):
                    report = verify(moved, progress=progress)
            except (Invalid, Unavailable) as error:
                advice = "Nothing was moved. It takes an empty database, and a store that passes `pinfold verify`."
                raise Invalid(error.message, advice) from None
            copying.retire(tx)
            undoing.pop_all()
        return report

    core.sequencer.catch_up()
    # Not the core's own, whose commit would set its sequencer going.
    with closing(Database(url)) as target, closing(Database(Path(core.database.name))) as source:
        return source.write(copy_and_retire)


def _check_no_tool_runs(tx: Transaction, settings: Settings) -> None:
    """Its outcome could be recorded nowhere."""
    for call in tables.calls.all(tx, state=CallState.CLAIMED):
        tool = tables.tools.find(tx, name=call.tool)
        timeout = (tool and tool.record.timeout) or settings.tool_timeout
        if call.on_retry == "refuse" and tx.now < call.started_at + timeout:
            raise Invalid(f"{call.agent} is calling {call.tool}", "Stop the workers first; they wait for their tools.")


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
