"""How an agent on another party's machine comes to be admitted.

The operator signs an invitation that names a public key. The token holds the private half, which vouches for the key
that the joiner makes. So whoever admits the joiner needs no operator's key, and the store holds nothing secret.
"""

import base64
import re
import uuid
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from pinfold.model.base import Digest, Frozen, Name, Names
from pinfold.model.canonical import canonical, sha256
from pinfold.model.documents import Author, Request, agent_signer, fresh_id
from pinfold.model.errors import Invalid
from pinfold.model.identity import Passport, Tier
from pinfold.model.keys import PrivateKey, Signer, verify
from pinfold.model.times import Time

_PREFIX = "pinfold1_"
_CHECK_DIGITS = 8
_LONGEST_TOKEN = 4096
_KEY = r"^[A-Za-z0-9+/]{43}=$"
# What mail programs, shells and editors put around a long word, or inside it.
_WRAPPING = re.compile("[\\s\ufeff\u200b'\"`]")


class Invitation(Request):
    """Signed by the operator. It displaces any earlier one for the same name."""

    type: Literal["pinfold.invitation"] = "pinfold.invitation"
    agent: Name
    public_key: Name
    """The token's, and not the agent's."""
    expires_at: Time
    tier: Tier
    roles: Names
    replaces: Name | None = None
    """The id of the revoked, evicted or expired passport that the joiner's will follow."""

    def admits(self, passport: Passport) -> bool:
        """Whether the holder of the token vouched for this passport's key. Time and earlier use are not looked at."""
        vouched = _vouched(self.id, passport.public_key)
        return (
            (passport.swarm, passport.name, passport.invitation) == (self.swarm, self.agent, self.id)
            and verify(self.public_key, vouched, passport.voucher or "")
            and passport.is_signed_by(passport.public_key)
        )


class Token(Frozen):
    """What the operator hands to the joiner. It is a secret until it is used."""

    swarm: Name
    agent: Name
    invitation: Digest
    log_key: str = Field(pattern=_KEY)
    """The public key that signed the swarm's log when the invitation was made."""
    secret: str = Field(pattern=_KEY, repr=False)

    def text(self) -> str:
        packed = base64.urlsafe_b64encode(canonical(self.model_dump())).decode().rstrip("=")
        return _PREFIX + packed + _check_digits(packed)

    @classmethod
    def parse(cls, typed: str) -> Self:
        """No error repeats the text."""
        text = _WRAPPING.sub("", typed[:_LONGEST_TOKEN])
        if not text.startswith(_PREFIX):
            raise Invalid(f"this is not a token: one starts with {_PREFIX}", "Ask the host to run `pinfold invite`.")
        packed, digits = text[len(_PREFIX) : -_CHECK_DIGITS], text[-_CHECK_DIGITS:]
        try:
            if digits == _check_digits(packed):
                return cls.model_validate_json(base64.urlsafe_b64decode(packed + "=="))
        except ValueError:
            pass
        raise Invalid("the token is cut short or altered", "Copy all of it again, in the same letter case.")

    def passport(self, key: Signer, now: datetime, framework: str = "python") -> Passport:
        """The joiner's request to be admitted with `key`."""
        return Author(self.swarm, agent_signer(self.agent), key).sign(
            Passport,
            request_id=fresh_id(),
            time=now,
            name=self.agent,
            agent_id=str(uuid.uuid4()),
            public_key=key.public_key,
            framework=framework,
            invitation=self.invitation,
            voucher=PrivateKey.from_secret(self.secret).sign(_vouched(self.invitation, key.public_key)),
        )


def _vouched(invitation: str, public_key: str) -> bytes:
    return canonical({"type": "pinfold.voucher", "format": 1, "invitation": invitation, "public_key": public_key})


def _check_digits(packed: str) -> str:
    return sha256(packed.encode())[:_CHECK_DIGITS]
