"""Private keys, one file each: `operator.key`, `log.key` and `agents/KEY_ID.key`.

A successor lies beside the key that it is to replace, as `log.next.key`, from before a rotation until it is moved.
"""

from pathlib import Path

from pinfold.model import files
from pinfold.model.documents import LOG, OPERATOR
from pinfold.model.errors import Invalid
from pinfold.model.keys import PrivateKey, key_id

_NEXT = ".next.key"
_WHERE_KEPT = "Run this where that key is kept, or point PINFOLD_KEYS_DIR at it."


class Keyring:
    def __init__(self, folder: Path) -> None:
        self.operator_file = folder / "operator.key"
        self.log_file = folder / "log.key"
        self.folder = folder

    def agent_file(self, key: str) -> Path:
        # By key id, not by name: a name may hold any character, and outlives its keys.
        return self.folder / "agents" / f"{key}.key"

    def file_of(self, signer: str, key: str) -> Path:
        return {LOG: self.log_file, OPERATOR: self.operator_file}.get(signer) or self.agent_file(key)

    def prepared_files(self, signer: str) -> list[Path]:
        """Where its present key may still lie. An agent's is named after the key before, which is not known here."""
        file = self.file_of(signer, "*")
        return sorted(file.parent.glob(next_file(file).name))

    def store_agent_key(self, key: PrivateKey) -> None:
        """Durable on return, so a passport is never admitted without its key."""
        write_once(self.agent_file(key_id(key.public_key)), key)


def next_file(file: Path) -> Path:
    return file.with_suffix(_NEXT)


def prepared_key(file: Path) -> PrivateKey | None:
    """A successor that is absent or unreadable must not stop the key in force from being used."""
    try:
        return load_key(file, "a successor")
    except Invalid:
        return None


def load_key(file: Path, whose: str, advice: str = _WHERE_KEPT) -> PrivateKey:
    """Reads the file as it is: a mounted secret may be a link, read-only, or owned by someone else."""
    try:
        return PrivateKey.from_secret(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Invalid(f"cannot read the key of {whose} at {file}: {error.strerror}", advice) from None
    except ValueError:
        raise Invalid(f"{file} is not a Pinfold key", "Restore it from a backup.") from None


def load_or_create_key(file: Path, whose: str) -> PrivateKey:
    if not file.exists():
        write_once(file, PrivateKey.generate())
    return load_key(file, whose)


def write_once(file: Path, key: PrivateKey) -> None:
    """Whole or not at all, readable by its owner alone, and never over another key."""
    try:
        files.write(file, key.secret() + "\n", replace=False)
    except FileExistsError:
        pass  # Another process made it first, and both now read that one.
    except OSError as error:
        raise Invalid(f"cannot write a key to {file.parent}: {error.strerror}") from None
