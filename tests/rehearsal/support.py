from pinfold.swarm.swarm import core_of
from pinfold.swarm.versions import files_of
from tests.gate.rig import PERMIT, forbid

PAY = '== Yutha::Action::"tool:pay"'


def ask(rule_id, condition, role="clerk", action=PAY):
    return f'@approval("{role}") ' + forbid(rule_id, condition, action)


def files(rig, policy=PERMIT, engine=""):
    written = rig.folder / "tried.cedar", rig.folder / "tried.yaml"
    for file, text in zip(written, (policy, engine), strict=True):
        file.write_text(text)
    return written


def govern(rig, policy=PERMIT, engine=""):
    return rig.swarm.activate(*files(rig, policy, engine))


def replay(rig, policy=PERMIT, engine="", **options):
    return rig.swarm.replay(*files(rig, policy, engine), **options)


def pay(rig, amount, **fields):
    return rig.claim("pay", {"amount": amount, "memo": ""}, **fields).verdict


def groups(found):
    return {(group.change, group.ground): group.count for group in found.groups}


def assert_replay_changes_nothing(swarm, folder, since=None):
    """Of the active constitution."""
    active = core_of(swarm).database.read(lambda tx: files_of(tx, None))
    (folder / "active.cedar").write_text(active.policy)
    found = swarm.replay(folder / "active.cedar", since=since)
    assert (found.newly_denied, found.newly_allowed, found.newly_waiting) == (0, 0, 0), found.groups
    assert all("refused before the constitution" in group.ground for group in found.groups), found.groups
    assert found.unchanged
    return found
