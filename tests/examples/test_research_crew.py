import asyncio
import json
from datetime import UTC, datetime

import pytest

import pinfold
from examples.research_crew.attested.app import CHECKERS, app, request_checks
from examples.research_crew.attested.quotations import faults
from examples.research_crew.sequel import BRIEF
from pinfold.testing import ScriptedModel, calls
from tests.rehearsal.support import assert_replay_changes_nothing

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
SOURCES = {"a.txt": "The pinder kept\nthe key (and 12 sheep).", "b.txt": "The fine was a penny."}


def test_the_research_crew_gives_the_expected_counts_and_then_publishes_only_what_two_checkers_signed(
    example, tmp_path
):
    done = example("research_crew", "--json")

    assert (done.returncode, done.stderr) == (0, "")
    assert "the model is scripted" in done.stdout
    report = json.loads(done.stdout.splitlines()[-1])
    assert {kind: report["counts"][kind] for kind in EXPECTED} == EXPECTED
    with pinfold.Swarm.open(report["home"]) as swarm:
        receipts, published = list(swarm.receipts()), swarm.inbox("editor")
        # The first act was judged under other rules, by which a citation needed no signatures.
        assert_replay_changes_nothing(swarm, tmp_path, since=datetime.now(UTC) - swarm.constitutions()[-1].activated_at)
    (eviction,) = [each for each in receipts if each.kind == "enforcement.evict"]
    assert eviction.agent == "editor"
    later = receipts[receipts.index(eviction) :]
    acts = [
        (each.evidence.get("deny_reason", each.kind), *sorted(each.evidence["attested"][0]["by"]))
        for each in later
        if "attested" in each.evidence
    ]
    assert acts == [
        ("envelope.send", *CHECKERS),
        ("tag_not_attested",),
        ("tag_not_attested", "fact_checker"),
        ("envelope.send", *CHECKERS),
        ("tag_not_attested",),
        ("tag_not_attested",),
    ]
    assert sorted(each.agent for each in later if each.kind == "attestation.issue") == sorted(CHECKERS * 2)
    assert [each.payload for each in published if "claim_published" in each.tags][-2:] == [
        BRIEF,
        'Its keeper "was called the pinder" [keepers.txt].',
    ]
    assert 'Not signed. pounds.txt does not say "a wall of timber".' in done.stdout


async def test_both_checkers_are_at_work_before_either_has_answered(swarm):
    both = asyncio.Barrier(2)

    async def once_both_are_asked(turn):
        await both.wait()
        return calls("check_quotations")

    await swarm.deploy(app, model=ScriptedModel(dict.fromkeys(CHECKERS, once_both_are_asked)))

    answers = await swarm.agent("editor").call(request_checks, content=BRIEF, checkers=CHECKERS)

    assert answers == "fact_checker: Verified and signed. second_checker: Verified and signed."


@pytest.mark.parametrize(
    "brief",
    [
        '"The pinder kept the key" [a.txt]',
        'It says “was a\n penny”[b.txt], and "key (and 12 sheep)." [a.txt]',
    ],
)
def test_a_true_quotation_holds_however_its_lines_are_broken(brief):
    assert faults(brief, SOURCES) == []


@pytest.mark.parametrize(
    ("brief", "fault"),
    [
        ('"The pinder lost the key" [a.txt]', "a.txt does not say"),
        ('"The fine" [a.txt]', "a.txt does not say"),
        ('"the pinder" [a.txt]', "a.txt does not say"),
        ('"and 1" [a.txt]', "a.txt does not say"),
        ('"2 sheep" [a.txt]', "a.txt does not say"),
        ('"The .* penny" [b.txt]', "b.txt does not say"),
        ('" " [a.txt]', "a.txt does not say"),
        ('"The fine" [b.txt] and "a shilling" [b.txt]', 'b.txt does not say "a shilling"'),
        ('"The fine" [../b.txt]', "There is no source"),
        ('"The fine" [b.txt] was "a shilling"', "Write each quotation"),
        ('"The fine" [b.txt] was «a shilling»', "Write each quotation"),
        ('"The fine" [b.txt] was a shilling [b.txt]', "Write each quotation"),
        ("The fine was a penny.", "quotes no source"),
    ],
)
def test_what_the_sources_do_not_bear_out_is_a_fault(brief, fault):
    (found,) = faults(brief, SOURCES)

    assert fault in found
