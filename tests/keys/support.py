import shutil

import pytest

from pinfold.model.envelope import Draft, Recipient

ROTATE = {
    "agent": lambda swarm, **options: swarm.rotate_agent_key("alice", **options),
    "operator": lambda swarm, **options: swarm.rotate_operator_key(**options),
    "log": lambda swarm, **options: swarm.rotate_log_key(**options),
}
each_key = pytest.mark.parametrize("rotate", ROTATE.values(), ids=ROTATE)


def rotate_all(swarm):
    return [rotate(swarm) for rotate in ROTATE.values()]


def send(core, sender="alice"):
    return core.actor(sender).send(Draft(recipient=Recipient.for_agent("bob"), payload="hello"), None, None)


def key_files(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


def signed_in_turn(receipts):
    """Whether each receipt bears the log key that the rotations before it left in force."""
    in_force = receipts[0].key_id
    for receipt in receipts:
        if receipt.key_id != in_force:
            return False
        if receipt.kind == "key.rotate" and receipt.evidence["whose"] == "log":
            in_force = receipt.evidence["new_key_id"]
    return True


@pytest.fixture
def elsewhere(rig):
    """Opens the swarm as another process would, which has read every key. With `copied`, on another machine."""
    opened = []

    def open_it(copied=False):
        folder = rig.core.keyring.folder
        core = rig.another(keys_dir=shutil.copytree(folder, rig.folder / "copy") if copied else folder)
        opened.append(core)
        assert core.operator
        assert send(core).outcome == "allow"
        return core

    yield open_it
    for core in opened:
        core.database.close()
