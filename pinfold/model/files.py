"""Writing files that survive a loss of power, and locking them between processes."""

import errno
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pinfold.model.errors import Unavailable

LOCK_SECONDS = 9.0
_LOCK_POLL_SECONDS = 0.005
_NOT_SUPPORTED = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


def sync(file: IO[bytes]) -> None:
    """Returns once all that was written to the file is on the disk itself."""
    file.flush()
    _sync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Returns once the names in the folder are on the disk itself."""
    with _opened(folder, os.O_RDONLY) as descriptor:
        _sync(descriptor)


def make_folder(folder: Path) -> None:
    """Makes it for its owner alone, and any parents that it lacks. Durable on return."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for each in missing:
        sync_folder(each.parent)


@contextmanager
def writing(file: Path, replace: bool = True) -> Iterator[IO[bytes]]:
    """Writes a file that its owner alone can read: whole or not at all, and durable when the block ends.

    Raises `FileExistsError` if it is there and may not be replaced.
    """
    descriptor, name = tempfile.mkstemp(dir=file.parent, prefix=".pinfold-")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            sync(stream)
        if replace:
            draft.replace(file)
        else:
            file.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(file.parent)


def write(file: Path, text: str, replace: bool = True) -> None:
    """As `writing`, into a folder that is made if need be."""
    make_folder(file.parent)
    with writing(file, replace) as stream:
        stream.write(text.encode())


def move(source: Path, target: Path) -> None:
    """Durable on return."""
    source.replace(target)
    sync_folder(target.parent)


@contextmanager
def locked(path: Path, seconds: float | None = None) -> Iterator[None]:
    """Locks a folder, or a file that is made if need be, against other threads and processes.

    Raises `Unavailable` after `seconds`, by default `LOCK_SECONDS`, since the holder may be frozen.
    """
    deadline = time.monotonic() + (LOCK_SECONDS if seconds is None else seconds)
    with _opened(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY | os.O_CREAT) as descriptor:
        while not _try_to_lock(descriptor):
            if time.monotonic() >= deadline:
                raise Unavailable(f"another process holds {path}", "Try again. If that one is frozen, end it.")
            time.sleep(_LOCK_POLL_SECONDS)
        yield


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sync(descriptor: int) -> None:
    # On macOS `fsync` leaves the data in the drive's cache. Network file systems there offer nothing stronger.
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _NOT_SUPPORTED:
                raise
    os.fsync(descriptor)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
