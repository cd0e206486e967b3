"""Finds the private key that the store says a signer has now, which another process may have replaced."""

from pathlib import Path

from pinfold.model.documents import LOG, OPERATOR, Author
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.keys import PrivateKey, key_id
from pinfold.store.database import Database
from pinfold.store.records import SwarmRow
from pinfold.store.signers import current_key_id
from pinfold.swarm.keyring import Keyring, load_key, prepared_key


class Authors:
    def __init__(self, swarm_id: str, database: Database, keyring: Keyring) -> None:
        self._swarm_id = swarm_id
        self._database = database
        self._keyring = keyring
        self._latest: dict[str, Author] = {}

    def current(self, signer: str) -> Author:
        wanted = self._database.read(lambda tx: current_key_id(tx, signer))
        try:
            return self._with_key(signer, wanted)
        except (Invalid, Unavailable):
            # A rotation since the read has removed the key that was wanted.
            if wanted == self._database.read(lambda tx: current_key_id(tx, signer)):
                raise
            return self.current(signer)

    def log_of(self, swarm: SwarmRow) -> Author:
        """Reads nothing from the store, so it serves inside a transaction. `current` must have found one before."""
        return self._with_key(LOG, swarm.log_key_id) if swarm.log_key_id else self._latest[LOG]

    def _with_key(self, signer: str, wanted: str) -> Author:
        latest = self._latest.get(signer)
        if latest and latest.header["key_id"] == wanted:
            return latest
        file = self._keyring.file_of(signer, wanted)
        try:
            key = self._load(signer, wanted, file)
        except Invalid:
            if latest is None:
                raise
            # Runs wait through this, where they would fail on `Invalid`.
            message = f"the key of {whose(signer)} has been replaced, and {file} does not hold the new one"
            raise Unavailable(message, "Copy it there. Nothing is signed in its name here until then.") from None
        author = self._latest[signer] = Author(self._swarm_id, signer, key)
        return author

    def _load(self, signer: str, wanted: str, file: Path) -> PrivateKey:
        # Prepared keys first: a rotation moves one from there to `file`, and must not slip between the two looks.
        for prepared in filter(None, map(prepared_key, self._keyring.prepared_files(signer))):
            if key_id(prepared.public_key) == wanted:
                return prepared
        key = load_key(file, whose(signer))
        if key_id(key.public_key) != wanted:
            what = f"the {signer} key" if signer in (LOG, OPERATOR) else f"{whose(signer)}'s key"
            advice = "If that has been replaced, copy the new one there."
            raise Invalid(f"{file} is not {what} of the swarm at {self._database.name}", advice)
        return key


def whose(signer: str) -> str:
    return f"the {signer}" if signer in (LOG, OPERATOR) else signer.partition(":")[2]
