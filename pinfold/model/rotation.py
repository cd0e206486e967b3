"""How one key hands over to the next."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from pinfold.model.base import Name
from pinfold.model.canonical import canonical
from pinfold.model.documents import LOG, OPERATOR, Author, Document, Request
from pinfold.model.errors import NotAuthentic
from pinfold.model.keys import Signer, is_public_key, key_id, verify


class Succession(Document):
    """Signed with the old key and accepted with the new, so whoever trusts either of them can trust the other."""

    type: Literal["pinfold.succession"] = "pinfold.succession"
    public_key: Name
    """The old key."""
    successor: Name
    """The new key."""
    acceptance: str = Field(max_length=88)
    """The new key's signature. It shows that the key is held, and whose it is to be."""

    @property
    def evidence(self) -> dict[str, str]:
        """What its receipt says."""
        return {"whose": self.signer, "old_key_id": self.key_id, "new_key_id": key_id(self.successor)}

    def check(self, swarm: str) -> None:
        """Raises `NotAuthentic` unless both keys have signed, for this swarm."""
        if self.swarm != swarm or not self.is_signed_by(self.public_key):
            raise NotAuthentic("the succession is not signed with the key that it replaces, for this swarm")
        accepted = _accepted(self.swarm, self.signer, self.public_key, self.successor)
        if not (is_public_key(self.successor) and verify(self.successor, accepted, self.acceptance)):
            raise NotAuthentic("the succession is not signed with the key that it brings in")


class KeyRotation(Request):
    """Puts a succession into effect. The operator may ask that for any key, and an agent for its own."""

    type: Literal["pinfold.key_rotation"] = "pinfold.key_rotation"
    succession: Succession

    @property
    def is_entitled(self) -> bool:
        """Every worker holds the log's key, so that alone is not enough to replace it."""
        whose = self.succession
        if whose.signing_agent:
            return self.signer in (OPERATOR, whose.signer)
        return self.signer == OPERATOR and whose.signer in (OPERATOR, LOG)


def hand_over(old: Author, new: Signer, time: datetime) -> Succession:
    keys = {"public_key": old.key.public_key, "successor": new.public_key}
    acceptance = new.sign(_accepted(old.header["swarm"], old.header["signer"], **keys))
    return old.sign(Succession, time=time, acceptance=acceptance, **keys)


def _accepted(swarm: str, signer: str, public_key: str, successor: str) -> bytes:
    keys = {"public_key": public_key, "successor": successor}
    return canonical({"type": "pinfold.acceptance", "format": 1, "swarm": swarm, "signer": signer, **keys})
