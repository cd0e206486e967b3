"""Where a home keeps what it has joined: `joined/`, with a folder for each agent."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import ValidationError

from pinfold.model import files
from pinfold.model.base import Frozen, Name
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Invalid, describe, nearest
from pinfold.model.keys import PrivateKey

F = TypeVar("F", bound=Frozen)
_MEMBERSHIP = "membership.json"
RESTORE = "Restore it from a backup."


class Membership(Frozen):
    format: Literal[1] = 1
    name: Name
    swarm: Name
    url: str
    invitation: Name
    log_key: str
    """The verifier key that the invitation named. All trust in the host's log starts from it."""
    authorities: str | None = None
    """PEM certificates, trusted in place of the public authorities."""


class Folder:
    """One joined agent's files. Any number of threads and processes may share them."""

    def __init__(self, home: Path, name: str) -> None:
        self.name = name
        # A name may hold any character, and a file system may not tell letter case.
        self.path = _joined(home) / fingerprint(name)[:32]
        self.membership_file = self.path / _MEMBERSHIP
        self.key_file = self.path / "agent.key"
        self.next_key_file = self.path / "next.key"

    @classmethod
    def find(cls, home: Path, name: str | None) -> "Folder":
        """Without a name, the only one."""
        if name is not None and is_joined(home, name):
            return cls(home, name)
        names = joined_names(home)
        if not names:
            raise Invalid(f"no agent in {home} has joined a host", "Run `pinfold join URL TOKEN`, or set PINFOLD_HOME.")
        if name is not None:
            raise Invalid(f"{name[:128]!r} has not joined a host from {home}", nearest(name, names))
        if len(names) > 1:
            raise Invalid(f"{len(names)} agents in {home} have joined a host", f"Name one of: {', '.join(names)}.")
        return cls(home, names[0])

    def make(self) -> None:
        for folder in (self.path.parent.parent, self.path.parent, self.path):
            files.make_folder(folder)
        files.write(self.path.parent / ".gitignore", "*\n")

    def private_keys(self) -> list[PrivateKey]:
        """The agent's key, and any that is to follow it."""
        # The next first: it may take the other's place meanwhile.
        try:
            following = [read_key(self.next_key_file)] if self.next_key_file.exists() else []
        except Invalid:
            if self.next_key_file.exists():
                raise
            following = []
        return [read_key(self.key_file), *following]

    def locked(self, what: str) -> AbstractContextManager[None]:
        return files.locked(self.path / f"{what}.lock")


def is_joined(home: Path, name: str) -> bool:
    return Folder(home, name).membership_file.exists()


def joined_names(home: Path) -> list[str]:
    return sorted(read(file, Membership).name for file in _joined(home).glob(f"*/{_MEMBERSHIP}"))


def read(file: Path, kind: type[F]) -> F:
    try:
        return kind.model_validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise Invalid(f"{file} is damaged: {describe(error)}", RESTORE) from None


def read_key(file: Path) -> PrivateKey:
    try:
        return PrivateKey.from_secret(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Invalid(f"cannot read the key at {file}: {error.strerror}", RESTORE) from None
    except ValueError:
        raise Invalid(f"{file} is not a Pinfold key", RESTORE) from None


def read_or_make_key(file: Path) -> PrivateKey:
    """Under a lock. It is on disk before any host hears of it."""
    if not file.exists():
        files.write(file, PrivateKey.generate().secret() + "\n")
    return read_key(file)


def _joined(home: Path) -> Path:
    return home.expanduser().resolve() / "joined"
