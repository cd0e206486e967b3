"""A tool call is claimed by one attempt, and becomes done or unknown."""

import pytest

from pinfold import Invalid, Unavailable
from pinfold.model.runs import RunStatus
from tests.gate.rig import CALLING, PERMIT, cases, forbid, kinds, reason


def may_run(claim):
    return claim.verdict.allowed and claim.outcome is None


def cut_off(rig, **fields):
    """A call whose attempt died, once the next attempt has found that out."""
    first = rig.claim(step="cut", **fields)
    assert reason(rig.claim(step="cut", **fields).verdict) == "outcome_unknown"
    return first


async def test_the_constitution_judges_the_arguments_that_the_tool_receives(rig):
    condition = 'context.args.amount > 100 && context.args.memo == ""'
    rig.govern(forbid("explain", condition, '== Yutha::Action::"tool:pay"') + PERMIT)
    alice, pay = rig.swarm.agent("alice"), rig.tools["pay"]
    assert await alice.call(pay, amount=100) == "paid 100"
    assert await rig.use(arguments='{"amount": 101}') == "forbid_rule_matched"
    assert await alice.call(pay, amount=102, memo="rent") == "paid 102"
    assert rig.effects == [("pay", 100), ("pay", 102)]


async def test_a_tool_or_signature_that_is_not_recorded_is_refused(rig):
    def pay(amount: float) -> None:
        rig.effects.append(amount)

    def wire(amount: int) -> None:
        rig.effects.append(amount)

    rig.tools = {"pay": pay, "wire": wire}
    assert await rig.use("pay") == await rig.use("wire") == "unknown_tool"
    rig.assert_nothing_happened()


def test_a_done_call_returns_its_result_even_to_a_stopped_agent(rig):
    claim = rig.claim(step="s")
    assert may_run(claim)
    rig.quarantine()
    assert kinds(rig.report(claim, {"paid": 5})) == ["tool.result"]
    before = rig.everything()
    assert rig.claim(step="s").outcome.result() == {"paid": 5}
    assert rig.everything() == before


def test_a_denied_call_stays_denied(rig):
    rig.quarantine()
    first = rig.claim(step="s")
    rig.swarm.release("alice")
    assert rig.claim(step="s") == first
    assert first.outcome.status == "denied"


def test_an_attempt_that_lost_the_gates_answer_keeps_its_claim(rig):
    request = rig.call_request()
    assert may_run(rig.gate.call(*request))
    assert may_run(rig.gate.call(*request))
    assert (len(rig.receipts("tool.call")), rig.swarm.unknown_outcomes()) == (1, [])


def test_a_second_attempt_makes_the_outcome_unknown_once(rig):
    request = rig.call_request(step="s")
    first = rig.gate.call(*request)
    later = [rig.claim(step="s"), rig.claim(step="s"), rig.gate.call(*request)]
    assert [reason(claim.verdict) for claim in later] == ["outcome_unknown"] * 3
    assert [receipt.evidence["status"] for receipt in rig.receipts("tool.result")] == ["outcome_unknown"]
    (unknown,) = rig.swarm.unknown_outcomes()
    assert (unknown.id, unknown.arguments) == (first.verdict.id, {"amount": 5, "memo": ""})


def test_an_idempotent_tool_runs_again_under_one_key_and_one_charge(rig):
    capability = rig.issue(scope=CALLING, rate="2/1m")
    claims = [rig.claim("look", step="s", capability=capability) for _ in range(4)]
    assert list(map(may_run, claims)) == [True, True, True, False]
    assert len({claim.verdict.id for claim in claims}) == len(rig.receipts("tool.call")) == 1
    assert [may_run(rig.claim("look", {"word": word}, capability=capability)) for word in "ab"] == [True, False]


def test_an_idempotent_tool_does_not_run_again_on_arguments_that_were_never_judged(rig):
    run = rig.start().id
    rig.claim("look", {"word": "a"}, step="s", run=run)
    assert reason(rig.claim("look", {"word": "b"}, step="s", run=run).verdict) == "outcome_unknown"


@cases(
    ("stop", "why"),
    {
        "quarantine": (lambda rig, root: rig.quarantine("bob"), "subject_quarantined"),
        "eviction": (lambda rig, root: rig.evict("bob"), "subject_evicted"),
        "revoked root": (lambda rig, root: rig.swarm.revoke_capability(root), "capability_revoked"),
        "quarantined delegator": (lambda rig, root: rig.quarantine("alice"), "subject_quarantined"),
    },
)
def test_every_claim_checks_standing_and_revocation_again(rig, stop, why):
    root = rig.issue(scope=CALLING, delegable=True)
    fields = {"agent": "bob", "capability": rig.narrow(root, to="bob", scope=CALLING).id}
    attempts = [
        lambda: rig.claim("look", step="idempotent", **fields),
        lambda: rig.claim("pay", step="resumed", resumable=True, **fields),
        lambda request=rig.call_request(**fields): rig.gate.call(*request),  # noqa: B008
    ]
    assert all(may_run(attempt()) for attempt in attempts * 2)
    stop(rig, root)
    assert [attempt().outcome.value["deny_reason"] for attempt in attempts] == [why] * 3


def test_an_unknown_outcome_blocks_that_tool_in_its_run_and_session_only(rig):
    run = rig.start(session="monday").id
    cut_off(rig, run=run)
    rig.send(run=run, purpose="handoff")
    claims = {
        "same run": rig.claim(arguments={"amount": 6, "memo": ""}, run=run),
        "after a handoff": rig.claim(agent="bob", run=run),
        "same session": rig.claim(run=rig.start(session="monday").id),
        "another tool": rig.claim("look", run=run),
        "another session": rig.claim(run=rig.start(session="tuesday").id),
        "no session": rig.claim(run=rig.start().id),
    }
    blocked = [name for name, claim in claims.items() if reason(claim.verdict) == "outcome_unknown"]
    assert blocked == ["same run", "after a handoff", "same session"]
    assert sum(map(may_run, claims.values())) == 3


def test_a_late_outcome_is_a_correction_that_does_not_lift_the_block(rig):
    run = rig.start().id
    first = cut_off(rig, run=run)
    assert rig.report(first, "paid late", run=run).receipts[0].evidence["correction"] is True
    assert reason(rig.claim(run=run).verdict) == "outcome_unknown"
    assert rig.swarm.unknown_outcomes()[0].late_outcome == "returned"
    rig.swarm.resolve(first.verdict.id, happened=True)
    assert rig.claim(step="cut", run=run).outcome.result() == "paid late"


@cases(("happened", "status"), {"happened": (True, "returned"), "did not": (False, "failed")})
def test_resolving_lifts_the_block_and_never_reruns_the_call(rig, happened, status):
    run = rig.start().id
    call = cut_off(rig, run=run).verdict.id
    assert rig.swarm.resolve(call[:12], happened=happened, force=not happened) == call
    assert rig.claim(step="cut", run=run).outcome.status == status
    assert may_run(rig.claim(run=run))
    assert [receipt.evidence["happened"] for receipt in rig.receipts("tool.resolve")] == [happened]
    with pytest.raises(Invalid, match="has an unknown outcome"):
        rig.swarm.resolve(call, happened=happened)


def test_a_run_that_ends_mid_call_blocks_its_session(rig):
    run = rig.start(session="monday").id
    rig.claim(run=run)
    rig.gate.close_orphan(run, RunStatus.LOST, "terminated")
    assert reason(rig.claim(run=rig.start(session="monday").id).verdict) == "outcome_unknown"


def test_a_result_is_reported_only_by_the_caller_and_never_replaced(rig):
    claim = rig.claim(step="s")
    with pytest.raises(Invalid, match="bob made no call"):
        rig.report(claim, "forged", agent="bob")
    rig.report(claim, "first")
    rig.report(claim, "second")
    assert rig.claim(step="s").outcome.result() == "first"


@cases(("crashed", "then"), {"it returns": (False, "allow"), "its worker died": (True, "outcome_unknown")})
def test_a_call_waits_while_another_run_of_its_session_is_in_that_tool(rig, crashed, then):
    first, second = (rig.start(session="monday").id for _ in range(2))
    under_way = rig.claim(step="first", run=first)
    before = rig.everything()
    with pytest.raises(Unavailable, match="another run of the session is calling pay"):
        rig.claim(step="second", run=second)
    assert rig.everything() == before

    if crashed:
        rig.claim(step="first", run=first)
    else:
        rig.report(under_way, run=first)
    assert reason(rig.claim(step="second", run=second).verdict) == then


def test_a_completed_run_gets_its_old_answers_and_can_do_nothing_new(rig):
    run = rig.start().id
    rig.report(rig.claim(step="paid", run=run), run=run)
    rig.finish(run)

    assert rig.claim(step="paid", run=run).outcome.result() == "paid"
    for new in (lambda: rig.claim(run=run), lambda: rig.send(run=run)):
        with pytest.raises(Invalid, match="has completed"):
            new()


async def test_outside_a_run_one_key_is_one_call(rig):
    alice, pay = rig.swarm.agent("alice"), rig.tools["pay"]

    assert [await alice.call_once(key, pay, amount=5) for key in ("first", "first", "second")] == ["paid 5"] * 3
    with pytest.raises(Invalid, match="already used for a different request"):
        await alice.call_once("first", pay, amount=6)
    assert rig.effects == [("pay", 5)] * 2


@cases(("ran", "will_run"), {"ran": ("idempotent", None), "will run": (None, "idempotent")})
def test_a_call_is_repeated_only_if_both_attempts_say_that_it_is_idempotent(rig, ran, will_run):
    assert may_run(rig.claim("look", step="s", safety=ran))
    assert reason(rig.claim("look", step="s", safety=will_run).verdict) == "outcome_unknown"


def test_a_silent_attempt_may_be_running_until_its_timeout_and_then_blocks_its_run(rig):
    run = rig.start().id
    call = rig.claim(run=run).verdict.id
    rig.wait("5m1s")
    assert reason(rig.claim(arguments={"amount": 6, "memo": ""}, run=run).verdict) == "outcome_unknown"
    with pytest.raises(Invalid, match="may still be running, and counts as ended after 14s"):
        rig.swarm.resolve(call, happened=False)
    rig.wait("14s")
    assert rig.swarm.resolve(call, happened=False) == call
