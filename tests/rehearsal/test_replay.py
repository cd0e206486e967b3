import asyncio
import json

import pytest

import pinfold
from pinfold.swarm.rehearsal import rejudging
from tests.cli.harness import PERMIT_ALL, write
from tests.gate.rig import PERMIT, POLICY, QUARANTINE_AT_ONCE, SENDING, forbid, on_sqlite, rule
from tests.rehearsal.support import PAY, ask, govern, groups, pay, replay

NO_BOB = forbid("no-bob", 'resource == Yutha::Agent::"bob"')
CASH = "budgets: {{cash: {{sum: amount, tools: pay, per: agent, limit: {}}}}}".format


def enforcing(*rules):
    return "enforcement_rules:\n" + "".join(rules)


def test_it_reports_changes_by_rule_in_pages_and_writes_nothing(rig, monkeypatch):
    monkeypatch.setattr(rejudging, "_PAGE", 2)
    govern(rig, POLICY)
    to_bob = [rig.send().receipts[-2].id for _ in range(4)]
    rig.send(to="carol")
    rig.send(to="carol", tags=["leak"])
    rig.send(to="nobody")
    before, steps = rig.everything(), []

    found = replay(rig, NO_BOB + PERMIT, progress=lambda *step: steps.append(step))

    assert (found.newly_denied, found.newly_allowed, found.unchanged) == (4, 1, 2)
    assert groups(found) == {("newly_denied", "no-bob"): 4, ("newly_allowed", "no-leaks"): 1}
    assert found.groups[0].examples == tuple(to_bob[:3])
    assert steps[0][0] < steps[-1][0] == steps[-1][1]
    assert rig.everything() == before


@on_sqlite
def test_since_leaves_out_older_requests_but_not_what_they_spent(rig):
    govern(rig, engine=CASH(200))
    pay(rig, 90)
    rig.wait("8d")
    pay(rig, 20)

    assert groups(replay(rig, engine=CASH(100), since="7d")) == {("newly_denied", "budget cash"): 1}
    assert replay(rig, since="7d").unchanged == 1
    assert replay(rig, since="9d").unchanged == 2


@on_sqlite
def test_what_people_answered_stands_and_a_request_that_would_not_wait_counts_once(rig):
    dear = ask("dear", "context.args.amount > 40") + PERMIT
    govern(rig, dear, CASH(100))
    rig.swarm.add_person("pat", ["clerk"])
    for step, answer in (("one", "approve"), ("two", "reject")):
        getattr(rig.swarm.person("pat"), answer)(pay(rig, 50, step=step).id)
        pay(rig, 50, step=step)
    pay(rig, 30, step="three")

    assert (replay(rig, dear, CASH(100)).unchanged, replay(rig, dear, CASH(100)).groups) == (4, ())
    assert groups(replay(rig, PERMIT, CASH(100))) == {("newly_allowed", "dear"): 2, ("newly_denied", "budget cash"): 1}
    assert groups(replay(rig, ask("any", "true", "boss") + PERMIT)) == {("newly_waiting", "any"): 2}
    assert groups(replay(rig, dear, "approvals: {clerk: {quorum: 2}}")) == {("newly_waiting", "dear"): 1}


@on_sqlite
def test_a_false_tag_hides_no_other_reason_to_refuse(rig):
    govern(rig, engine="tags: {checked: {attested_by: staff}}")
    nobody = rig.send(to="nobody", tags=["checked"]).receipts[-1].id
    rig.issue()
    without_capability = rig.send(tags=["checked"]).receipts[-1].id

    found = replay(rig)

    assert (found.newly_allowed, found.unchanged) == (0, 1)
    assert groups(found) == {("not_judged", "it was refused before the constitution (capability_required)"): 1}
    assert "tag_not_attested" in rig.swarm.why(nobody).checks[-1].words
    assert [check.outcome for check in rig.swarm.why(without_capability).checks[2:]] == ["refused", "refused"]


@on_sqlite
def test_what_is_newly_allowed_counts_for_enforcement(rig):
    for _ in range(2):
        rig.send(tags=["leak"])
    chatty = rule("chatty", "", 2, kind="envelope.send", quarantine="escalate_after: 0s")

    assert [each.rule for each in replay(rig, PERMIT, enforcing(chatty)).stopped] == ["chatty"]


@on_sqlite
def test_it_says_who_would_have_been_stopped_and_when(rig):
    govern(rig, POLICY, enforcing(QUARANTINE_AT_ONCE))
    for _ in range(2):
        rig.send()
    start = rig.now
    rig.wait("30s")
    rig.send(to="carol")
    rig.wait("1h")
    rig.send(to="carol")
    rig.quarantine("carol")
    twice = rule("to_bob", "forbid_rule_id: no-bob", 2, quarantine="escalate_after: 10s, expires_after: 5m")

    alice, carol = replay(rig, NO_BOB + POLICY, enforcing(twice, QUARANTINE_AT_ONCE)).stopped

    assert (alice.agent, alice.rule, (alice.quarantined_at - start).seconds) == ("alice", "to_bob", 10)
    assert (alice.requests_stopped, alice.was_stopped, carol.agent, carol.was_stopped) == (1, False, "carol", True)
    assert replay(rig).stopped == ()


@on_sqlite
def test_what_the_record_cannot_say_is_not_guessed(rig):
    def is_vip(amount: int) -> bool:
        return True

    app = rig.app()
    app.fact(is_vip)
    rig.swarm.apply(app)
    erased = rig.send().receipts[0].id
    rig.swarm.erase(receipt=erased)
    rig.send()
    pay(rig, 5)
    rig.quarantine("carol")
    rig.send("carol")
    policy = (
        forbid("vips", "!context.facts.is_vip", PAY) + forbid("tainted", 'context.labels.contains("read")') + POLICY
    )

    found = replay(rig, policy, "labels: {read: {tools: [look]}}")

    assert (found.not_judged, found.newly_denied, found.unchanged) == (5, 0, 0)
    assert {group.ground: group.count for group in found.groups} == {
        "its content has been erased": 1,
        "a rule reads labels, and others were declared then": 2,
        "a rule needs the fact is_vip, which was not looked up then": 1,
        "it was refused before the constitution (subject_quarantined)": 1,
    }


@on_sqlite
def test_attestations_count_as_they_did(rig):
    checked = "tags: {{checked: {{attested_by: staff, quorum: {}}}}}".format
    govern(rig, engine=checked(1))
    asyncio.run(rig.swarm.agent("bob").attest("true", "checked"))
    rig.send(payload="true", tags=["checked"]).or_raise()
    rig.send(payload="false", tags=["checked"])

    assert replay(rig, engine=checked(1)).unchanged == 2
    assert groups(replay(rig)) == {("newly_allowed", "tag_not_attested"): 1}
    assert groups(replay(rig, engine=checked(2))) == {
        ("not_judged", "the attestations of checked were counted under other terms"): 1
    }


@on_sqlite
def test_a_new_derived_tag_can_undo_a_capability(rig):
    rig.issue(scope=SENDING, never_if_tagged=["secret"])
    rig.send(payload="the password", automatic=True).or_raise()

    assert groups(replay(rig, engine="tags: {secret: {matches: password}}")) == {("newly_denied", "caveat_unmet"): 1}


@on_sqlite
def test_files_that_activation_would_refuse_are_refused(rig):
    with pytest.raises(pinfold.Invalid, match=r"tried\.cedar:1"):
        replay(rig, "permit (principal, action, resource) when { context.tagz };")


def test_the_command_gives_three_counts_and_lists_each_change(cli, team, project):
    cli("send", "hello", "--from", "alice", "--to", "bob")
    cli("send", "hello", "--from", "alice", "--to", "carol")
    cli("send", "psst", "--from", "alice", "--to", "carol", "--tag", "secret", code=3)
    strict = write("strict.cedar", NO_BOB + PERMIT_ALL)

    found = cli("constitution", "replay", strict, "--since", "7d", "--list", "each.jsonl", "--json").json

    assert [found[count] for count in ("newly_denied", "newly_allowed", "unchanged")] == [1, 1, 1]
    listed = [json.loads(line) for line in (project / "each.jsonl").read_text().splitlines()]
    assert [(each["change"], each["grounds"]) for each in listed] == [
        ("newly_denied", ["no-bob"]),
        ("newly_allowed", ["no-secrets"]),
    ]
    assert cli("constitution", "replay", strict).out.startswith("1 newly denied, 1 newly allowed, 1 unchanged.\n")
    assert "exists" in cli("constitution", "replay", strict, "--list", strict, code=1).err
    cli("constitution", "replay", write("broken.cedar", "permit"), "--list", "none.jsonl", code=1)
    assert not (project / "none.jsonl").exists()
