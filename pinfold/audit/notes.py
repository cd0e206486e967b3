"""Signed notes and their verifier keys, as c2sp.org/signed-note has them."""

import base64
import re
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import NamedTuple, Self

from pinfold.model.errors import Invalid, NotAuthentic
from pinfold.model.keys import Signer, verify

ED25519 = 0x01
COSIGNATURE = 0x04
MAX_NOTE_CHARACTERS = 1 << 17
MAX_SIGNATURES = 100

_DASH = "\N{EM DASH} "
_ID_BYTES = 4
_KEY_BYTES = 32
_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]{1,256}"
_KEY = re.compile(rf"({_NAME})\+([0-9a-fA-F]{{8}})\+(\S{{44}})")
_SIGNATURE = re.compile(rf"{_DASH}({_NAME}) (\S+)")
_NOT_TEXT = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_KINDS = {ED25519: "a log", COSIGNATURE: "a witness"}


def encode(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def decode(text: str) -> bytes:
    """No bytes at all unless `text` is the one base64 spelling of some, so callers need only check the length."""
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        return b""
    return raw if encode(raw) == text else b""


def pasted_lines(text: str) -> list[str]:
    """The lines that are not empty, without what editors and mail add to them."""
    if len(text) > MAX_NOTE_CHARACTERS:
        raise Invalid(f"the text has {len(text):,} characters, over the limit of {MAX_NOTE_CHARACTERS:,}")
    return [line.strip() for line in text.removeprefix("\ufeff").splitlines() if line.strip()]


@dataclass(frozen=True)
class VerifierKey:
    name: str
    public_key: str
    """In base64, as everywhere else."""
    algorithm: int = ED25519

    def __post_init__(self) -> None:
        if not re.fullmatch(_NAME, self.name):
            raise Invalid(f"{self.name[:80]!r} cannot name a key", "Use up to 256 characters, with no space or +.")

    @classmethod
    def parse(cls, text: str, algorithm: int = ED25519) -> Self:
        found = _KEY.fullmatch(text.removeprefix("\ufeff").strip())
        material = decode(found[3]) if found else b""
        # The text is not repeated, since it may be a private key that was given by mistake.
        if not found or len(material) != 1 + _KEY_BYTES:
            source = ", as `pinfold key` prints it" if algorithm == ED25519 else ""
            raise Invalid("this is not a verifier key", f"Give the whole line NAME+ID+KEY{source}.")
        key = cls(found[1], encode(material[1:]), material[0])
        if key.id != bytes.fromhex(found[2]):
            raise Invalid("the verifier key does not match its own id", "Copy it again, letter for letter.")
        if key.algorithm != algorithm:
            whose = _KINDS.get(key.algorithm, "an unknown algorithm")
            raise Invalid(f"this is the key of {whose}, not of {_KINDS[algorithm]}")
        return key

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + self._material).digest()[:_ID_BYTES]

    @property
    def _material(self) -> bytes:
        return bytes([self.algorithm]) + base64.b64decode(self.public_key)

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{encode(self._material)}"


class Signature(NamedTuple):
    name: str
    key_id: bytes
    value: bytes

    @classmethod
    def parse(cls, line: str) -> Self:
        found = _SIGNATURE.fullmatch(line)
        raw = decode(found[2]) if found else b""
        if not found or len(raw) <= _ID_BYTES:
            raise Invalid(f"{line[:80]!r} is not a signature", "One is an em dash, a name and base64, on one line.")
        return cls(found[1], raw[:_ID_BYTES], raw[_ID_BYTES:])

    def __str__(self) -> str:
        return f"{_DASH}{self.name} {encode(self.key_id + self.value)}\n"


@dataclass(frozen=True)
class Note:
    text: str
    """What is signed. It ends in a newline."""
    signatures: tuple[Signature, ...] = ()

    @classmethod
    def parse(cls, note: str) -> Self:
        """Takes only the exact form, and checks no signature."""
        if len(note) > MAX_NOTE_CHARACTERS:
            raise Invalid(f"the note has {len(note):,} characters, over the limit of {MAX_NOTE_CHARACTERS:,}")
        if _NOT_TEXT.search(note):
            raise Invalid("the note holds a control character")
        text, gap, signatures = note.rpartition("\n\n")
        if not gap or not signatures.endswith("\n"):
            raise Invalid("this is not a signed note", "One is text, an empty line, and a line for each signature.")
        lines = signatures[:-1].split("\n")
        if len(lines) > MAX_SIGNATURES:
            raise Invalid(f"the note has {len(lines):,} signatures, over the limit of {MAX_SIGNATURES}")
        return cls(text + "\n", tuple(map(Signature.parse, lines)))

    @classmethod
    def pasted(cls, note: str) -> Self:
        """Takes a note with no empty line in its text, such as a checkpoint, as a person saved it."""
        lines = pasted_lines(note)
        first = next((number for number, line in enumerate(lines) if line.startswith(_DASH)), None)
        if not first:
            advice = "Give all that `pinfold checkpoint` printed, in UTF-8. A signature starts with an em dash."
            raise Invalid("this is not a signed checkpoint", advice)
        return cls.parse("\n".join([*lines[:first], "", *lines[first:], ""]))

    def signed(self, name: str, signer: Signer) -> Self:
        value = decode(signer.sign(self.text.encode()))
        return self.adding(Signature(name, VerifierKey(name, signer.public_key).id, value))

    def adding(self, *signatures: Signature) -> Self:
        return replace(self, signatures=self.signatures + signatures)

    def signatures_of(self, key: VerifierKey) -> list[bytes]:
        """Those that claim to be by `key`."""
        wanted = key.name, key.id
        return [each.value for each in self.signatures if (each.name, each.key_id) == wanted]

    def is_signed_by(self, key: VerifierKey) -> bool:
        """Others' signatures are ignored. One that claims to be by `key`, and is not, spoils the note."""
        claimed = self.signatures_of(key)
        return bool(claimed) and all(verify(key.public_key, self.text.encode(), encode(each)) for each in claimed)

    def check(self, key: VerifierKey) -> None:
        if not self.is_signed_by(key):
            raise NotAuthentic(f"the checkpoint is not signed by the key {key.name}+{key.id.hex()}")

    def __str__(self) -> str:
        return self.text + "\n" + "".join(map(str, self.signatures))
