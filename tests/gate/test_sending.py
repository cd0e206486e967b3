"""Inboxes, replies, handoffs and runs, and what the constitution is told about them."""

import pytest

from pinfold import ConstitutionDenied, Envelope, Invalid, Recipient
from pinfold.model.content import Content
from pinfold.model.runs import RunStart, RunStatus, run_id
from tests.gate.rig import ERRING, PERMIT, forbid, reason, rule


def test_a_role_and_the_swarm_reach_everyone_in_them_but_the_sender(rig):
    rig.send("alice", Recipient.for_role("staff"), "to staff")
    rig.send("bob", Recipient.for_role("staff"), "to colleagues")
    rig.send("carol", Recipient.for_swarm(), "to all")
    rig.swarm.add_agent("dave", roles=["staff"])
    assert {name: rig.mail(name) for name in ("alice", "bob", "carol", "dave")} == {
        "alice": ["to all"],
        "bob": ["to staff", "to all"],
        "carol": ["to staff", "to colleagues"],
        "dave": [],
    }


def test_a_message_arrives_as_it_was_sent(rig):
    payload = {"text": "nul \0, ünï 😀", "big": 2**70, "price": 0.1, "nothing": None}
    sent = rig.send(payload=payload, tags=["b", "a"], performative="propose", payload_schema_id="bid/v1")
    (message,) = rig.swarm.inbox("bob")
    assert (message.id, message.sender, message.time, message.payload) == (sent.id, "alice", rig.now, payload)
    assert (message.tags, message.performative, message.payload_schema_id) == (("a", "b"), "propose", "bid/v1")


def test_a_payload_that_is_not_json_is_refused(rig):
    for body in (b"{", b"NaN", b"[1e999]", b'"\\ud800"', b'"\xff"'):
        content = Content("json", body)
        fields = {"recipient": Recipient.for_agent("bob"), "payload_digest": content.digest}
        with pytest.raises(Invalid, match="the payload is not json"):
            rig.core.actor("alice").submit(Envelope, None, content, **fields)
    rig.assert_nothing_happened()


def test_the_quarantined_receive_mail_and_the_evicted_do_not(rig):
    rig.quarantine("bob")
    rig.evict("carol")
    assert reason(rig.send(to=Recipient.for_swarm())) == "allow"
    assert (rig.mail("bob"), rig.mail("carol")) == (["hello"], [])
    assert {reason(rig.send(to=to)) for to in ("carol", "nobody", Recipient.for_role("x"))} == {"no_recipient"}


def test_expired_mail_is_not_sent_read_or_acted_on(rig):
    assert reason(rig.send(lifetime="0s")) == "envelope_expired"
    sent = rig.send(to="carol", lifetime="1m")
    assert rig.mail("carol") == ["hello"]
    rig.wait("1m")
    assert rig.mail("carol") == []
    with pytest.raises(Invalid, match="expired before a run"):
        rig.start("carol", sent.id)
    assert rig.swarm.runs() == []


async def test_nothing_is_allowed_without_a_constitution_or_a_permit(bare):
    alice = bare.swarm.add_agent("alice")
    assert reason(bare.send(to="alice")) == "no_constitution"
    bare.govern("")
    with pytest.raises(ConstitutionDenied) as refusal:
        await alice.send("alice", "hello")
    assert refusal.value.deny_reason == "no_permit"
    bare.assert_nothing_happened()


def test_the_constitution_is_told_who_sends_what_to_whom(rig):
    rig.swarm.add_agent("dave", framework="crew", tier="verifiable", roles=["buyer"])
    capability = rig.issue("dave")
    rig.govern(f"""permit (principal == Yutha::Agent::"dave", action == Yutha::Action::"SendEnvelope", resource) when {{
        principal.framework == "crew" && principal.passport_tier == "verifiable" && principal.roles == ["buyer"] &&
        principal.reputation == decimal("1.0") && resource == Yutha::Agent::"bob" && resource.roles == ["staff"] &&
        context.tags == ["a"] && context.performative == "query" && context.payload_schema_id == "bid/v1" &&
        context.capability_id == "{capability}" && context.on_behalf_of == "" &&
        context.current_wall_clock == "2030-01-07T12:00:00.000000Z" &&
        context.current_time_unix_ns == 1894017600000000000 }};""")
    fields = {"capability": capability, "tags": ["a"], "performative": "query", "payload_schema_id": "bid/v1"}
    assert reason(rig.send("dave", **fields)) == "allow"
    assert reason(rig.send("dave", "carol", **fields)) == "no_permit"


def test_another_process_obeys_a_new_constitution_at_once(rig):
    assert rig.send().allowed
    worker = rig.core
    rig.reopen()
    rig.govern("")
    rig.swarm.close()
    rig.core = worker
    assert reason(rig.send()) == "no_permit"
    worker.database.close()


def test_a_broadcast_does_not_hide_one_offence_behind_another_refusal(rig):
    to_carol = forbid("not-carol", 'resource == Yutha::Agent::"carol"')
    for_bob = {
        'permit (principal, action, resource == Yutha::Agent::"carol");': ("not-carol",),
        forbid("broken", f'resource == Yutha::Agent::"bob" && {ERRING}') + PERMIT: ("not-carol",),
        forbid("not-bob", 'resource == Yutha::Agent::"bob"') + PERMIT: ("not-bob", "not-carol"),
    }
    for policy, named in for_bob.items():
        rig.govern(to_carol + policy, rule(trigger="forbid_rule_id: not-carol"))
        verdict = rig.send(to=Recipient.for_swarm())
        assert (reason(verdict), verdict.denial.rule_ids) == ("forbid_rule_matched", named)
        assert verdict.receipts[-1].kind == "enforcement.detect"
        rig.swarm.release("alice")


def test_an_agent_joins_a_run_only_by_an_allowed_handoff(rig):
    run = rig.start().id
    assert reason(rig.send(to="carol", run=run, purpose="handoff", tags=["leak"])) == "forbid_rule_matched"
    with pytest.raises(Invalid, match="carol takes no part"):
        rig.send("carol", run=run)
    assert rig.send(to="carol", run=run, purpose="handoff").allowed
    assert rig.send("carol", run=run).allowed
    assert rig.wakeups("delivery") == []
    rig.quarantine("bob")
    assert reason(rig.send(run=run, purpose="handoff")) == "no_recipient"
    for fields in ({}, {"run": run, "to": Recipient.for_swarm()}):
        with pytest.raises(Invalid, match="a handoff goes to one agent"):
            rig.send(purpose="handoff", **fields)


def test_an_envelope_starts_one_run_and_only_for_a_listener(rig):
    sent = rig.send(to=Recipient.for_swarm())
    assert rig.wakeups("delivery") == [sent.id]
    assert rig.start("carol", sent.id).allowed
    for agent in ("carol", "bob"):
        with pytest.raises(Invalid, match="is not waiting for a run"):
            rig.start(agent, sent.id)
    assert len(rig.swarm.runs()) == 1


def test_a_run_starts_once_and_from_a_proper_origin(rig):
    def start(origin):
        content = Content.of(origin, "the origin")
        fields = {"run": run_id("first"), "app": "shop", "origin_digest": content.digest}
        return rig.core.actor("alice").submit(RunStart, None, content, **fields)

    assert start({"workflow_id": "w", "execution": "first"}).allowed
    for origin, fault in [
        ({"workflow_id": "w", "execution": "first"}, "already started"),
        ({"workflow_id": "w", "execution": "second"}, "does not derive"),
        ("first", "not a JSON object"),
    ]:
        with pytest.raises(Invalid, match=fault):
            start(origin)


def test_mail_for_the_quarantined_waits_for_their_release(rig):
    rig.quarantine("carol")
    sent = rig.send(to="carol")
    assert reason(rig.start("carol", sent.id)) == "subject_quarantined"
    rig.swarm.release("carol")
    assert rig.wakeups("delivery") == [sent.id, sent.id]
    assert rig.start("carol", sent.id).allowed


def test_passing_work_on_keeps_the_end_user(rig):
    rig.govern(
        forbid("not-for-guests", 'principal == Yutha::Agent::"carol" && context.on_behalf_of == "guest"') + PERMIT
    )
    sent = rig.send(to="carol", run=rig.start(on_behalf_of="guest").id)
    run = rig.start("carol", sent.id, on_behalf_of="admin").id
    assert reason(rig.send("carol", run=run)) == "forbid_rule_matched"


def test_an_awaited_reply_wakes_the_asking_run_and_starts_none(rig):
    run = rig.start("carol").id
    asked = rig.send("carol", "bob", run=run, purpose="question")
    with pytest.raises(Invalid, match="received no envelope"):
        rig.send("alice", "carol", in_reply_to=asked.id)
    assert rig.send("bob", "carol", in_reply_to=asked.id).allowed
    assert (rig.wakeups("reply"), rig.wakeups("delivery")) == ([run], [])


def test_a_refused_answer_is_no_offence_and_nothing_else_passes_for_one(rig):
    asked, told = rig.send(to="carol", purpose="question").id, rig.send(to="carol").id
    answering, listening = rig.start("carol", asked).id, rig.start("carol", told).id
    answer = {"purpose": "answer", "tags": ["leak"]}
    assert reason(rig.send("carol", "alice", run=answering, in_reply_to=asked, **answer)) == "forbid_rule_matched"
    for to, run, parent in [("bob", answering, asked), ("alice", listening, told), ("alice", listening, asked)]:
        with pytest.raises(Invalid, match="only the run that a question started"):
            rig.send("carol", to, run=run, in_reply_to=parent, **answer)
    assert rig.receipts("enforcement.detect") == []


def test_an_orphaned_run_is_closed_once_and_a_finished_one_left_alone(rig):
    orphan, finished = rig.start().id, rig.start().id
    rig.finish(finished)
    for run in (orphan, orphan, finished):
        rig.gate.close_orphan(run, RunStatus.LOST, "terminated")
    runs = {run.id: (run.status, run.error) for run in rig.swarm.runs()}
    assert runs == {orphan: ("lost", "terminated"), finished: ("completed", None)}
    assert len(rig.receipts("run.finish")) == 2
