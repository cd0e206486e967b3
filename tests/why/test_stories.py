import asyncio
import shlex

import pytest

import pinfold
from pinfold import Recipient
from pinfold.model.receipt import ReceiptKind
from pinfold.model.summaries import REASONS, WORDS
from pinfold.model.verdict import DenyReason
from pinfold.swarm.inquiry import with_facts
from tests.cli.harness import FORBID_SECRETS, write
from tests.gate.rig import PER_END_USER, PERMIT, POLICY, forbid, on_sqlite, rule
from tests.rehearsal.support import PAY, ask, govern, pay


def last(verdict, kind=""):
    return [each for each in verdict.receipts if each.kind.endswith(kind)][-1].id


def checks(story):
    return [(check.name, check.outcome) for check in story.checks]


def facts(story):
    return {fact.name: (fact.value, fact.source) for fact in story.facts}


def commands(story):
    return [remedy.command for remedy in story.remedies]


def test_every_kind_of_receipt_and_reason_has_words():
    assert (set(WORDS), set(REASONS)) == (set(ReceiptKind), set(DenyReason))


def test_a_quarantine_leads_back_to_its_offences_and_on_to_the_release(rig):
    rig.govern(POLICY, rule(count=2, coach="cooldown: 0s, guidance_template: Stop.", quarantine="escalate_after: 0s"))
    first = last(rig.send(payload="one", tags=["leak"]), "deny")
    chain = rig.offend(payload="two")
    rig.gate.advance(chain)
    rig.gate.advance(chain)
    stopped = rig.swarm.why(last(rig.send()))

    story = rig.swarm.why("alice")

    assert story.headline == "alice was quarantined under leaks"
    assert [each.id for each in story.before] == [first]
    assert {each.name: each.value for each in story.request}["payload"] == '"two"'
    assert checks(story)[-1] == ("constitution", "refused")
    assert [(each.id, each.file, each.line) for each in story.rules] == [
        ("no-leaks", "constitution.cedar", 1),
        ("leaks", "engine.yaml", 2),
    ]
    assert facts(story) == {"context.tags": ('["leak"]', "leak claimed by alice")}
    assert [each.kind for each in story.after] == ["enforcement.detect", "enforcement.coach", "enforcement.quarantine"]
    assert commands(story)[0] == commands(stopped)[0] == "pinfold agent release alice --rule leaks"
    assert checks(stopped) == [("signature", "passed"), ("standing", "refused")]
    assert [each.kind for each in stopped.before][-1] == "enforcement.quarantine"

    rig.swarm.release("alice")
    later = rig.swarm.why(first)
    assert (later.after[-1].words, later.now) == (
        "alice was released from leaks, by the operator",
        ("alice is active.",),
    )


@on_sqlite
def test_each_value_that_a_rule_read_comes_with_its_source(rig):
    condition = 'context.labels.contains("read") && context.tags.contains("big") && resource.roles.contains("staff")'
    engine = "labels: {read: {tools: look}}\ntags:\n  big:\n    field: price\n    above: 5\n"
    engine += "budgets: {talk: {count: sends, per: run}}"
    govern(rig, forbid("mixed", f"{condition} && context.budgets.talk > 0") + PERMIT, engine)
    run = rig.start().id
    looked = last(rig.claim("look", run=run).verdict)

    story = rig.swarm.why(last(rig.send(to=Recipient.for_swarm(), payload={"price": 9}, tags=["mine"], run=run)))

    assert facts(story) == {
        "context.budgets.talk": ("1", "the gate's count, with this request: sends per run"),
        "context.labels": ('"read"', "alice called look, which gives the label read"),
        "context.tags": ('["big", "mine"]', "mine claimed by alice; big derived by the gate"),
        "resource.roles": ('["staff"]', "carol: set by the operator"),
    }
    assert [fact.receipt for fact in story.facts if fact.receipt] == [looked]
    assert story.rules[1].text == "big:\n  field: price\n  above: 5"


@on_sqlite
async def test_a_providers_answer_is_shown_until_it_is_erased(rig):
    def is_vip(amount: int) -> bool:
        return False

    app = rig.app()
    app.fact(is_vip)
    rig.write(forbid("vips", "!context.facts.is_vip", PAY) + PERMIT)
    rig.swarm.apply(app)
    request, arguments = rig.call_request()
    actor = rig.core.actor("alice")
    claim = await with_facts(
        lambda held: rig.gate.call(actor.informed(request, held), arguments, held),
        app.catalog(),
        rig.core.settings,
        asyncio.to_thread,
    )
    denial = last(claim.verdict)
    assert facts(rig.swarm.why(denial)) == {
        "context.facts.is_vip": ("false", "the app's provider is_vip, asked for this request")
    }

    rig.swarm.erase(receipt=denial)
    govern(rig)
    story = rig.swarm.why(denial)

    assert (story.facts, story.request[-1].value, story.rules[0].id) == ((), "erased", "vips")
    assert [note[:24] for note in story.notes] == ["The request's content ha", "It was judged under vers"]


@on_sqlite
def test_every_receipt_of_an_allowed_send_tells_the_same_decision(rig):
    held = rig.issue()
    sent = rig.send(capability=held)

    stories = [rig.swarm.why(reference) for reference in [*(each.id for each in sent.receipts), sent.id]]

    assert {story.decision.id for story in stories} == {last(sent, "send")}
    assert [check.words for check in stories[0].checks][2:] == [
        f"{held[:12]} covered it",
        "version 1 allows it, by line-3",
    ]
    assert [each.kind for each in (*stories[0].before, *stories[0].after)] == ["capability.issue", "envelope.deliver"]


@on_sqlite
def test_a_budget_a_capability_and_a_missing_permit_each_have_their_own_grounds(rig):
    only_small = f'@id("small") permit (principal, action {PAY}, resource) when {{ context.args.amount < 50 }};'
    govern(rig, only_small, "budgets:\n  cash: {sum: amount, tools: pay, per: agent, limit: 10.5}")
    spent, unpermitted = (rig.swarm.why(last(pay(rig, amount))) for amount in (20, 60))
    rig.issue(scope=pinfold.Scope.for_action("envelope.send", recipients=["carol"]))
    uncovered = rig.swarm.why(last(rig.send(automatic=True)))

    assert (checks(spent)[-1], facts(spent)["context.budgets.cash"][0], spent.rules[0].line) == (
        ("budgets", "refused"),
        "20",
        2,
    )
    assert commands(spent)[0] == "pinfold constitution replay tried.cedar --engine tried.yaml"
    assert (unpermitted.rules[0].part, facts(unpermitted)["context.args.amount"][0]) == ("does not apply to it", "60")
    assert (checks(uncovered)[-1], uncovered.facts[0].value) == (("capability", "refused"), "envelope.send; to carol")
    assert commands(uncovered) == [
        "pinfold cap issue alice --action envelope.send --recipient bob --uses 1 --expires 1h"
    ]


def test_a_run_says_what_it_waits_for_and_then_what_came_of_that(rig):
    govern(rig, ask("dear", "true") + PERMIT)
    rig.swarm.add_person("pat", ["clerk"])
    run = rig.start().id
    approval = pay(rig, 5, step="one", run=run).id
    waiting = rig.swarm.why(run[:8])
    assert (waiting.about, checks(waiting)[-1]) == ("run", ("approval", "waiting"))
    assert commands(waiting)[0] == f"pinfold approve {approval[:12]} --as PERSON"

    rig.swarm.person("pat").approve(approval)
    call = pay(rig, 5, step="one", run=run).id
    pay(rig, 5, step="one", run=run)

    assert commands(rig.swarm.why(run)) == [
        f"pinfold resolve {call[:12]} {flag}" for flag in ("--happened", "--did-not")
    ]
    assert [each.kind for each in rig.swarm.why(approval).after] == ["approval.grant", "tool.call", "tool.result"]
    assert rig.swarm.why(call).checks[-1].words == "pat approved it"


@on_sqlite
def test_a_stop_for_one_end_user_is_lifted_for_them_alone(rig):
    rig.govern(POLICY, PER_END_USER)
    rig.quarantine(run=rig.run_for("ann@example.com"))
    refused = rig.start(on_behalf_of="ann@example.com")
    nym = rig.core.end_user("ann@example.com")

    for story in (rig.swarm.why("alice"), rig.swarm.why(rig.receipts()[-1].run)):
        assert story.now[0] == f"alice is quarantined for {nym}."
        assert commands(story)[0] == f"pinfold agent release alice --rule leaks --on-behalf-of {nym}"
    assert story.decision.id == last(refused)


def test_any_receipt_of_a_busy_swarm_has_a_story(rig):
    rig.report(rig.claim(run=(run := rig.run_for("ann"))))
    rig.finish(run)
    rig.revoke(rig.narrow(rig.issue(delegable=True), to="bob").id)
    asyncio.run(rig.swarm.agent("alice").check(rig.issue(), "envelope.send"))
    rig.narrow(None)
    rig.evict("bob")
    rig.send("bob")
    rig.swarm.revoke_agent("carol")
    rig.swarm.rotate_log_key()
    rig.swarm.invite("dave")
    rig.swarm.erase(on_behalf_of="ann")

    stories = [rig.swarm.why(receipt.id) for receipt in rig.receipts()]

    assert [story.headline for story in stories if "unknown form" in story.headline] == []
    assert [commands(rig.swarm.why(name))[0] for name in ("bob", "carol")] == [
        f"pinfold agent readmit {name}" for name in ("bob", "carol")
    ]


def test_a_reference_must_stand_for_one_thing(rig):
    rig.swarm.add_agent("alina")
    assert rig.swarm.why(" ALIN ").headline == "alina is active. It has been refused nothing"
    assert rig.swarm.why(rig.receipts()[0].id[:7].upper()).id == rig.receipts()[0].id
    for reference, words in [
        ("ali", "the agent alice or the agent alina"),
        ("bop", "Did you mean 'bob'"),
        ("\0", "no name or id"),
    ]:
        with pytest.raises(pinfold.Invalid, match=words):
            rig.swarm.why(reference)


def test_the_command_shows_text_as_text_and_its_remedy_works_as_printed(cli):
    name = "-x $(id) 'y"
    cli("init", "--bare")
    cli("agent", "add", "--", name)
    engine = "enforcement_rules:\n" + rule("--json", "forbid_rule_id: no-secrets")
    cli("constitution", "activate", write("p.cedar", FORBID_SECRETS), "--engine", write("e.yaml", engine))
    cli("send", "\x1b[2J\nNow\u202e", f"--from={name}", f"--to={name}", "--tag", "secret", code=3)

    told = cli("why", "--", name).out

    assert '"\\u001b[2J\\nNow\\u202e"' in told
    (remedy,) = [line for line in told.split("\n") if "agent release" in line]
    assert "Released" in cli(*shlex.split(remedy)[1:]).out
    assert cli("why", "--json", "--", name).json["after"][-1]["kind"] == "enforcement.reverse"


@on_sqlite
def test_a_story_keeps_up_with_approvals_and_versions(rig):
    govern(rig, ask("dear", "true") + POLICY)
    waiting, refused = last(pay(rig, 5)), last(rig.send(tags=["leak"]))
    assert "is open until" in rig.swarm.why(waiting).now[-1]

    rig.wait("30d")
    govern(rig)

    assert rig.swarm.why(waiting).now[-1].endswith("has lapsed.")
    assert commands(rig.swarm.why(refused)) == ["pinfold constitution diff 2"]
    assert checks(rig.swarm.why(last(rig.send(to="nobody"))))[-1] == ("request", "refused")
