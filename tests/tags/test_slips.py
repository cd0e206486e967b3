"""What is allowed, but probably not meant, gets a warning."""

import json

from tests.gate.rig import PERMIT, forbid, on_sqlite
from tests.tags.support import has

NINE = [f"field-{letter * 8}" for letter in "abcdefghi"]
OF_FIELDS = json.dumps({"tags": {name: {"field": name, "above": 1} for name in NINE}})
VERIFIED = "tags: {verified: {attested_by: staff, quorum: 2}}"
SLIPS = [
    ("true", "tags: {verified: {attested_by: staf}}", "no agent has it. Did you mean 'staff'?"),
    ("true", "tags: {verified: {attested_by: staff, quorum: 3}}", "needs 3 agents with the role 'staff', and has 2"),
    ("true", "labels: {inside: {roles: Staff}}", "no agent has it. Did you mean 'staff'?"),
    (f"{has('verified')} || {has('verifed')}", VERIFIED, "'verifed' is not reserved. Did you mean 'verified'?"),
    (has("verifide"), VERIFIED, "constitution.cedar:1: the tag 'verifide' is not reserved"),
    (f"context.tags.containsAll({json.dumps(NINE)})", OF_FIELDS, "more than 8 tags"),
    (f"context.tags.containsAll({json.dumps(NINE[1:])})", OF_FIELDS, None),
    (f"{has('verified')} || {has('unverified')} || {has('leak')}", VERIFIED, None),
]


@on_sqlite
def test_a_slip_gets_a_warning(bare):
    policy, engine = bare.folder / "constitution.cedar", bare.folder / "engine.yaml"
    for number, (condition, declared, warning) in enumerate(SLIPS):
        policy.write_text(forbid("r", condition) + PERMIT)
        engine.write_text(declared)
        # The first apply also admits the agents that have the role.
        outcome = bare.swarm.activate(policy, engine) if number else bare.swarm.apply(bare.app())
        assert [warning in each for each in outcome.warnings] == ([True] if warning else []), outcome.warnings
