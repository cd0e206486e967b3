"""The gate beside a reference model that is small enough to be obviously right."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pinfold import Scope
from pinfold.model.capability import SEND
from tests.gate.rig import POLICY, Rig, empty, reason
from tests.gate.rig import rule as enforcement_rule

AGENTS = ["alice", "bob", "carol"]
MAX_DEPTH = 3
RATE_SECONDS = 60


def mostly(usual, *others):
    """Most requests should get past most checks, or the later checks are never reached."""
    return st.sampled_from([usual] * 3 * len(others) + list(others))


agents = st.sampled_from(AGENTS)
# Counted back from the latest, so that chains grow deep.
picks = st.sampled_from([0, 0, 0, 1, 1, 2, 3, 5, 8])
strangers = mostly(None, *AGENTS)
pauses = st.sampled_from([0, 60, 0, 20, 0, 40])
limits = st.fixed_dictionaries(
    {
        "recipients": st.sampled_from([None, {"alice", "bob"}, None, {"bob", "carol"}, None, {"bob"}, None, set()]),
        "needs_tag": mostly(False, True),
        "rate": st.sampled_from([None, 1, 2, 3]),
        "lifetime": st.sampled_from([None, 60, None, 100]),
        "delegable": mostly(True, False),
    }
)


@dataclass
class Held:
    id: str
    holder: str
    parent: "Held | None"
    issued: int
    recipients: set | None
    needs_tag: bool
    rate: int | None
    lifetime: int | None
    delegable: bool
    revoked: bool = False
    uses: list = field(default_factory=list)

    @property
    def chain(self):
        return [self, *(self.parent.chain if self.parent else [])]


class Model:
    """Each method gives every reason for which the request could be refused. With none, it must pass."""

    def __init__(self):
        self.now = 0
        self.held = []
        self.quarantined = set()
        self.mail = {agent: [] for agent in AGENTS}

    def unusable(self, agent, held):
        if held.holder != agent:
            return {"subject_mismatch"}
        return self._reasons(
            held,
            capability_revoked=lambda link: link.revoked,
            subject_quarantined=lambda link: link.holder in self.quarantined,
            capability_expired=lambda link: link.lifetime and self.now >= link.issued + link.lifetime,
        )

    def send(self, agent, held, to, tagged):
        if held is None:
            return {"capability_required" for each in self.held if each.holder == agent and not each.parent}
        return self.unusable(agent, held) or self._reasons(
            held,
            out_of_scope=lambda link: link.recipients is not None and to not in link.recipients,
            caveat_unmet=lambda link: (link.needs_tag and not tagged) or self._spent(link),
        )

    def narrow(self, agent, parent, to, recipients, delegable):
        refusals = self.unusable(agent, parent) or self._reasons(
            parent, out_of_scope=lambda link: link.recipients is not None and (recipients or set()) - link.recipients
        )
        if (to != agent or delegable) and not parent.delegable:
            refusals.add("not_delegable")
        if len(parent.chain) > MAX_DEPTH:
            refusals.add("delegation_too_deep")
        return refusals

    def revoke(self, agent, held):
        return set() if agent in {link.holder for link in held.chain} else {"subject_mismatch"}

    def _spent(self, link):
        return link.rate and sum(self.now - at < RATE_SECONDS for at in link.uses) >= link.rate

    def _reasons(self, held, **checks):
        return {why for why, fails in checks.items() if any(map(fails, held.chain))}


def options(recipients, needs_tag, rate, lifetime, delegable):
    return {
        "scope": Scope.for_action(SEND, recipients=recipients),
        "only_if_tagged": ["ok"] if needs_tag else [],
        "rate": rate and f"{rate}/{RATE_SECONDS}s",
        "expires": lifetime and f"{lifetime}s",
        "delegable": delegable,
    }


class Swarming(RuleBasedStateMachine):
    def __init__(self, rig, seen):
        super().__init__()
        self.rig, self.seen, self.model = rig, seen, Model()

    def agree(self, verb, agent, verdict, refusals):
        expected = {"subject_quarantined"} if agent in self.model.quarantined else refusals or {"allow"}
        assert reason(verdict) in expected
        self.seen.add((verb, reason(verdict)))
        return verdict.allowed

    def pick(self, back):
        return self.model.held[-1 - back % len(self.model.held)]

    @initialize(agent=agents, terms=limits)
    def begin(self, agent, terms):
        self.issue(agent, terms)

    @rule(agent=agents, terms=limits)
    def issue(self, agent, terms):
        self.model.held.append(Held(self.rig.issue(agent, **options(**terms)), agent, None, self.model.now, **terms))

    @rule(
        back=picks, stranger=strangers, steps=st.lists(st.tuples(agents, limits), min_size=1, max_size=4), pause=pauses
    )
    def narrow(self, back, stranger, steps, pause):
        self.wait(pause)
        parent = self.pick(back)
        for to, terms in steps:
            agent = stranger or parent.holder
            verdict = self.rig.narrow(parent.id, agent, to, **options(**terms))
            refusals = self.model.narrow(agent, parent, to, terms["recipients"], terms["delegable"])
            if self.agree("narrow", agent, verdict, refusals):
                parent = Held(verdict.id, to, parent, self.model.now, **terms)
                self.model.held.append(parent)
                # Straight away, while the links above it still have uses to count.
                self._send(to, parent, "bob", True)

    @rule(back=picks, agent=st.sampled_from([*AGENTS, "the operator"]))
    def revoke(self, back, agent):
        held = self.pick(back)
        if agent == "the operator":
            self.rig.swarm.revoke_capability(held.id)
            held.revoked = True
        elif self.agree("revoke", agent, self.rig.revoke(held.id, agent), self.model.revoke(agent, held)):
            held.revoked = True

    @rule(
        backs=st.lists(picks, min_size=2, max_size=6),
        stranger=strangers,
        to=agents,
        tagged=mostly(True, False),
        pause=pauses,
    )
    def send(self, backs, stranger, to, tagged, pause):
        self.wait(pause)
        for held in map(self.pick, backs):
            self._send(stranger or held.holder, held, to, tagged)

    @rule(agent=agents, to=agents)
    def send_without_a_capability(self, agent, to):
        self._send(agent, None, to, False)

    def _send(self, agent, held, to, tagged):
        payload = len(self.model.mail[to])
        verdict = self.rig.send(agent, to, payload, capability=held and held.id, tags=["ok"] if tagged else [])
        if self.agree("send", agent, verdict, self.model.send(agent, held, to, tagged)):
            self.model.mail[to].append(payload)
            for link in held.chain if held else ():
                link.uses.append(self.model.now)

    @precondition(lambda self: len(self.model.quarantined) < 2)
    @rule(agent=agents)
    def quarantine(self, agent):
        if agent not in self.model.quarantined:
            offence = self.rig.send(agent, capability="never issued")
            self.rig.gate.advance(offence.receipts[-1].evidence["chain"])
            self.model.quarantined.add(agent)

    @precondition(lambda self: self.model.quarantined)
    @rule(data=st.data())
    def release(self, data):
        agent = data.draw(st.sampled_from(sorted(self.model.quarantined)))
        self.rig.swarm.release(agent)
        self.model.quarantined.remove(agent)

    def wait(self, seconds):
        self.rig.wait(f"{seconds}s")
        self.model.now += seconds

    @invariant()
    def the_same_agents_are_quarantined(self):
        assert {agent for agent in AGENTS if self.rig.core.agent(agent).quarantines} == self.model.quarantined

    def teardown(self):
        try:
            assert {agent: self.rig.mail(agent) for agent in AGENTS} == self.model.mail
            assert [each.id for each in self.rig.swarm.capabilities()] == [held.id for held in self.model.held]
        finally:
            empty(self.rig.core.database)
            self.rig.swarm.close()


OF_ANY = {"allow", "subject_mismatch", "subject_quarantined"}
OF_CHAINS = OF_ANY | {"capability_revoked", "capability_expired", "out_of_scope"}
OUTCOMES = {
    *(("revoke", why) for why in OF_ANY),
    *(("narrow", why) for why in OF_CHAINS | {"not_delegable", "delegation_too_deep"}),
    *(("send", why) for why in OF_CHAINS | {"caveat_unmet", "capability_required"}),
}
BUDGET = settings(
    max_examples=40, stateful_step_count=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def test_the_gate_agrees_with_the_reference_model(tmp_path, database_url):
    seen = set()

    def machine():
        rig = Rig(Path(tempfile.mkdtemp(dir=tmp_path)), database_url, max_delegation_depth=MAX_DEPTH)
        trigger = {"kind": "capability.check.deny", "trigger": "deny_reason: capability_unknown"}
        rig.govern(POLICY, enforcement_rule(**trigger, quarantine="escalate_after: 0s"))
        for agent in AGENTS:
            rig.swarm.add_agent(agent)
        return Swarming(rig, seen)

    # A run proves nothing about an outcome that it never met, so it goes on until it has met them all.
    for number in range(7, 12):
        run_state_machine_as_test(seed(number)(machine), settings=BUDGET)
        if seen >= OUTCOMES:
            break
    assert seen == OUTCOMES
