"""Witnesses' signatures on checkpoints, as c2sp.org/tlog-cosignature has them, and a quorum of them."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pinfold.audit.checkpoints import Checkpoint
from pinfold.audit.notes import COSIGNATURE, Note, Signature, VerifierKey, decode, encode
from pinfold.audit.records import BadRecord
from pinfold.model.errors import Invalid
from pinfold.model.keys import Signer, verify
from pinfold.model.times import EPOCH

_TIME_BYTES = 8
_END_OF_YEAR_9999 = 253_402_300_799


def witness_key(text: str) -> VerifierKey:
    return VerifierKey.parse(text, COSIGNATURE)


def cosign(note: Note, name: str, signer: Signer, time: datetime) -> Signature:
    seconds = int(time.timestamp())
    value = seconds.to_bytes(_TIME_BYTES) + decode(signer.sign(_message(note, seconds)))
    return Signature(name, VerifierKey(name, signer.public_key, COSIGNATURE).id, value)


def cosignature_by(key: VerifierKey, note: Note) -> tuple[datetime, Signature] | None:
    """The witness's latest that holds, with the time at which it knew of no longer log."""
    for value in sorted(note.signatures_of(key), reverse=True):
        seconds = int.from_bytes(value[:_TIME_BYTES])
        if seconds <= _END_OF_YEAR_9999 and verify(
            key.public_key, _message(note, seconds), encode(value[_TIME_BYTES:])
        ):
            return EPOCH + timedelta(seconds=seconds), Signature(key.name, key.id, value)
    return None


def _message(note: Note, seconds: int) -> bytes:
    return f"cosignature/v1\ntime {seconds}\n{note.text}".encode()


class Attested(NamedTuple):
    witnesses: tuple[str, ...]
    size: int
    """A quorum has seen at least this much of the log."""
    time: datetime
    """The earliest of their cosignatures."""


class Quorum:
    """Witnesses need not sign the same checkpoint: one that cosigned a longer log vouches for all of its start."""

    def __init__(self, keys: Sequence[str], needed: int | None = None) -> None:
        """By default all are needed."""
        # A cosignature does not cover its signer's name, so one key under two names would count twice.
        self._keys = list(dict.fromkeys(map(witness_key, keys)))
        if len({key.public_key for key in self._keys}) < len(self._keys):
            raise Invalid("two of the witnesses have the same key", "Give each witness once.")
        self._needed = len(self._keys) if needed is None else needed
        if not 1 <= self._needed <= len(self._keys):
            given = f"the number of different witnesses given, which is {len(self._keys)}"
            raise Invalid(f"a quorum of {self._needed} cannot be used", f"It must be from 1 to {given}.")
        self._seen: dict[VerifierKey, tuple[int, datetime]] = {}

    def see(self, note: Note) -> None:
        """Only a checkpoint whose root the records have led to."""
        for key in self._keys:
            if found := cosignature_by(key, note):
                seen = Checkpoint.of(note).size, found[0]
                self._seen[key] = max(seen, self._seen.get(key, seen))

    def require(self, size: int) -> Attested:
        """Of the first `size` receipts. Past an older cosignature, the operator could have written anything."""
        enough = {key: seen for key, seen in self._seen.items() if seen[0] >= size}
        if len(enough) < self._needed:
            short = "; ".join(self._how_far(key) for key in self._keys if key not in enough)
            raise BadRecord(
                f"{len(enough)} of the {self._needed} witnesses needed cosigned the first {size:,} receipts: {short}",
                "Ask for a new export. If they still have not, ask them whether the log has forked.",
            )
        reach = sorted((seen[0] for seen in enough.values()), reverse=True)[self._needed - 1]
        vouching = {key: seen[1] for key, seen in enough.items() if seen[0] >= reach}
        return Attested(tuple(key.name for key in self._keys if key in vouching), reach, min(vouching.values()))

    def _how_far(self, key: VerifierKey) -> str:
        return f"{key.name} cosigned " + (f"only {self._seen[key][0]:,}" if key in self._seen else "none")
