"""The operator's leave for a person to use the console."""

from typing import Literal

from pinfold.model.base import Digest, Name
from pinfold.model.documents import Document
from pinfold.model.times import Time


class Login(Document):
    """Signed, because the console holds keys that workers do not: writing to the store must not let anyone in."""

    type: Literal["pinfold.login"] = "pinfold.login"
    person: Name
    person_key_id: Name | None = None
    """Of their enrolment, if they have one. The login ends with it."""
    operator: bool
    """They may also give the orders that the operator's key, or a supervisor's, signs."""
    link_digest: Digest
    link_expires_at: Time
