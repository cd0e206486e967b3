"""Bundles: writing the log out, and checking it where it lies."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from pinfold.audit import records
from pinfold.audit.bundle import Progress, Written, write_bundle
from pinfold.audit.checkpoints import Checkpoint
from pinfold.audit.notes import Note, VerifierKey
from pinfold.audit.records import BadRecord, Record
from pinfold.audit.report import Report
from pinfold.audit.verifier import Expected, Verifier
from pinfold.model.errors import Invalid
from pinfold.swarm import cosigning, logged
from pinfold.swarm.core import Core
from pinfold.swarm.excerpts import Excerpt

_PAGE_BYTES = 1 << 20
_RECORDS_PER_REPORT = 1000


class Exporting:
    """The part of `Swarm` that is about bundles."""

    _core: Core

    def export(
        self,
        file: str | Path,
        *,
        agent: str | None = None,
        checkpoints: Sequence[str] = (),
        content: bool = True,
        progress: Progress | None = None,
    ) -> Written:
        """Writes the log, or what `agent` may see of it, as a bundle. It is on disk on return.

        An agent's can be verified against any checkpoint that this swarm printed, and against `checkpoints`.
        """
        core, file = self._core, Path(file)
        if agent is not None:
            core.agent(agent)
        _refuse_own_files(core, file)
        cuts = [Checkpoint.of(Note.pasted(text)).size for text in checkpoints]
        # The key that signs the last checkpoint must seal the bundle too.
        author, note = core.with_log_key(lambda log: (log, cosigning.cosigned_checkpoint(core)))
        size = Checkpoint.of(note).size
        body = Excerpt(core, agent, content).records(0, size, cosigning.leading_to(core, note), cuts)
        return write_bundle(file, agent, _reporting(body, size, progress), author, core.database.local_time())

    def verify(
        self,
        *,
        key: str | None = None,
        checkpoints: Sequence[str] = (),
        agent_keys: Mapping[str, Sequence[str]] | None = None,
        witnesses: Sequence[str] = (),
        quorum: int | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """Checks the store as a bundle of it would be, and against every checkpoint that it has handed out.

        Needs no private key. Raises `Invalid` for the first record that does not hold.
        """
        return verify(self._core, key, Expected.of(checkpoints, agent_keys, witnesses, quorum), progress)


def verify(
    core: Core, key: str | None = None, expected: Expected | None = None, progress: Progress | None = None
) -> Report:
    expected = expected or Expected()
    pinned = logged.verifier_key(core) if key is None else VerifierKey.parse(key)
    excerpt = Excerpt(core, None)
    # Read first, so that a checkpoint which is handed out meanwhile is not taken for a lost tail.
    newest = max((row.size for row in excerpt.recorded()), default=-1)
    cosigned = cosigning.cosigned_checkpoints(core).values()
    size = core.sequencer.catch_up()
    handed_out = (Note.parse(str(row.note)) for row in excerpt.recorded() if row.size <= newest)
    notes = heapq.merge(handed_out, cosigned, key=lambda note: Checkpoint.of(note).size)
    with closing(Verifier(pinned, None, expected)) as verifier:
        try:
            for record in _reporting(excerpt.records(0, size, notes), size, progress):
                verifier.add(record)
            if verifier.size != size or verifier.root != logged.root(core, size):
                raise BadRecord(f"the {verifier.size:,} receipts do not make the stored tree of size {size:,}")
            verifier.check_expected()
            return verifier.report()
        except BadRecord as error:
            where = "" if error.position is None else f", position {error.position}"
            error.message = f"the store at {core.database.name}{where}: {error.message}"
            raise


def party_page(core: Core, agent: str, start: int, limit: int = 200) -> tuple[list[Record], bool]:
    """The next records of an agent's view, and whether there are more. The last page ends in a checkpoint."""
    note = logged.checkpoint(core)
    size = Checkpoint.of(note).size
    if start > size:
        return [records.checkpoint_record(str(note))], False
    page: list[Record] = []
    steps = weight = 0
    for record in Excerpt(core, agent).records(start, size, cosigning.leading_to(core, note)):
        # A page ends only where the next can start: before a position.
        if "position" in record:
            if steps and (steps >= limit or weight >= _PAGE_BYTES):
                return page, True
            steps += 1
        page.append(record)
        weight += len(records.to_line(record))
    return page, False


def _reporting(body: Iterable[Record], size: int, progress: Progress | None) -> Iterator[Record]:
    done = 0
    for number, record in enumerate(body):
        done = record.get("position", done)
        if progress and not number % _RECORDS_PER_REPORT:
            progress(done, size)
        yield record
    if progress:
        progress(size, size)


def _refuse_own_files(core: Core, file: Path) -> None:
    """A slip of the hand must not replace the store or a key."""
    target = file.resolve()
    is_store = core.database.is_sqlite and str(target).removesuffix("-wal").removesuffix("-shm") == core.database.name
    if is_store or target.is_relative_to(core.keyring.folder):
        raise Invalid(f"{file} is one of the swarm's own files", "Name another.")
