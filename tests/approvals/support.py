"""A swarm without Temporal, in which large payments and tagged sends ask first."""

import pytest

from tests.gate.rig import POLICY, QUARANTINE_AT_ONCE, forbid, reason

PAY = '== Yutha::Action::"tool:pay"'


def ask(rule_id, role, *rest):
    return f'@approval("{role}") {forbid(rule_id, *rest)}'


BIG = ask("big", "finance", "context.args.amount > 10", PAY)
PUBLIC = ask("public", "finance", 'context.tags.contains("public")')
ASKING = BIG + PUBLIC + POLICY


def outcome(verdict):
    return "pending" if verdict.outcome == "pending" else reason(verdict)


class Office:
    """Dana and Erin are in finance. Alice has a run for the customer Ann."""

    def __init__(self, rig):
        self.rig, self.swarm = rig, rig.swarm
        self.govern()
        self.dana, self.erin = self.enrol("dana", "finance"), self.enrol("erin", "finance")
        self.run = rig.run_for("ann@example.com")

    def govern(self, policy=ASKING, engine="", rules=QUARANTINE_AT_ONCE):
        self.rig.write(policy, rules)
        file = self.rig.folder / "engine.yaml"
        file.write_text(f"{engine}\n{file.read_text()}")
        self.swarm.activate(self.rig.folder / "constitution.cedar", file)

    def enrol(self, name, *roles):
        self.swarm.add_person(name, roles)
        return self.swarm.person(name)

    def pay(self, amount=50, step="pay", **fields):
        """The same request each time, freshly signed, as a run that waits makes it."""
        return self.rig.claim("pay", {"amount": amount, "memo": ""}, step=step, run=self.run, **fields).verdict

    def announce(self, to="bob", payload="news", tags=("public",), step="announce", **fields):
        return self.rig.send("alice", to, payload, tags=tags, step=step, run=self.run, **fields)

    def waiting(self):
        return [approval.id for approval in self.swarm.approvals()]


@pytest.fixture
def office(rig):
    return Office(rig)
