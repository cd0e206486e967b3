"""A rule that can never apply is refused by the swarm, unless it has been in force."""

import pytest

import pinfold
from pinfold.swarm import orders
from pinfold.worker.checkup import examine
from tests.gate.rig import PERMIT, on_sqlite, reason

OLD = f'@id("no-payments") forbid (principal, action, resource) when {{ resource.hasTag("payment") }};\n{PERMIT}'


def test_a_dead_rule_is_refused_at_every_door(rig):
    rig.govern(PERMIT)
    rig.write(OLD)
    file = rig.folder / "constitution.cedar"
    doors = (rig.swarm.activate, rig.swarm.check_constitution, rig.swarm.shadow, rig.swarm.replay)
    for door in (*doors, lambda _: rig.swarm.apply(rig.app())):
        with pytest.raises(pinfold.Invalid, match=r'context\.tags\.contains\("payment"\)'):
            door(file)
    assert len(rig.swarm.constitutions()) == 2


@on_sqlite
def test_a_dead_rule_that_is_active_stays_and_is_reported(rig, monkeypatch):
    rig.write(OLD)
    with monkeypatch.context() as before_the_check:
        before_the_check.setattr(orders, "check_rules_apply", lambda checked, *_: checked)
        rig.swarm.apply(rig.app())
    rig.reopen()

    assert reason(rig.send()) == "allow"
    assert not rig.swarm.apply(rig.app()).changes
    assert rig.swarm.apply(rig.app(tools=[rig.tools["pay"]])).changes
    (reported,) = [each for each in examine(rig.core) if each.check == "constitution" and each.status != "ok"]
    assert reported.message.startswith("constitution.cedar:1: hasTag can never match")
    assert "hasTag" in rig.swarm.replay(rig.folder / "constitution.cedar").warnings[0]
    with pytest.raises(pinfold.Invalid, match="hasTag"):
        rig.govern(OLD + PERMIT)
    rig.govern(PERMIT)
    assert "hasTag" in rig.swarm.rollback().warnings[0]


@on_sqlite
def test_a_signature_that_would_leave_an_active_rule_dead_is_refused(rig):
    def declaring(kind, default):
        def pay(memo: kind = default) -> str: ...

        return rig.app(tools=[pay])

    rig.write('forbid (principal, action == Yutha::Action::"tool:pay", resource) unless { context.args has memo };')
    rig.swarm.apply(declaring(str | None, None))
    with pytest.raises(pinfold.Invalid, match=r"does not fit.*'memo' is always there"):
        rig.swarm.apply(declaring(str, ""))
