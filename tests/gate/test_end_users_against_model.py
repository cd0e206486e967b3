"""Chains for end users, beside a reference model that keeps only a count and a stop for each pair."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from pinfold import Invalid
from tests.gate.rig import PERMIT, Rig, forbid, on_sqlite, reason
from tests.gate.rig import rule as enforcement_rule

EVERYONE = object()
PAIRS = [(agent, user) for agent in ("alice", "bob") for user in ("ann", "ben", None)]
# For each tag: how its offences are grouped, how many it takes, and what follows.
TAGS = {
    "leak": ("on_behalf_of", 2, "quarantined"),
    "spam": ("on_behalf_of", 2, "evicted"),
    "rude": ("principal", 3, "quarantined"),
}
STAGES = {
    "quarantined": {"quarantine": "escalate_after: 0s"},
    "evicted": {"evict": "escalate_after: 0s, require_countersign: false"},
}
pairs = st.sampled_from(PAIRS)


class Serving(RuleBasedStateMachine):
    def __init__(self, rig, seen):
        super().__init__()
        self.rig, self.seen, self.counts, self.stops = rig, seen, Counter(), {}
        self.runs = {(agent, user): rig.run_for(user, agent) for agent, user in PAIRS}

    def standing(self, agent, user):
        return self.stops.get((agent, user)) or self.stops.get((agent, EVERYONE)) or "active"

    @rule(pair=pairs, tags=st.lists(st.sampled_from(list(TAGS)), min_size=1, max_size=3))
    def offend(self, pair, tags):
        agent = pair[0]
        for tag in tags:
            group_by, threshold, stop = TAGS[tag]
            group = pair if group_by == "on_behalf_of" else (agent, EVERYONE)
            self.counts[group, tag] += self.standing(*pair) == "active"
            chain = self.rig.offend(agent, tag, run=self.runs[pair])
            assert bool(chain) == (self.counts[group, tag] == threshold)
            if chain:
                self.rig.gate.advance(chain)
                self.stops[group] = stop
                for forgotten in TAGS if stop == "evicted" else [tag]:
                    self.counts[group, forgotten] = 0

    @rule(pair=pairs)
    def release(self, pair):
        agent, user = pair
        lifted = [self.stops.pop(group, None) for group in ([pair] if user else [pair, (agent, EVERYONE)])]
        if any(lifted):
            self.rig.swarm.release(agent, on_behalf_of=user)
            self.seen.update(f"released when {stop}" for stop in lifted if stop)
        else:
            with pytest.raises(Invalid, match="no open enforcement chain"):
                self.rig.swarm.release(agent, on_behalf_of=user)

    @invariant()
    def the_same_pairs_are_stopped(self):
        for (agent, user), run in self.runs.items():
            standing = self.standing(agent, user)
            expected = "allow" if standing == "active" else f"subject_{standing}"
            assert reason(self.rig.send(agent, "carol", run=run)) == expected
            self.seen.add(("everyone " if (agent, EVERYONE) in self.stops else "") + standing)
        stopped = Counter(agent for agent, user in self.stops if user is not EVERYONE)
        assert Counter({agent.name: agent.cases for agent in self.rig.swarm.agents()}) == stopped

    def teardown(self):
        self.rig.swarm.close()


OUTCOMES = {"active", *STAGES, *(f"{when} {stop}" for when in ("everyone", "released when") for stop in STAGES)}
BUDGET = settings(
    max_examples=5, stateful_step_count=20, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@on_sqlite
def test_stops_for_end_users_agree_with_the_reference_model(tmp_path, database_url):
    seen = set()

    def machine():
        rig = Rig(Path(tempfile.mkdtemp(dir=tmp_path)), database_url).populate()
        rig.govern(
            "".join(forbid(tag, f'context.tags.contains("{tag}")') for tag in TAGS) + PERMIT,
            "".join(
                enforcement_rule(tag, f"forbid_rule_id: {tag}", count, by=by, **STAGES[stop])
                for tag, (by, count, stop) in TAGS.items()
            ),
        )
        return Serving(rig, seen)

    for number in range(10):
        run_state_machine_as_test(seed(number)(machine), settings=BUDGET)
        if seen == OUTCOMES:
            break
    assert seen == OUTCOMES
