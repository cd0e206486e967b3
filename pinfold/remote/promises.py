"""The receipts that the host's verdicts have named, until its log shows them."""

import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from pinfold.model.base import Frozen
from pinfold.model.documents import fresh_id
from pinfold.model.files import write
from pinfold.remote.alarm import logger
from pinfold.remote.folders import read

# A host has a second to give a receipt its position.
_GRACE_SECONDS = 30


class _Promise(Frozen):
    receipts: frozenset[str]
    broken: bool = False


class Promises:
    """A file for each verdict, so that a send takes no lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def note(self, receipts: Iterable[str]) -> None:
        if promised := frozenset(receipts):
            write(self._folder / f"{fresh_id()}.json", _Promise(receipts=promised).model_dump_json())

    def due(self) -> set[Path]:
        """Those that any checkpoint which is asked for from now on must fulfil."""
        return {file for file in self._files() if file.stat().st_mtime < time.time() - _GRACE_SECONDS}

    def settle(self, new: Collection[str], due: Collection[Path], ever_kept: Callable[[], Iterable[str]]) -> None:
        """Under the lock, after a sync that brought the receipts `new`."""
        before = {file: read(file, _Promise) for file in self._files()}
        lacking = {file: promise.receipts.difference(new) for file, promise in before.items()}
        late = {file for file in due if lacking[file] and not before[file].broken}
        # A repeated request names old receipts, and another thread's sync can be ahead of a verdict.
        suspects = {receipt for file in late for receipt in lacking[file]}
        old = suspects.intersection(ever_kept()) if suspects else set()
        for file, promise in before.items():
            rest = _Promise(receipts=lacking[file] - old, broken=promise.broken or file in late)
            if not rest.receipts:
                file.unlink()
            elif rest != promise:
                write(file, rest.model_dump_json())
        if missing := suspects - old:
            logger.error("the host's log lacks receipts that its verdicts named: %s", ", ".join(sorted(missing)))

    def broken(self) -> tuple[str, ...]:
        promises = [read(file, _Promise) for file in self._files()]
        return tuple(sorted({receipt for each in promises if each.broken for receipt in each.receipts}))

    def _files(self) -> list[Path]:
        return list(self._folder.glob("[0-9a-f]*.json"))
