"""`payloads.key`: the keys that encrypt what Temporal stores, one a line, each with the time from which it is used."""

import base64
import hmac
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from pinfold.model import files
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.keys import PrivateKey
from pinfold.swarm.core import Core
from pinfold.swarm.keyring import write_once

_ALWAYS = datetime.min.replace(tzinfo=UTC)
_SECRET_BYTES = 32
_COPY_IT = "Copy payloads.key from where the operator's key is kept."


@dataclass(frozen=True)
class PayloadKey:
    id: str
    cipher_key: bytes = field(repr=False)
    token: str = field(repr=False)
    """Admits to the codec endpoint."""
    used_from: datetime

    @classmethod
    def parse(cls, line: str) -> Self:
        written, *time = line.split(maxsplit=1)
        secret = base64.b64decode(written, validate=True)
        if len(secret) != _SECRET_BYTES:
            raise ValueError
        name, key, token = (hmac.digest(secret, use, "sha256") for use in (b"id", b"cipher", b"token"))
        used_from = datetime.fromisoformat(time[0].strip()).astimezone(UTC) if time else _ALWAYS
        return cls(name[:8].hex(), key, token.hex(), used_from)


class PayloadKeys:
    """The file is read again when it changes, so a running process follows a rotation."""

    def __init__(self, file: Path, encrypts: bool = True) -> None:
        self.file = file
        self.encrypts = encrypts
        self._read: tuple[object, list[PayloadKey]] = None, []
        self._all()

    @classmethod
    def of(cls, core: Core) -> Self | None:
        """The file's presence turns encryption on, so that no process writes in clear for want of a variable."""
        file, settings = _file(core), core.settings
        if settings.encrypt_payloads and not os.path.lexists(file):
            _create(core)
        turned_off = "encrypt_payloads" in settings.model_fields_set and not settings.encrypt_payloads
        return cls(file, encrypts=not turned_off) if os.path.lexists(file) else None

    @classmethod
    def required(cls, core: Core) -> Self:
        if keys := cls.of(core):
            return keys
        raise Invalid(f"there is no payload key at {_file(core)}", "`pinfold codec keygen` makes one.")

    def current(self) -> PayloadKey:
        now, keys = datetime.now(UTC), self._all()
        return next((key for key in reversed(keys) if key.used_from <= now), keys[0])

    def named(self, key_id: str) -> PayloadKey:
        if found := next((key for key in self._all() if key.id == key_id), None):
            return found
        raise Unavailable(f"{self.file} lacks the key {key_id[:16]!r}, which encrypted this payload", _COPY_IT)

    def _all(self) -> list[PayloadKey]:
        try:
            status = self.file.stat()
            version = status.st_ino, status.st_size, status.st_mtime_ns
            if version != self._read[0]:
                self._read = version, _parse(self.file)
        except OSError as error:
            raise Unavailable(f"cannot read the payload keys at {self.file}: {error.strerror}", _COPY_IT) from None
        return self._read[1]


def add_key(core: Core, after: timedelta = timedelta(0)) -> PayloadKey:
    """Durable on return. The file is only ever added to, so no history becomes unreadable."""
    file = _file(core)
    if not os.path.lexists(file):
        _create(core)
        return PayloadKeys(file).current()
    PayloadKeys(file)  # A damaged file is not added to.
    line = f"{PrivateKey.generate().secret()} {(datetime.now(UTC) + after).isoformat(timespec='seconds')}\n"
    try:
        with file.open("ab", buffering=0) as opened:
            opened.write((line if file.read_bytes().endswith(b"\n") else f"\n{line}").encode())
            files.sync(opened)
    except OSError as error:
        raise Invalid(f"cannot add a key to {file}: {error.strerror}", "Run this on a writable copy.") from None
    return PayloadKey.parse(line)


def _file(core: Core) -> Path:
    return core.keyring.folder / "payloads.key"


def _create(core: Core) -> None:
    # Workers that each made a key of their own could not read each other's payloads.
    if not core.keyring.operator_file.exists():
        raise Invalid(f"there is no payload key at {_file(core)}", _COPY_IT)
    write_once(_file(core), PrivateKey.generate())


def _parse(file: Path) -> list[PayloadKey]:
    keys = []
    for number, line in enumerate(file.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        try:
            keys += [PayloadKey.parse(line)] if line.strip() else []
        except (ValueError, OverflowError):
            raise Unavailable(f"line {number} of {file} is not a payload key", "Restore it from a backup.") from None
    if not keys:
        raise Unavailable(f"{file} holds no key", "Restore it from a backup.")
    return keys
