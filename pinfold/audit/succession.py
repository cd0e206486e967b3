"""Following a signer from key to key, with nothing but the successions and one key that is trusted."""

from collections.abc import Iterable, Mapping
from typing import Any

from pinfold.model.errors import NotAuthentic
from pinfold.model.rotation import KeyRotation, Succession


def succession_in(receipt: Mapping[str, Any]) -> Succession:
    """The one in a `key.rotate` receipt, checked. The receipt's and the request's own signatures are the caller's."""
    request = KeyRotation.checked("the rotation", **receipt.get("request") or {})
    succession = request.succession
    succession.check(receipt["swarm"])
    if not request.is_entitled:
        raise NotAuthentic(f"{request.signer} cannot replace the key of {succession.signer}")
    if receipt["evidence"] != succession.evidence or receipt.get("agent") != succession.signing_agent:
        raise NotAuthentic("the key.rotate receipt does not say what its succession says")
    return succession


def follow(trusted: str, swarm: str, signer: str, successions: Iterable[Succession]) -> list[str]:
    """The signer's public keys, oldest first. The successions must be one unbroken line that passes `trusted`."""
    keys: list[str] = []
    for succession in successions:
        succession.check(swarm)
        keys = keys or [succession.public_key]
        if succession.signer != signer or succession.public_key != keys[-1] or succession.successor in keys:
            raise NotAuthentic(f"a succession does not follow from the last key of {signer}")
        keys.append(succession.successor)
    if keys and trusted not in keys:
        raise NotAuthentic(f"the trusted key is none of those that {signer} has had")
    return keys or [trusted]
