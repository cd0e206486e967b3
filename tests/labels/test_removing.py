"""Only a declared tool removes a label, and only for what had been read when it was proposed."""

from functools import partial
from itertools import product

import pytest

from pinfold.model.calls import ONLY_ASKED
from tests.gate.rig import forbid, kinds, on_postgresql, on_sqlite, together
from tests.labels.support import ENGINE, POLICY, carried, evidence, govern, may_pay, read, started


def reviewing(rig, run, **fields):
    return rig.claim("review", {"summary": ""}, run=run, **fields)


def test_a_label_goes_when_the_tool_has_returned_and_comes_back_with_the_next_read(rig):
    run, other = started(rig), started(rig)
    read(rig, run), read(rig, other)
    rig.send("alice", "bob", run=run, purpose="handoff")
    review = reviewing(rig, run)
    assert not may_pay(rig, run)

    verdict = rig.report(review, run=run)

    assert kinds(verdict) == ["tool.result", "label.remove"]
    assert evidence(verdict, "label.remove")["removed"] == ["untrusted"]
    assert rig.receipts("label.remove")[0].causes == (verdict.receipts[0].id,)
    assert (carried(rig, run), may_pay(rig, run), may_pay(rig, other)) == (["vendor:bob"], True, False)
    read(rig, run)
    assert not may_pay(rig, run)


@on_sqlite
@pytest.mark.parametrize("status", ["failed", "denied"])
def test_a_tool_that_does_not_return_removes_nothing(rig, status):
    read(rig, run := started(rig))
    rig.report(reviewing(rig, run), run=run, status=status)
    assert not may_pay(rig, run)


@on_sqlite
@pytest.mark.parametrize("reads_meanwhile", [False, True])
def test_a_tool_that_stopped_to_ask_removes_only_what_was_read_before_its_question(rig, reads_meanwhile):
    read(rig, run := started(rig))
    rig.report(reviewing(rig, run), {ONLY_ASKED: True}, run=run)
    if reads_meanwhile:
        read(rig, run)

    rig.report(reviewing(rig, run), run=run)
    assert may_pay(rig, run) is not reads_meanwhile
    rig.report(reviewing(rig, run), run=run)
    assert may_pay(rig, run)


@on_sqlite
def test_a_late_outcome_removes_nothing(rig):
    read(rig, run := started(rig))
    review = reviewing(rig, run, step="once")
    assert reviewing(rig, run, step="once").verdict.denial.deny_reason == "outcome_unknown"
    rig.report(review, run=run)
    assert not may_pay(rig, run)


def test_a_read_that_overlaps_the_removal_keeps_the_label(rig):
    for order in product(["look review", "review look"], ["looked reviewed", "reviewed"]):
        read(rig, run := started(rig))
        claims = {}
        for step in " ".join(order).split():
            if step.endswith("ed"):
                verdict = rig.report(claims[step.removesuffix("ed")], run=run)
            else:
                claims[step] = reviewing(rig, run) if step == "review" else rig.claim("look", run=run)

        assert [evidence(verdict, "label.remove")[key] for key in ("removed", "kept")] == [[], ["untrusted"]], order
        assert not may_pay(rig, run), order


@on_postgresql
def test_a_read_by_another_agent_that_races_the_removal_keeps_the_label(rig):
    for _ in range(10):
        read(rig, run := started(rig))
        rig.send("alice", "bob", run=run, purpose="handoff").or_raise()

        together(partial(read, rig, run, "review"), partial(rig.claim, "look", run=run, agent="bob"))

        assert not may_pay(rig, run)


@on_sqlite
def test_a_repeat_hands_the_content_over_again_and_so_its_label_whatever_the_constitution_now_says(rig):
    read(rig, run := started(rig), step="once")
    read(rig, run, "review")
    govern(rig, engine=ENGINE.replace("tools: [look], ", ""))
    assert may_pay(rig, run)

    assert rig.claim("look", run=run, step="once").outcome.status == "returned"

    assert not may_pay(rig, run)


@on_sqlite
def test_a_removal_that_the_constitution_has_withdrawn_does_not_happen(rig):
    read(rig, run := started(rig))
    review = reviewing(rig, run)
    govern(rig, engine=ENGINE.replace(", removed_by: [review]", ""))
    rig.report(review, run=run)
    assert not may_pay(rig, run)


@on_sqlite
def test_a_family_is_removed_whole_but_never_an_agents_own_label(rig):
    govern(rig, engine=ENGINE.replace("[staff]", "[staff], removed_by: [review]"))
    rig.send("alice", "bob", run=(run := started(rig)), purpose="handoff")
    read(rig, run, "review")
    assert (carried(rig, run), carried(rig, run, "bob")) == ([], ["vendor:bob"])


@on_sqlite
def test_a_run_that_is_cleared_answers_without_the_questions_label(rig):
    read(rig, asking := started(rig))
    question = rig.send("alice", "carol", run=asking, purpose="question").id
    read(rig, run := started(rig, "carol", envelope=question), "review", "carol")

    rig.send("carol", "alice", run=run, in_reply_to=question).or_raise()

    assert [message.labels for message in rig.swarm.inbox("alice")] == [("vendor:carol",)]


@pytest.mark.parametrize("reads_meanwhile", [False, True])
def test_a_person_vouches_only_for_what_had_been_read_when_they_were_asked(rig, reads_meanwhile):
    asking = '@approval("reviewer") ' + forbid("ask-first", "true", '== Yutha::Action::"tool:review"')
    govern(rig, asking + POLICY)
    rig.swarm.add_person("reviewer-1", ["reviewer"])
    read(rig, run := started(rig))
    waiting = reviewing(rig, run, step="once").verdict
    assert (waiting.outcome, may_pay(rig, run)) == ("pending", False)
    if reads_meanwhile:
        read(rig, run)

    rig.swarm.person("reviewer-1").approve(waiting.id)
    read(rig, run, "review", step="once")

    assert may_pay(rig, run) != reads_meanwhile
