"""Key files through crashes, on other machines and in folders that cannot be written."""

import errno
import os
import shutil
import stat

import pytest

import pinfold
from pinfold.gate.gate import Gate
from pinfold.swarm.keyring import load_key
from tests.gate.rig import on_sqlite, reason
from tests.keys.support import ROTATE, each_key, key_files, rotate_all, send, signed_in_turn

pytestmark = on_sqlite


def works(rig):
    """With every key, after a restart."""
    rig.reopen()
    return bool(rig.issue("bob")) and reason(rig.send()) == "allow" and signed_in_turn(rig.receipts())


def test_old_keys_are_deleted_and_new_ones_are_private(rig):
    folder = rig.core.keyring.folder
    before = key_files(folder)
    made = rotate_all(rig.swarm)
    after = key_files(folder)

    assert (len(after), len({*before.values()} & {*after.values()})) == (5, 2)
    for new in made:
        assert load_key(new.file, "").public_key == new.public_key == rig.core.public_key(new.whose)
        assert stat.S_IMODE(new.file.stat().st_mode) == 0o600


@each_key
@pytest.mark.parametrize("committed", [False, True], ids=["before the commit", "after the commit"])
def test_a_rotation_that_is_cut_short_loses_no_key(rig, rotate, committed, monkeypatch):
    submit = Gate.submit

    def cut_short(*request):
        if committed:
            submit(*request)
        raise pinfold.Unavailable("the connection was lost")

    with monkeypatch.context() as patched:
        patched.setattr(Gate, "submit", cut_short)
        with pytest.raises(pinfold.Unavailable, match="Both keys are kept"):
            rotate(rig.swarm)

    assert works(rig)
    assert rotate(rig.swarm).made_now == committed
    assert len(rig.receipts("key.rotate")) == 1 + committed
    assert len(key_files(rig.core.keyring.folder)) == 5
    assert works(rig)


@pytest.mark.parametrize("whose", ["agent", "log"])
def test_another_machine_stops_signing_until_it_has_the_new_key(rig, elsewhere, whose):
    other = elsewhere(copied=True)
    new = ROTATE[whose](rig.swarm)
    count = len(rig.receipts())

    with pytest.raises(pinfold.Unavailable, match=r"has been replaced, and .*copy.* does not hold the new one"):
        send(other)
    assert len(rig.receipts()) == count

    shutil.copy(new.file, other.keyring.folder / new.file.relative_to(rig.core.keyring.folder))
    assert reason(send(other)) == "allow"


@each_key
def test_a_prepared_key_that_is_mounted_everywhere_takes_over_with_no_pause(rig, elsewhere, rotate, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def mounted(patched):
        # Not by permissions, which do not bind root.
        for changes in ("link", "replace"):
            patched.setattr(os, changes, read_only)

    other, folder = elsewhere(copied=True), rig.core.keyring.folder
    with monkeypatch.context() as patched:
        mounted(patched)
        with pytest.raises(pinfold.Invalid, match=r"Read-only.*--prepare"):
            rotate(rig.swarm)

    prepared = rotate(rig.swarm, prepare=rig.folder / "staging")
    assert rotate(rig.swarm, prepare=rig.folder / "staging").id == prepared.id
    assert (prepared.in_force, rig.receipts("key.rotate")) == (False, [])
    for each in (folder, other.keyring.folder):
        shutil.copytree(rig.folder / "staging", each, dirs_exist_ok=True)
    assert works(rig)

    with monkeypatch.context() as patched:
        mounted(patched)
        new = rotate(rig.swarm)
        with pytest.raises(pinfold.Invalid, match=f"Move it to {new.move_to}"):
            rotate(rig.swarm)
    assert (new.id, new.in_force, new.made_now) == (prepared.id, True, False)
    assert other.operator
    assert reason(send(other)) == "allow"
    assert works(rig)

    new.file.replace(new.move_to)
    assert works(rig)


def test_a_damaged_successor_stops_only_the_rotation(rig):
    (rig.core.keyring.folder / "log.next.key").write_text("half a k")
    with pytest.raises(pinfold.Invalid, match=r"log.next.key is not a Pinfold key.*can be deleted"):
        rig.swarm.rotate_log_key()
    assert works(rig)


@pytest.mark.parametrize("lost", ["operator.key", "log.key"])
def test_without_both_keys_the_log_key_stays(rig, lost):
    (rig.core.keyring.folder / lost).unlink()
    before = key_files(rig.core.keyring.folder)
    rig.reopen()
    with pytest.raises(pinfold.Invalid, match=f"cannot read the key of .*{lost}"):
        rig.swarm.rotate_log_key()
    assert key_files(rig.core.keyring.folder) == before
