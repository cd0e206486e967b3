"""A run collects the labels of what it reads, and they go wherever its content can."""

import pytest

import pinfold
from pinfold import Recipient
from pinfold.model.content import Content
from pinfold.model.envelope import Draft
from pinfold.model.errors import LimitExceeded
from pinfold.model.guests import guest_execution
from pinfold.model.runs import RunFinish, RunStart, run_id
from pinfold.store.transaction import Transaction
from tests.gate.rig import PERMIT, forbid, on_sqlite, reason
from tests.labels.support import ENGINE, carried, evidence, govern, may_pay, read, started


def test_a_call_labels_its_own_run_before_the_tool_starts(rig):
    run, other = started(rig), started(rig)
    assert may_pay(rig, run)

    claim = rig.claim("look", run=run)

    assert evidence(claim.verdict, "tool.call")["adds_labels"] == ["untrusted"]
    assert (may_pay(rig, run), may_pay(rig, other), may_pay(rig, None)) == (False, True, True)
    assert [each.evidence["labels"] for each in rig.receipts("constitution.evaluate.deny")] == [["untrusted"]]


@on_sqlite
def test_a_denied_call_gives_no_label(rig):
    run = started(rig)
    assert reason(rig.claim("look", "no word", run=run, malformed=True).verdict) == "invalid_arguments"
    assert carried(rig, run) == []


def test_an_envelope_carries_the_runs_labels_and_its_senders_to_the_run_that_it_starts(rig):
    read(rig, run := started(rig))
    envelope = rig.send("alice", "carol", run=run).id

    start = rig.start("carol", envelope)

    assert evidence(start, "run.start")["adds_labels"] == ["untrusted"]
    assert not may_pay(rig, start.id, "carol")
    assert carried(rig, start.id, "carol") == ["untrusted", "vendor:carol"]


def test_a_reply_labels_the_run_that_asked_and_no_other(rig):
    run, other = started(rig), started(rig)
    question = rig.send("alice", "carol", run=run, purpose="question").id
    read(rig, answering := started(rig, "carol", envelope=question), agent="carol")
    assert carried(rig, run) == []

    rig.send("carol", "alice", run=answering, in_reply_to=question, purpose="answer").or_raise()

    assert (carried(rig, run), carried(rig, other)) == (["untrusted", "vendor:carol"], [])


@on_sqlite
@pytest.mark.parametrize("in_a_run", [False, True])
def test_a_reply_to_mail_from_the_inbox_carries_that_mails_labels(rig, in_a_run):
    mail = rig.send("bob", "alice").id
    run = started(rig) if in_a_run else None
    assert reason(rig.send("alice", "carol", run=run, in_reply_to=mail)) == "forbid_rule_matched"
    assert rig.send("alice", "bob", run=run, in_reply_to=mail).allowed


@on_sqlite
def test_one_rule_keeps_any_number_of_vendors_apart(rig):
    vendors = ["bob", "carol", "dave", "erin"]
    rig.swarm.apply(rig.app(agents=["alice", *vendors]))
    for heard in vendors:
        read(rig, run := started(rig))
        question = rig.send("alice", Recipient.for_role("staff"), run=run, purpose="question").or_raise().id
        rig.send(heard, "alice", in_reply_to=question).or_raise()

        assert [to for to in vendors if rig.send("alice", to, run=run).allowed] == [heard]
        assert [to for to in vendors if rig.send("alice", to, run=run, purpose="handoff").allowed] == [heard]
        assert [to for to in vendors if rig.send(heard, to).allowed] == [heard]
        assert not rig.send("alice", Recipient.for_swarm(), run=run).allowed


@on_sqlite
def test_a_tools_own_label_is_not_foreign_to_it(rig):
    nothing_else = forbid("nothing-else", "!context.foreign_labels.isEmpty()", 'in Yutha::Action::"CallTool"')
    govern(rig, nothing_else + PERMIT)
    read(rig, run := started(rig))
    assert [rig.claim(tool, run=run).verdict.allowed for tool in ("look", "pay")] == [True, False]


def test_a_handoff_shares_labels_both_ways(rig):
    read(rig, run := started(rig))
    rig.send("alice", "bob", run=run, purpose="handoff").or_raise()
    assert not may_pay(rig, run, "bob")
    assert carried(rig, run) == ["untrusted", "vendor:bob"]

    run = started(rig, "bob")
    rig.send("bob", "alice", run=run, purpose="handoff").or_raise()
    assert carried(rig, run) == ["vendor:bob"]


@on_sqlite
def test_a_handoff_cannot_pass_for_a_reply(rig):
    question = rig.send("alice", "carol", run=started(rig), purpose="question").id
    with pytest.raises(pinfold.Invalid, match="a handoff is no reply"):
        rig.send("carol", "alice", run=started(rig, "carol"), in_reply_to=question, purpose="handoff")


def test_a_session_passes_labels_to_a_turn_that_was_waiting_even_from_one_that_failed(rig):
    first, waiting = started(rig, "bob", session="chat"), started(rig, session="chat")
    rig.claim("look", run=first, agent="bob")
    error = Content.of("it broke", "the result")
    rig.core.actor("bob").submit(RunFinish, None, error, run=first, status="failed", result_digest=error.digest)

    assert carried(rig, waiting) == ["untrusted", "vendor:bob"]
    assert carried(rig, started(rig, session="another")) == []
    assert carried(rig, started(rig, session="chat", on_behalf_of="someone else")) == []


@on_sqlite
def test_the_runs_in_one_of_the_users_workflows_share_labels(rig):
    def guest(agent, workflow):
        execution = guest_execution(workflow, agent)
        origin = Content.of({"workflow_id": workflow, "execution": execution}, "the origin")
        fields = {"run": run_id(execution), "app": "shop", "origin_digest": origin.digest}
        return rig.core.actor(agent).submit(RunStart, None, origin, **fields).or_raise().id

    read(rig, guest("bob", "order-1"), agent="bob")

    assert carried(rig, guest("alice", "order-1")) == ["untrusted", "vendor:bob"]
    assert carried(rig, guest("alice", "order-2")) == []


@on_sqlite
def test_labels_outlast_a_restart_and_a_constitution_that_has_none(rig):
    read(rig, run := started(rig))
    govern(rig, PERMIT, "")
    rig.reopen()
    downstream = started(rig, "carol", envelope=rig.send("alice", "carol", run=run).id)

    govern(rig)

    assert (may_pay(rig, run), may_pay(rig, downstream, "carol")) == (False, False)


@on_sqlite
def test_a_tool_that_runs_again_gets_the_labels_of_the_constitution_of_that_time(rig):
    govern(rig, PERMIT, "")
    rig.claim("look", run=(run := started(rig)), step="once")
    govern(rig)
    assert may_pay(rig, run)

    assert rig.claim("look", run=run, step="once").verdict.allowed

    assert not may_pay(rig, run)


async def test_outside_a_run_a_call_holds_the_labels_for_all_that_its_tool_does(rig):
    async def relay(looking: bool) -> None:
        if looking:
            await pinfold.call(rig.tools["look"], word="fold")
        await pinfold.send("alice", "news")

    async def scrape() -> None:
        await pinfold.send("alice", "news")

    rig.swarm.apply(rig.app(tools=[*rig.tools.values(), relay, scrape]))
    govern(rig, engine=ENGINE.replace("[look]", "[look, scrape]"))
    alice = rig.swarm.agent("alice")

    await alice.call(relay, looking=True)
    await alice.call(relay, looking=False)
    await alice.call(scrape)

    assert [message.labels for message in rig.swarm.inbox("alice")] == [("untrusted",), (), ("untrusted",)]


@on_sqlite
def test_outside_a_run_a_reply_labels_the_call_that_asked(rig):
    call = rig.claim("pay").verdict.id
    draft = Draft(recipient=Recipient.for_agent("bob"), payload="?", purpose="question")
    question = rig.core.actor("alice").send(draft, None, None, within=call).id
    rig.send("bob", "alice", in_reply_to=question).or_raise()

    onward = draft.model_copy(update={"recipient": Recipient.for_agent("carol")})
    assert reason(rig.core.actor("alice").send(onward, None, None, within=call)) == "forbid_rule_matched"
    assert rig.core.actor("alice").send(onward, None, None).allowed


@on_sqlite
def test_content_whose_labels_would_pass_the_limit_is_not_handed_over(rig):
    rig.reopen(max_label_bytes=len('["vendor:bob"]'))
    rig.send("alice", "bob", run=(run := started(rig)), purpose="handoff").or_raise()

    with pytest.raises(LimitExceeded, match="PINFOLD_MAX_LABEL_BYTES"):
        rig.claim("look", run=run)

    assert rig.receipts("tool.call") == []
    assert carried(rig, run) == ["vendor:bob"]


@on_sqlite
def test_a_swarm_without_labels_never_looks_for_one(bare, monkeypatch):
    rig, statements = bare.populate(), []

    def spying(method):
        def spy(tx, statement, parameters):
            statements.append(statement.compiled(tx._dialect).sql if parameters else "")
            return method(tx, statement, parameters)

        return spy

    for name in ("rows", "execute", "execute_for_each"):
        monkeypatch.setattr(Transaction, name, spying(getattr(Transaction, name)))

    def touches_labels():
        statements.clear()
        read(rig, run := started(rig, session="chat"))
        rig.send(run=run, purpose="handoff").or_raise()
        rig.finish(run)
        return any("FROM label" in sql or "INTO label" in sql for sql in statements)

    assert not touches_labels()
    govern(rig, PERMIT, "labels: {untrusted: {tools: [look]}}")
    assert touches_labels()
