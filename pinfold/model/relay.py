"""What an agent asks of its own gate when an envelope leaves for its host's swarm, or comes from there."""

from typing import Literal

from pinfold.model.base import Digest, Name
from pinfold.model.envelope import Envelope, Recipient

HOST = "host"
"""The role that everyone at a host has in the constitution at home."""
AT_HOST = "@host"
"""Ends a name that means the host's agent or role, where there is one of that name at home too."""


class Forward(Envelope):
    """Its recipient is named as at home. If the gate allows it, another envelope is signed for the host."""

    type: Literal["pinfold.forward"] = "pinfold.forward"  # type: ignore[assignment]
    host: Name
    """The id of its swarm."""
    host_capability: Name | None = None
    host_automatic: bool = False


class Arrival(Envelope):
    """Its signer is the recipient, who says what the host handed it."""

    type: Literal["pinfold.arrival"] = "pinfold.arrival"  # type: ignore[assignment]
    host: Name
    envelope: Digest
    """Its id at the host, which it keeps at home."""
    sender: Name | None = None
    """None for the host's own advice."""


def as_at_host(to: Recipient) -> Recipient:
    """The role `@host` is the host's whole swarm."""
    if to.kind == "role" and to.name == AT_HOST:
        return Recipient.for_swarm()
    return Recipient.checked("the recipient", kind=to.kind, name=to.name and to.name.removesuffix(AT_HOST))
