"""What every signed document shares.

The signed bytes are the canonical JSON of all fields but the signature, with None left out. So a field added later
must default to None: older documents then keep their bytes and their ids.
"""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import Field

from pinfold.model.base import Digest, Frozen, Label, Name
from pinfold.model.canonical import Writer, canonical, fingerprint, sha256
from pinfold.model.keys import Signer, key_id, verify
from pinfold.model.times import Time

OPERATOR = "operator"
LOG = "log"
_AGENT = "agent:"
_PERSON = "person:"


def request_id_of(step: str | None) -> str:
    """One step is one request, however often it is made. Without a step, each is new."""
    # The step stays out of the receipts: it seeds the ids of the steps inside it, which derive from content.
    return fingerprint("request", step) if step else fresh_id()


def agent_signer(name: str) -> str:
    return _AGENT + name


def person_signer(name: str) -> str:
    return _PERSON + name


def signed_bytes(document: Mapping[str, Any], write: Writer = canonical) -> bytes:
    """Takes a document as JSON."""
    signed = {**document}
    signed.pop("signature", None)
    if None in signed.values():
        signed = {name: value for name, value in signed.items() if value is not None}
    return write(signed)


class Document(Frozen):
    type: str
    format: Literal[1] = 1
    swarm: Name
    signer: Label
    """`operator`, `log`, `agent:NAME` or `person:NAME`. A signer may have had several keys; `key_id` says which."""
    key_id: Name
    nonce: Name
    time: Time
    signature: str = Field(default="", max_length=88)

    @property
    def signing_agent(self) -> str | None:
        return self.signer.removeprefix(_AGENT) if self.signer.startswith(_AGENT) else None

    @property
    def signing_person(self) -> str | None:
        return self.signer.removeprefix(_PERSON) if self.signer.startswith(_PERSON) else None

    # Never cached: a copy with a changed field must not keep the original's bytes.
    @property
    def signed_bytes(self) -> bytes:
        return signed_bytes(self.to_json())

    @property
    def id(self) -> str:
        return sha256(self.signed_bytes)

    def is_signed_by(self, public_key: str) -> bool:
        return self.key_id == key_id(public_key) and verify(public_key, self.signed_bytes, self.signature)

    def to_json(self) -> dict[str, Any]:
        """The signed fields and the signature: all that a verifier needs."""
        return self.model_dump(mode="json", exclude_none=True)


class Request(Document):
    """A document that asks the gate for something."""

    request_id: Digest
    """Unique per signer. The gate answers each id once."""
    run: Name | None = None


class Presenting(Request):
    """A request that a capability may have to cover."""

    capability: Name | None = None
    """The id of a capability, or the name of one that the signer holds."""
    automatic: bool = False
    """Lets the gate choose among the signer's capabilities, if `capability` is absent or is for another action."""
    cannot_wait: Literal[True] | None = None
    """Nothing would make it again, as inside a tool, so it is refused if it would need an approval."""


D = TypeVar("D", bound=Document)


class Author:
    """One signer of one swarm."""

    def __init__(self, swarm: str, signer: str, key: Signer) -> None:
        self.key = key
        self.header = {"swarm": swarm, "signer": signer, "key_id": key_id(key.public_key)}

    def sign(self, kind: type[D], /, **fields: Any) -> D:
        unsigned = kind.checked(f"the {kind.__name__}", **self.header, nonce=os.urandom(16).hex(), **fields)
        return unsigned.model_copy(update={"signature": self.key.sign(unsigned.signed_bytes)})

    def sign_json(self, kind: type[Document], /, **fields: Any) -> tuple[str, bytes]:
        """The id and JSON text of a new document, at a third of the cost of `sign`.

        Nothing is validated, so `fields` must be all of the kind's own, and already as its `to_json` would give them.
        """
        signed = signed_bytes({**_type_and_format(kind), **self.header, "nonce": os.urandom(16).hex(), **fields})
        return sha256(signed), b'%b,"signature":"%b"}' % (signed[:-1], self.key.sign(signed).encode())


@cache
def _type_and_format(kind: type[Document]) -> dict[str, Any]:
    return {name: kind.model_fields[name].default for name in ("type", "format")}


def fresh_id() -> str:
    return os.urandom(32).hex()
