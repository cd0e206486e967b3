"""The swarm's log: its key, checkpoints and proofs. Everything here blocks."""

from functools import partial

from pinfold.audit.checkpoints import Checkpoint, ProofFile, log_key, origin_of
from pinfold.audit.notes import Note, VerifierKey
from pinfold.audit.proofs import consistency_proof, inclusion_proof
from pinfold.model.documents import LOG, Author
from pinfold.model.errors import Invalid
from pinfold.store import log
from pinfold.swarm.core import Core
from pinfold.swarm.sequencer import tree_at


class Logged:
    """The part of `Swarm` that is about its log."""

    _core: Core

    def verifier_key(self) -> str:
        """The public key that checks this swarm's checkpoints, proofs and bundles."""
        return str(verifier_key(self._core))

    def checkpoint(self) -> str:
        """A signed note that commits to every receipt so far. It is recorded, durably, before it is returned."""
        return str(checkpoint(self._core, record=True))

    def proof(self, receipt: str) -> str:
        """A proof file that puts the receipt with this id, or start of one, under a current checkpoint."""
        return str(proof(self._core, find(self._core, receipt).position))


def verifier_key(core: Core) -> VerifierKey:
    return log_key(core.id, core.public_key(LOG))


def checkpoint(core: Core, record: bool = False) -> Note:
    """Signed with the key that is in force at its size. Record one that a party's bundle should be checked against."""

    def sign(author: Author) -> tuple[int, Note]:
        size = core.sequencer.catch_up()
        return size, Checkpoint(origin_of(core.id), size, root(core, size)).sign(author.key)

    size, note = core.with_log_key(sign)
    if record and not core.database.read(lambda tx: log.checkpoints.find(tx, size=size)):
        core.database.write(lambda tx: log.checkpoints.insert(tx, log.CheckpointRow(size, str(note), tx.now)))
    return note


def root(core: Core, size: int) -> bytes:
    return core.database.read(partial(tree_at, size=size)).root


def inclusion(core: Core, position: int, size: int) -> list[bytes]:
    return core.database.read(lambda tx: inclusion_proof(position, size, partial(log.hashes, tx)))


def consistency(core: Core, old_size: int, size: int) -> list[bytes]:
    return core.database.read(lambda tx: consistency_proof(old_size, size, partial(log.hashes, tx)))


def proof(core: Core, position: int, note: Note | None = None) -> ProofFile:
    note = note or checkpoint(core, record=True)
    return ProofFile(position, tuple(inclusion(core, position, Checkpoint.of(note).size)), note)


def find(core: Core, receipt: str) -> log.Entry:
    """By its id, or the start of it."""
    core.sequencer.catch_up()
    prefix = receipt.strip().lower()
    found = core.database.read(lambda tx: log.with_id(tx, prefix)) if prefix else []
    if not found:
        raise Invalid(f"there is no receipt {receipt[:64]!r}", "`pinfold receipts` shows their ids.")
    if len(found) > 1:
        raise Invalid(f"the ids of several receipts start with {prefix!r}", "Give more of the id.")
    return found[0]
