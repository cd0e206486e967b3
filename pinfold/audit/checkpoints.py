"""Checkpoints and proof files, as c2sp.org/tlog-checkpoint and c2sp.org/tlog-proof have them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

from pinfold.audit.notes import Note, VerifierKey, decode, encode, pasted_lines
from pinfold.audit.proofs import is_included
from pinfold.audit.tree import HASH_BYTES, MAX_SIZE, receipt_leaf
from pinfold.model.errors import Invalid, NotAuthentic
from pinfold.model.keys import Signer

ORIGIN_PREFIX = "pinfold/"
_PROOF_HEADER = "c2sp.org/tlog-proof@v1"
_NUMBER = re.compile("0|[1-9][0-9]{0,18}")


def origin_of(swarm_id: str) -> str:
    """Names the swarm's log, and each of its keys."""
    return ORIGIN_PREFIX + swarm_id


def log_key(swarm_id: str, public_key: str) -> VerifierKey:
    return VerifierKey(origin_of(swarm_id), public_key)


def parse_size(text: str) -> int:
    if not _NUMBER.fullmatch(text) or int(text) > MAX_SIZE:
        raise Invalid(f"{text[:40]!r} is not a size or position in a log")
    return int(text)


def parse_hash(text: str) -> bytes:
    if len(raw := decode(text)) != HASH_BYTES:
        raise Invalid(f"{text[:60]!r} is not a SHA-256 hash in base64")
    return raw


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    @classmethod
    def of(cls, note: Note) -> Self:
        """Checks no signature. Lines after the third are extensions, which mean nothing here."""
        lines = note.text[:-1].split("\n")
        if len(lines) < 3 or not all(lines):
            raise Invalid("the note is not a checkpoint", "One has an origin, a size and a root hash, a line each.")
        return cls(lines[0], parse_size(lines[1]), parse_hash(lines[2]))

    @classmethod
    def verified(cls, note: Note, key: VerifierKey) -> Self:
        checkpoint = cls.of(note)
        if checkpoint.origin != key.name:
            raise NotAuthentic(f"the checkpoint is of {checkpoint.origin[:80]!r}, but the key is of {key.name!r}")
        note.check(key)
        return checkpoint

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{encode(self.root)}\n"

    def sign(self, signer: Signer) -> Note:
        return Note(self.text).signed(self.origin, signer)


@dataclass(frozen=True)
class ProofFile:
    """Shows that one receipt is in the log that a checkpoint describes."""

    index: int
    hashes: tuple[bytes, ...]
    note: Note

    @classmethod
    def parse(cls, text: str) -> Self:
        """Takes it as a person saved it."""
        lines = pasted_lines(text)
        if len(lines) > 1 and lines[1].startswith("extra "):
            del lines[1]
        if len(lines) < 2 or lines[0] != _PROOF_HEADER or not lines[1].startswith("index "):
            raise Invalid("this is not a proof file", f"One starts with the lines `{_PROOF_HEADER}` and `index N`.")
        # No origin is a hash, so the hashes' end is clear even if the empty line after them was lost.
        hashes = tuple(takewhile(lambda raw: len(raw) == HASH_BYTES, map(decode, lines[2:])))
        note = Note.pasted("\n".join(lines[2 + len(hashes) :]))
        return cls(parse_size(lines[1].removeprefix("index ")), hashes, note)

    def verified(self, receipt: Mapping[str, Any], key: VerifierKey) -> Checkpoint:
        """The checkpoint under which `receipt`, as JSON with its signature, is at `index`."""
        checkpoint = Checkpoint.verified(self.note, key)
        if not is_included(receipt_leaf(receipt), self.index, checkpoint.size, checkpoint.root, self.hashes):
            raise NotAuthentic(f"the proof does not put this receipt at position {self.index:,} of the log")
        return checkpoint

    def __str__(self) -> str:
        return "\n".join([_PROOF_HEADER, f"index {self.index}", *map(encode, self.hashes), "", str(self.note)])
