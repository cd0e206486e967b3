"""What goes, what stays, and what an erasure must not undo."""

from contextlib import closing

import pytest

import pinfold
from pinfold.model.content import Content
from pinfold.model.erasure import Erased, ErasureOrder
from pinfold.model.runs import InputRequest
from pinfold.model.steps import Entry
from pinfold.model.tags import Attestation
from pinfold.store import chunks, erasable, erasure, tables
from pinfold.swarm import orders
from pinfold.swarm.journal import Journal
from tests.erasure.support import files_with, tables_with
from tests.gate.rig import PER_END_USER, PERMIT, POLICY, forbid, on_sqlite, reason, together
from tests.labels.support import govern, may_pay

ASK_FIRST = '@approval("approver")\n' + forbid("ask", "context.args.amount > 50", '== Yutha::Action::"tool:pay"')


def start(rig, user, agent="alice", **origin):
    origin = {"workflow_id": f"workflow-{len(rig.swarm.runs())}", **origin}
    return rig.start(agent, on_behalf_of=user, **origin).or_raise().id


def visit(rig, user, words, **origin):
    """A finished run that calls a tool, sends, and is refused in words that quote it."""
    run = start(rig, user, **origin)
    rig.report(rig.claim("look", {"word": words}, run=run), words, run=run)
    rig.send(payload=words, run=run).or_raise()
    assert words in rig.claim("pay", words, run=run, malformed=True).verdict.denial.message
    rig.finish(run)
    return run


def test_an_end_users_words_and_id_go_and_nothing_of_another(rig):
    visit(rig, "ann-id", "ann-words", session="ann-chat")
    visit(rig, "ben-id", "ben-words", session="ben-chat")
    receipts, bens = rig.receipts(), tables_with(rig.core, "ben-")
    assert tables_with(rig.core, "ann-") == bens == {"contents", "runs", "answers", "events"}

    report = rig.swarm.erase(on_behalf_of="ann-id", vacuum=True)

    assert (report.runs, report.left, report.workflows, report.sessions) == (1, (), ("workflow-0",), ("ann-chat",))
    assert (tables_with(rig.core, "ann-"), files_with(rig.core, "ann-")) == (set(), [])
    assert (tables_with(rig.core, "ben-"), rig.mail()) == (bens, ["ben-words"])
    *earlier, order = rig.receipts()
    assert earlier == receipts
    assert (order.id, order.kind, order.request["signer"]) == (report.id, "content.erase", "operator")
    assert order.end_user == order.request["end_user"] == rig.core.end_user("ann-id")
    assert [run.on_behalf_of for run in rig.swarm.runs()].count(None) == 1


@on_sqlite
def test_no_piece_of_a_deleted_row_stays_in_the_unused_part_of_a_page(rig):
    visit(rig, "ann", "words")
    with closing(rig.core.database.engine.raw_connection()) as pooled:
        connection = pooled.driver_connection
        pooled.detach()
        # SQLite leaves such pieces now and then, when it moves rows. This leaves one for certain.
        connection.execute("PRAGMA secure_delete=OFF")
        connection.execute("INSERT INTO session_names VALUES ('key', ?)", ["a stale piece" * 20])
        connection.execute("DELETE FROM session_names WHERE key = 'key'")

    rig.swarm.erase(on_behalf_of="ann")

    assert files_with(rig.core, "a stale piece") == []


@on_sqlite
def test_a_dry_run_changes_nothing_and_says_the_same(rig):
    visit(rig, "ann", "words")
    start(rig, "ann")
    before = rig.everything()
    dry = rig.swarm.erase(on_behalf_of="ann", dry_run=True)
    assert all(rig.everything()[name] == before[name] for name in ("receipts", "contents", "runs", "events", "answers"))
    assert (dry.runs, len(dry.left)) == (1, 1)
    assert rig.swarm.erase(on_behalf_of="ann").model_copy(update={"id": None}) == dry


def test_any_receipt_of_a_send_or_call_stands_for_all_of_it_and_no_more(rig):
    rig.send(payload="kept")
    kept = rig.read(tables.contents.all)
    for index in range(3):
        rig.swarm.erase(receipt=rig.send(payload="gone").receipts[index].id[:12].upper())
    for index in range(2):
        claim = rig.claim("look", {"word": "gone"})
        rig.swarm.erase(receipt=[claim.verdict, rig.report(claim, "gone")][index].receipts[-1].id)
    assert rig.read(tables.contents.all) == kept
    assert rig.mail() == ["kept"]


@on_sqlite
def test_a_receipt_takes_its_run_and_the_runs_that_its_envelopes_started(rig):
    other, run = visit(rig, "ann", "kept"), start(rig, "ann")
    sent = rig.send(to="carol", payload="gone", run=run)
    rig.finish(run)
    erase = lambda: rig.swarm.erase(receipt=sent.receipts[0].id)  # noqa: E731
    assert [each.why for each in erase().left] == ["its envelope waits to start a run of carol"]
    reader = start(rig, None, "carol", envelope=sent.id)
    assert {each.id for each in erase().left} == {run, reader}
    rig.report(rig.claim("look", {"word": "gone"}, run=reader, agent="carol"), run=reader, agent="carol")
    rig.finish(reader, "carol")

    assert erase().runs == 2
    assert tables_with(rig.core, "gone") == set()
    assert [each.id for each in rig.swarm.runs() if each.on_behalf_of] == [other]


def test_by_age_in_batches_and_again_after_being_cut_short(rig, monkeypatch):
    monkeypatch.setattr(erasable, "PAGE", 2)
    for user in ("ann", "ben", "cy"):
        visit(rig, user, "old-words")
        rig.send(payload="old-words")
    rig.wait("2d")
    visit(rig, "ann", "new-words")
    rig.send(payload="new-words")
    whole, turns = erasure.erase_run, iter([True, False])

    def cut_short(tx, run_id):
        whole(tx, run_id)
        if not next(turns):
            raise pinfold.Unavailable("the store has gone")

    with monkeypatch.context() as broken:
        broken.setattr(erasure, "erase_run", cut_short)
        with pytest.raises(pinfold.Unavailable):
            rig.swarm.erase(older_than="1d")
    report = rig.swarm.erase(older_than="1d")

    assert (report.runs, report.receipts) == (2, 6)
    assert (tables_with(rig.core, "old-words"), rig.mail()) == (set(), ["new-words"] * 2)
    assert rig.swarm.erase(older_than="1d").receipts == 0


def test_decisions_go_on_beside_two_erasures(rig):
    for _ in range(3):
        visit(rig, "ann", "gone")
    erase = lambda: rig.swarm.erase(on_behalf_of="ann")  # noqa: E731
    together(erase, erase, lambda: [rig.send(*pair).or_raise() for pair in [("alice", "bob"), ("bob", "alice")] * 4])
    assert (tables_with(rig.core, "gone"), rig.mail()) == (set(), ["hello"] * 4)


@on_sqlite
def test_what_is_in_use_is_left_whole_and_named(rig):
    done, going = visit(rig, "ann", "words", session="chat"), start(rig, "ann", session="chat")
    cut_off = start(rig, "ann")
    call = rig.claim(run=cut_off).verdict.id
    rig.finish(cut_off)
    before = rig.read(tables.contents.all)

    assert {each.id: each.why for each in rig.swarm.erase(on_behalf_of="ann").left} == {
        done: "another turn of its session is under way",
        going: "it is under way",
        cut_off: f"the call {call[:12]} waits for `pinfold resolve`",
    }
    assert rig.read(tables.contents.all) == before
    rig.finish(going)
    rig.swarm.resolve(call, happened=True)
    assert rig.swarm.erase(on_behalf_of="ann").runs == 3
    assert rig.read(tables.contents.all) == []


@on_sqlite
def test_no_budget_is_reset_and_no_label_laundered(rig):
    engine = (
        "labels: {untrusted: {tools: [look]}}\nbudgets: {looks: {count: calls, tools: [look], per: end_user, limit: 1}}"
    )
    tainted = forbid("no-paying", 'context.labels.contains("untrusted")', '== Yutha::Action::"tool:pay"')
    govern(rig, tainted + PERMIT, engine)
    erased = visit(rig, "ann", "words", session="chat")
    assert rig.swarm.erase(on_behalf_of="ann").runs == 1

    again = start(rig, "ann", session="chat")
    assert not may_pay(rig, again)
    assert reason(rig.claim("look", run=again).verdict) == "budget_exceeded"
    with pytest.raises(Erased):
        rig.claim("pay", run=erased)


@on_sqlite
def test_a_quarantine_stays_and_a_refused_start_is_erased_too(rig):
    rig.govern(POLICY, PER_END_USER)
    rig.quarantine(run=(run := start(rig, "ann-id")))
    rig.finish(run)
    assert reason(rig.start(on_behalf_of="ann-id", workflow_id="refused")) == "subject_quarantined"
    chunks.keep(rig.core.database, b"a long input by ann-id", "refused")

    assert rig.swarm.erase(on_behalf_of="ann-id").workflows == ("refused", "workflow-0")
    assert tables_with(rig.core, "ann-id") == set()
    assert reason(rig.start(on_behalf_of="ann-id")) == "subject_quarantined"
    assert [(case.standing, case.on_behalf_of) for case in rig.swarm.cases("alice")] == [("quarantined", None)]


@on_sqlite
async def test_nothing_acts_twice(rig):
    rig.send(step="send")
    rig.report(rig.claim(step="call"))
    journal = Journal(rig.core, run := start(rig, "ann"))
    await journal.keep("step", Entry(value="done"))
    question = Content.of("Sure?", "the question")
    rig.core.actor("alice").submit(InputRequest, None, question, run=run, payload_digest=question.digest).or_raise()
    rig.finish(run)
    rig.wait("1s")
    rig.swarm.erase(older_than="0s")

    assert [rig.everything()[name] for name in ("contents", "steps", "prompts", "events")] == [[]] * 4
    for repeat in (lambda: rig.send(step="send"), lambda: rig.claim(step="call")):
        with pytest.raises(Erased, match="Do not repeat it"):
            repeat()
    for again in (journal.find("step"), journal.keep("step", Entry(value="done"))):
        with pytest.raises(Erased):
            await again


@on_sqlite
def test_an_open_approval_is_left_and_a_rejection_outlasts_its_words(rig):
    rig.govern(ASK_FIRST + PERMIT)
    rig.swarm.add_person("finance-lead", ["approver"])
    ask = lambda: rig.claim("pay", {"amount": 99, "memo": "gone"}, step="pay").verdict  # noqa: E731
    asked = ask()
    assert "is open" in rig.swarm.erase(receipt=asked.receipts[0].id).left[0].why
    rig.swarm.person("finance-lead").reject(asked.id, reason="gone")

    assert rig.swarm.erase(receipt=asked.receipts[0].id).left == ()
    assert (tables_with(rig.core, "gone"), rig.everything()["approvals"]) == (set(), [])
    with pytest.raises(Erased):
        ask()


@on_sqlite
def test_old_advice_and_attestations_go(rig):
    coaching = "{cooldown: 0s, guidance_template: Stop.}"
    detect = "{trigger: {receipt_kind: constitution.evaluate.deny}, count_threshold: 1, time_window: 1h}"
    rules = f"enforcement_rules: [{{name: leaks, detect: {detect}, coach: {coaching}}}]"
    govern(rig, POLICY, "tags: {reviewed: {attested_by: staff}}\n" + rules)
    content = Content.of("draft", "the content")
    rig.core.actor("bob").submit(Attestation, None, content, tag="reviewed", payload_digest=content.digest).or_raise()
    rig.gate.advance(rig.offend())
    assert (rig.mail("alice"), len(rig.everything()["attestations"])) == (["Stop."], 1)
    rig.wait("1s")
    rig.swarm.erase(older_than="0s")
    assert (rig.mail("alice"), rig.everything()["attestations"]) == ([], [])


@on_sqlite
def test_a_wrong_order_writes_nothing(rig):
    wrong = [{}, {"receipt": "abcdef"}, {"receipt": ""}, {"on_behalf_of": ""}, {"older_than": "soon"}]
    for terms in [*wrong, {"older_than": "-1d"}, {"on_behalf_of": "ann", "older_than": "1d"}]:
        with pytest.raises(pinfold.Invalid):
            rig.swarm.erase(**terms)
    with pytest.raises(pinfold.Invalid, match="must be a pseudonym"):
        orders.order(rig.core, ErasureOrder, end_user="ann")
    with pytest.raises(pinfold.Invalid, match="cannot be signed by agent:alice"):
        rig.core.actor("alice").submit(ErasureOrder, None, before=rig.now)
    assert rig.receipts("content.erase") == []
