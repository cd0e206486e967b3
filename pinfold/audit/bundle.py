"""A bundle: a header, records, and a seal over them all, as JSON Lines."""

import codecs
import hashlib
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Literal

from pinfold.audit import records
from pinfold.audit.checkpoints import Checkpoint
from pinfold.audit.notes import Note, VerifierKey
from pinfold.audit.records import BadRecord, Record, from_line, to_line
from pinfold.audit.report import Report
from pinfold.audit.verifier import Expected, Verifier
from pinfold.model import files
from pinfold.model.base import Digest, Frozen, Name
from pinfold.model.canonical import canonical
from pinfold.model.documents import Author, Document
from pinfold.model.errors import Invalid

Progress = Callable[[int, int], None]
"""Told how much is done, and of how much."""

_LINES_PER_REPORT = 1000
_ASK_AGAIN = "Ask for the bundle again."


class Header(Frozen):
    type: Literal["pinfold.bundle"] = "pinfold.bundle"
    format: Literal[1] = 1
    swarm: Name
    party: Name | None = None
    """The agent whose receipts these are. None for the whole log."""


class Seal(Document):
    """The tree binds the receipts. This binds the rest, so that no line can go, or be swapped for its hash."""

    type: Literal["pinfold.seal"] = "pinfold.seal"
    records: int
    digest: Digest
    """Of the records before it, each in canonical form and followed by a newline. A receipt counts as its id."""


class Written(Frozen):
    receipts: int
    size: int
    """Of the log."""
    checkpoint: str


class _Tally:
    def __init__(self) -> None:
        self.records = 0
        self.hash = hashlib.sha256()

    def add(self, record: Record) -> None:
        self.records += 1
        is_receipt = record.get("type") == records.RECEIPT
        self.hash.update((str(record.get("id")).encode() if is_receipt else canonical(record)) + b"\n")


def write_bundle(file: Path, agent: str | None, body: Iterable[Record], author: Author, time: datetime) -> Written:
    """`body` must end in a checkpoint. The file is replaced whole or not at all, and is on disk on return."""
    tally, receipts = _Tally(), 0
    record = Header(swarm=author.header["swarm"], party=agent).model_dump(exclude_none=True)
    with _replacing(file) as stream:
        tally.add(record)
        stream.write(to_line(record))
        for record in body:
            tally.add(record)
            stream.write(to_line(record))
            receipts += record["type"] == records.RECEIPT
        seal = author.sign(Seal, time=time, records=tally.records, digest=tally.hash.hexdigest())
        stream.write(to_line(seal.to_json()))
        size = Checkpoint.of(Note.parse(record["note"])).size
        return Written(receipts=receipts, size=size, checkpoint=record["note"])


def read_bundle(file: Path) -> Iterator[Record]:
    """Checks nothing."""
    return (from_line(line) for _, line in _lines(file, None))


def verify_bundle(
    file: str | Path,
    key: str,
    *,
    checkpoints: Sequence[str] = (),
    agent_keys: Mapping[str, Sequence[str]] | None = None,
    witnesses: Sequence[str] = (),
    quorum: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Needs no store and no network. Raises `BadRecord` for the first line that does not hold."""
    expected = Expected.of(checkpoints, agent_keys, witnesses, quorum)
    reader = _Reader(partial(Verifier, VerifierKey.parse(key), expected=expected))
    number = 0
    with closing(reader), closing(_lines(Path(file), progress)) as lines:
        try:
            for number, line in lines:
                reader.add(line, number)
            number += 1
            return reader.finish()
        except BadRecord as error:
            where = "" if error.position is None else f" (position {error.position})"
            error.line = error.line or number
            error.message = f"{file}, line {error.line}{where}: {error.message}"
            raise


class _Reader:
    def __init__(self, verifier_for: Callable[[str | None], Verifier]) -> None:
        self._verifier_for = verifier_for
        self._verifier: Verifier | None = None
        self._tally = _Tally()
        self._report: Report | None = None

    def add(self, line: bytes, number: int) -> None:
        if len(line) > records.MAX_LINE_BYTES:
            raise BadRecord(f"the line is longer than any record, which is {records.MAX_LINE_BYTES:,} bytes")
        record = from_line(line)
        if self._verifier is None:
            self._verifier = self._begin(record)
        elif self._report:
            raise BadRecord("there is more after the seal")
        elif record.get("type") == records.SEAL:
            self._report = self._end(self._verifier, record)
        else:
            self._verifier.add(record, number)
        self._tally.add(record)

    def finish(self) -> Report:
        if self._report is None:
            raise BadRecord("the file ends before its seal" if self._verifier else "the file is empty", _ASK_AGAIN)
        return self._report

    def close(self) -> None:
        if self._verifier:
            self._verifier.close()

    def _begin(self, record: Record) -> Verifier:
        if record.get("type") != records.HEADER:
            raise BadRecord("a bundle starts with its header, and this is none", "`pinfold export` writes bundles.")
        if record.get("format") != 1:
            raise BadRecord("this version cannot read the bundle's format", "Upgrade Pinfold.")
        with _as_bad_record():
            header = Header.checked("the header", **record)
        verifier = self._verifier_for(header.party)
        if header.swarm != verifier.swarm:
            raise BadRecord(f"the bundle is of the swarm {header.swarm}, but the key is of {verifier.swarm}")
        return verifier

    def _end(self, verifier: Verifier, record: Record) -> Report:
        verifier.finish()
        with _as_bad_record():
            seal = Seal.checked("the seal", **record)
        verifier.check_sealer(seal)
        if seal.records != self._tally.records:
            raise BadRecord(f"the seal is over {seal.records:,} records, but {self._tally.records:,} come before it")
        if seal.digest != self._tally.hash.hexdigest():
            raise BadRecord("the records before the seal are not those that were sealed")
        return verifier.report(sealed_by=seal.signer)


@contextmanager
def _as_bad_record() -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise BadRecord(error.message) from None


def _lines(file: Path, progress: Progress | None) -> Generator[tuple[int, bytes], None, None]:
    with file.open("rb", buffering=1 << 20) as stream:
        total, done = os.fstat(stream.fileno()).st_size, 0
        for number, line in enumerate(iter(partial(stream.readline, records.MAX_LINE_BYTES + 1), b""), 1):
            done += len(line)
            if progress and number % _LINES_PER_REPORT == 1:
                progress(done, total)
            if number == 1:
                line = line.removeprefix(codecs.BOM_UTF8)
            if (line and not line.isspace()) or len(line) > records.MAX_LINE_BYTES:
                yield number, line
        if progress:
            progress(done, total)


@contextmanager
def _replacing(file: Path) -> Iterator[IO[bytes]]:
    """Only its owner can read the new file, as with the store that it comes from."""
    if file.exists() and not file.is_file():
        raise Invalid(f"{file} is not a regular file", "Name the file that the bundle is to be.")
    try:
        with files.writing(file.resolve()) as stream:
            yield stream
    except OSError as error:
        raise Invalid(f"cannot write {file}: {error.strerror}") from None
