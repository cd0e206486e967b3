"""A witness: it cosigns a log's checkpoint only if that extends the last one that it cosigned. It needs no swarm."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pinfold.audit.checkpoints import ORIGIN_PREFIX, Checkpoint
from pinfold.audit.cosignatures import cosign
from pinfold.audit.notes import COSIGNATURE, Note, Signature, VerifierKey
from pinfold.audit.proofs import is_consistent
from pinfold.audit.submissions import Submission
from pinfold.audit.succession import follow
from pinfold.audit.tree import EMPTY_ROOT
from pinfold.model.canonical import sha256
from pinfold.model.documents import LOG
from pinfold.model.errors import Invalid, NotAuthentic, Unavailable
from pinfold.model.files import locked, make_folder, write
from pinfold.model.keys import key_id
from pinfold.model.rotation import Succession
from pinfold.remote.folders import read_or_make_key

logger = logging.getLogger("pinfold")

MAX_EVIDENCE_FILES = 100
"""For each log and kind of refusal. Anyone who holds a checkpoint can send it with a wrong proof."""


class UnknownLog(Invalid):
    pass


class NotConsistent(Invalid):
    pass


class Conflict(Invalid):
    def __init__(self, size: int) -> None:
        super().__init__(f"the witness holds another checkpoint, of size {size}")
        self.size = size


class Witness:
    """Its state is files in one folder, which any number of threads and processes may share."""

    def __init__(self, folder: Path, logs: Sequence[VerifierKey], name: str | None = None) -> None:
        self.folder = folder
        self._given = {key.name: [each.public_key for each in logs if each.name == key.name] for key in logs}
        make_folder(folder)
        with self._locked(folder / "witness.lock"):
            self._signer = read_or_make_key(folder / "witness.key")
            self.key = self._own_key(name)
        for origin in self._given:
            self._held(origin)  # Damage stops it now.

    def checkpoint_file(self, origin: str) -> Path:
        return self._file(origin, "checkpoint")

    def evidence(self) -> list[Path]:
        return sorted([*self.folder.glob("*.fork-*"), *self.folder.glob("*.refused-*")])

    def add_checkpoint(self, asked: Submission) -> Signature:
        """The checkpoint is on disk before its cosignature is returned."""
        offered = Checkpoint.of(asked.note)
        origin = self._known(offered.origin)
        with self._locked(self._file(origin, "lock")):
            signer = next((key for key in self._trusted(origin) if asked.note.is_signed_by(key)), None)
            if signer is None:
                raise NotAuthentic("the checkpoint is not signed by a key that this witness trusts for the log")
            if asked.old_size > offered.size:
                raise Invalid("the old size is larger than the checkpoint's")
            held_note = self._held(origin)
            held = Checkpoint.of(held_note) if held_note else Checkpoint(origin, 0, EMPTY_ROOT)
            if held_note and offered.size == held.size and offered.root != held.root:
                self._report("fork", held_note, asked, f"has FORKED: it signed two histories of {held.size:,} entries")
                raise Conflict(held.size)
            if asked.old_size != held.size:
                raise Conflict(held.size)
            if not is_consistent(held.size, held.root, offered.size, offered.root, asked.proof):
                if held_note and 0 < held.size < offered.size:
                    what = f"its checkpoint of size {offered.size:,} is not shown to extend that of size {held.size:,}"
                    self._report("refused", held_note, asked, f"may have FORKED: {what}")
                raise NotConsistent("the proof does not lead from the checkpoint that this witness holds to this one")
            cosignature = cosign(asked.note, self.key.name, self._signer, datetime.now(UTC))
            # Without signatures that nobody checked, which the sender could have added.
            logs_own = Signature(origin, signer.id, asked.note.signatures_of(signer)[0])
            write(self.checkpoint_file(origin), str(Note(asked.note.text, (logs_own, cosignature))))
            return cosignature

    def add_successions(self, line: Sequence[Succession]) -> None:
        """Moves on from a key that is trusted now to its last successor. A replaced key can hand over no more."""
        origin = self._known(ORIGIN_PREFIX + line[0].swarm)
        with self._locked(self._file(origin, "lock")):
            keys = follow(line[0].public_key, line[0].swarm, LOG, line)
            if not any(key.public_key in keys for key in self._trusted(origin)):
                raise NotAuthentic("the successions do not pass the key that this witness trusts for the log")
            # All that it followed before stay listed, or one that is still given at the start would be trusted again.
            retired = [key for key in self._followed(origin) if key not in keys]
            write(self._file(origin, "keys"), "".join(f"{key}\n" for key in (*retired, *keys)))

    def _known(self, origin: str) -> str:
        if origin not in self._given:
            raise UnknownLog("this witness does not know the log")
        return origin

    def _trusted(self, origin: str) -> list[VerifierKey]:
        followed = self._followed(origin)
        return [VerifierKey(origin, followed[-1] if key in followed else key) for key in self._given[origin]]

    def _followed(self, origin: str) -> list[str]:
        """The log's public keys, oldest first, once it has replaced one."""
        return (_read(self._file(origin, "keys")) or "").split()

    def _held(self, origin: str) -> Note | None:
        text = _read(file := self.checkpoint_file(origin))
        try:
            note = None if text is None else Note.pasted(text)
            if note is None or Checkpoint.of(note).origin == origin:
                return note
        except Invalid:
            pass
        raise Unavailable(f"{file} is damaged", "Put back the newest checkpoint of the log that this witness cosigned.")

    def _report(self, kind: str, held: Note, asked: Submission, what: str) -> None:
        origin = Checkpoint.of(held).origin
        file = self._file(origin, f"{kind}-{sha256(asked.note.text.encode())[:16]}")
        kept = len(list(self.folder.glob(self._file(origin, f"{kind}-*").name)))
        if kept < MAX_EVIDENCE_FILES and not file.exists():
            write(file, f"{held}\n{asked}")
        logger.error("The log %s %s. Both checkpoints are in %s", origin, what, file if file.exists() else self.folder)

    def _own_key(self, name: str | None) -> VerifierKey:
        """The name is part of the verifier key, so it is kept."""
        kept = (_read(file := self.folder / "name") or "").strip()
        if kept and name not in (None, kept):
            raise Invalid(f"the witness in {self.folder} is named {kept}", "Leave out --name, or use another home.")
        public_key = self._signer.public_key
        key = VerifierKey(kept or name or f"witness-{key_id(public_key)[:8]}", public_key, COSIGNATURE)
        if not kept:
            write(file, f"{key.name}\n")
        return key

    def _file(self, origin: str, ending: str) -> Path:
        return self.folder / f"{re.sub('[^A-Za-z0-9]', '-', origin)[:64]}-{sha256(origin.encode())[:12]}.{ending}"

    @contextmanager
    def _locked(self, file: Path) -> Iterator[None]:
        try:
            with locked(file):
                yield
        except OSError as error:
            raise Unavailable(f"cannot keep the witness's state in {self.folder}: {error.strerror}") from None


def _read(file: Path) -> str | None:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return None
