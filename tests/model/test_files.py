"""Durable files. macOS is stood in for by its one difference: a request that `fsync` does not make."""

import errno
import fcntl
import os
import stat
from pathlib import Path

import pytest

import pinfold
from pinfold.audit.notes import VerifierKey
from pinfold.model import files
from pinfold.remote.witness import Witness
from pinfold.swarm.swarm import core_of

FULL_SYNC = 51


@pytest.fixture
def fully_synced(monkeypatch):
    """The inodes that were synced as macOS requires."""
    inodes, real = set(), fcntl.fcntl

    def control(descriptor, request, *more):
        return inodes.add(os.fstat(descriptor).st_ino) if request == FULL_SYNC else real(descriptor, request, *more)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", FULL_SYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    return inodes


def test_keys_a_witnesss_state_and_bundles_are_fully_synced_with_every_folder_on_their_way(tmp_path, fully_synced):
    with pinfold.Swarm.create(tmp_path / "deep" / "home") as swarm:
        swarm.add_agent("alice")
        swarm.rotate_log_key()
        swarm.export(tmp_path / "bundle")
        Witness(tmp_path / "far" / "witness", [VerifierKey.parse(swarm.verifier_key())])
        with core_of(swarm).database.engine.connect() as connection:
            assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1

    written = [*tmp_path.rglob("*.key"), tmp_path / "bundle", tmp_path / "far" / "witness" / "name"]
    on_the_way = {each for file in written for each in (file, *file.parents) if each.is_relative_to(tmp_path)}
    assert len(written) == 6
    assert [each for each in on_the_way if each.stat().st_ino not in fully_synced] == []


def test_nothing_else_syncs_by_itself():
    sources = Path(pinfold.__file__).parent.rglob("*.py")
    assert [file for file in sources if "os.fsync" in file.read_text(encoding="utf-8")] == [Path(files.__file__)]


@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.EIO])
def test_only_a_file_system_without_full_syncs_gets_a_plain_one(tmp_path, monkeypatch, fully_synced, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    plain = []
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", plain.append)
    if code == errno.ENOTSUP:
        files.write(tmp_path / "key", "secret")
        assert ((tmp_path / "key").read_text(), len(plain)) == ("secret", 2)
    else:
        with pytest.raises(OSError, match=os.strerror(code)):
            files.write(tmp_path / "key", "secret")
        assert (list(tmp_path.iterdir()), plain) == ([], [])


def test_a_file_is_private_and_is_replaced_only_if_that_is_allowed(tmp_path):
    files.write(file := tmp_path / "key", "first")
    with pytest.raises(FileExistsError):
        files.write(file, "second", replace=False)
    assert (list(tmp_path.iterdir()), file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ([file], "first", 0o600)
