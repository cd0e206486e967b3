"""Ed25519 keys. Public keys and signatures travel as base64."""

import base64
from binascii import a2b_base64
from typing import Protocol, Self

from nacl.bindings import (
    crypto_core_ed25519_is_valid_point,
    crypto_sign,
    crypto_sign_BYTES,
    crypto_sign_open,
    crypto_sign_PUBLICKEYBYTES,
    crypto_sign_seed_keypair,
)
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey

from pinfold.model.canonical import sha256


class Signer(Protocol):
    """Signs without giving up its private key, which may as well live in a key service."""

    @property
    def public_key(self) -> str: ...

    def sign(self, data: bytes) -> str: ...


class PrivateKey:
    def __init__(self, key: SigningKey) -> None:
        self._seed = bytes(key)
        public, self._expanded = crypto_sign_seed_keypair(self._seed)
        self.public_key = _encode(public)

    @classmethod
    def generate(cls) -> Self:
        return cls(SigningKey.generate())

    @classmethod
    def from_secret(cls, secret: str) -> Self:
        return cls(SigningKey(base64.b64decode(secret.strip(), validate=True)))

    def secret(self) -> str:
        return _encode(self._seed)

    def sign(self, data: bytes) -> str:
        return _encode(crypto_sign(data, self._expanded)[:crypto_sign_BYTES])


def key_id(public_key: str) -> str:
    return sha256(public_key.encode())[:32]


def is_public_key(text: str) -> bool:
    """In its one spelling, or the same key could come in under two ids."""
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        return False
    return len(raw) == 32 and _encode(raw) == text and crypto_core_ed25519_is_valid_point(raw)


def verify(public_key: str, data: bytes, signature: str) -> bool:
    try:
        key, raw = a2b_base64(public_key, strict_mode=True), a2b_base64(signature, strict_mode=True)
        if (len(key), len(raw)) != (crypto_sign_PUBLICKEYBYTES, crypto_sign_BYTES):
            return False
        crypto_sign_open(raw + data, key)
    except (CryptoError, ValueError):
        return False
    return True


def _encode(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
