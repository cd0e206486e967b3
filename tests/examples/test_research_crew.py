import json

import pinfold

EXPECTED = {
    "agent.register": 0,
    "constitution.activate": 0,
    "capability.issue": 0,
    "envelope.send": 1,
    "envelope.deliver": 1,
    "constitution.evaluate.pass": 1,
    "constitution.evaluate.deny": 2,
    "capability.check.pass": 3,
    "capability.check.deny": 1,
    "enforcement.detect": 1,
    "enforcement.coach": 1,
    "enforcement.quarantine": 1,
    "enforcement.evict": 1,
}


def test_the_research_crew_gives_the_expected_counts(example):
    done = example("research_crew", "--json")

    assert (done.returncode, done.stderr) == (0, "")
    assert "the model is scripted" in done.stdout
    report = json.loads(done.stdout.splitlines()[-1])
    assert {kind: report["counts"][kind] for kind in EXPECTED} == EXPECTED
    with pinfold.Swarm.open(report["home"]) as swarm:
        standings = {agent.name: agent.standing for agent in swarm.agents()}
    assert standings == {"researcher": "active", "fact_checker": "active", "editor": "evicted"}
