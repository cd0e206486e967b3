"""Encrypts each payload whole, with its metadata, before Temporal gets it."""

import dataclasses
from collections.abc import Sequence

from nacl.exceptions import CryptoError
from nacl.secret import Aead
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)

from pinfold.model.errors import Invalid
from pinfold.swarm.payload_keys import PayloadKeys
from pinfold.swarm.swarm import Swarm, core_of

_ENCODING = b"binary/pinfold-encrypted-v1"
_KEY_ID = "pinfold-key"


class Encryption(PayloadCodec):
    def __init__(self, keys: PayloadKeys) -> None:
        self.keys = keys

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return list(map(self._sealed, payloads) if self.keys.encrypts else payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return list(map(self.opened, payloads))

    def opened(self, payload: Payload) -> Payload:
        """One in clear passes: it is from before encryption was turned on, or from the store."""
        if payload.metadata.get("encoding") != _ENCODING:
            return payload
        key = self.keys.named(payload.metadata.get(_KEY_ID, b"").decode(errors="replace"))
        try:
            return Payload.FromString(Aead(key.cipher_key).decrypt(payload.data, _ENCODING))
        except CryptoError:
            raise Invalid(f"a payload was changed after the key {key.id} encrypted it") from None

    def _sealed(self, payload: Payload) -> Payload:
        key = self.keys.current()
        metadata = {"encoding": _ENCODING, _KEY_ID: key.id.encode()}
        return Payload(metadata=metadata, data=Aead(key.cipher_key).encrypt(payload.SerializeToString(), _ENCODING))


def with_encryption(converter: DataConverter, codec: Encryption) -> DataConverter:
    """A failure's message and stack trace are no payload, until its converter moves them into one."""
    failures = converter.failure_converter_class
    if failures is DefaultFailureConverter and codec.keys.encrypts:
        failures = DefaultFailureConverterWithEncodedAttributes
    return dataclasses.replace(converter, payload_codec=codec, failure_converter_class=failures)


def encrypted(converter: DataConverter = DataConverter.default, *, swarm: Swarm | None = None) -> DataConverter:
    """For a Temporal client of your own: `converter`, encrypting with the swarm's payload keys."""
    if converter.payload_codec:
        raise Invalid("this data converter has a payload codec already", "Use it as it is, or give one without.")
    if swarm is None:
        with Swarm.open() as opened:
            return encrypted(converter, swarm=opened)
    return with_encryption(converter, Encryption(PayloadKeys.required(core_of(swarm))))
