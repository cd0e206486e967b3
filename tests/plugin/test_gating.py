"""The gate's rules apply to a team's own activities, on its own worker."""

import asyncio
from decimal import Decimal

import pytest
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError
from temporalio.worker import Replayer

import pinfold
from pinfold.store import tables
from pinfold.swarm.swarm import core_of
from tests.plugin import billing
from tests.plugin.billing import Call, Payment, effects, hooks
from tests.plugin.conftest import until

ENGINE = """
enforcement_rules:
  - name: overcharging
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny}
      count_threshold: 1
      time_window: 60s
      group_by: principal
    coach: null
    quarantine: {escalate_after: 0.1s}
"""


def charging(order="A1", amount=5.0, **options):
    return Call("charge", [Payment(order, amount)], **options)


async def test_rules_judge_every_kind_of_activity(team):
    async with team.worker():
        handle = await team.start(
            charging(amount=100.0),
            charging(amount=100.01),
            charging(amount=100.01, local=True),
            charging("A2", local=True),
            Call("notify", ["A1"]),
            Call("notify", ["A1", "post"]),
            Call("notify", []),
            Call("Ping", [3]),
            Call("look_up", ["A1"]),
        )
        paid, denied, locally_denied, locally_paid, mailed, posted, too_few, pinged, other = await handle.result()

    assert [paid, locally_paid] == [{"order": "A1", "nth": 1}, {"order": "A2", "nth": 2}]
    assert [mailed, pinged, other] == [None, 3, "ungoverned A1"]
    assert denied == locally_denied
    assert (denied["error"], denied["final"]) == ("ConstitutionDenied", True)
    assert (denied["deny_reason"], denied["rule_ids"]) == ("forbid_rule_matched", ["small-charges"])
    assert posted["rule_ids"] == ["no-post"]
    assert (too_few["deny_reason"], "missing a required argument" in too_few["text"]) == ("invalid_arguments", True)
    assert effects == [Payment("A1", 100.0), Payment("A2", 5.0), ("A1", "mail")]
    assert team.counts(run=handle.id) == {
        "run.start": 1,
        "tool.call": 4,
        "tool.result": 4,
        "constitution.evaluate.deny": 4,
    }


async def test_a_method_on_a_thread_acts_for_the_end_user_in_the_memo(team):
    own, others = Call("refund", ["anns", 1]), Call("refund", ["bobs", 1])
    async with team.worker():
        direct, in_child, continued, nobody, numbered = await asyncio.gather(
            team.run(own, others, user="ann"),
            team.run("child", others, user="bob"),
            team.run("child", "continue", others, user="bob"),
            team.run(own),
            team.run(own, user=7),
        )

    assert direct[0] == "the bank for ann on team"
    assert in_child == continued == ["the bank for bob on team"]
    assert direct[1]["rule_ids"] == nobody[0]["rule_ids"] == ["own-orders"]
    assert "memo on_behalf_of is not printable text" in numbered[0]["text"]
    assert sorted(effects) == [("anns", 1), ("bobs", 1), ("bobs", 1)]


async def test_capabilities_are_presented_and_used_up(team):
    scope = pinfold.Scope.for_action("tool.call", tools=["refund"], max={"amount": 10})
    team.swarm.issue("refunder", scope, rate="1/1h")
    async with team.worker():
        calls = [Call("refund", ["A1", amount]) for amount in (11, 10, 9)]
        too_much, _, too_often = await team.run(*calls, user="ann")

    assert [too_much["deny_reason"], too_often["deny_reason"]] == ["out_of_scope", "caveat_unmet"]
    assert (too_much["error"], effects) == ("CapabilityDenied", [("A1", 10)])


async def test_an_activity_acts_as_its_agent_and_a_retry_repeats_none_of_that(team):
    seen = []

    async def act_then_fail_once():
        seen.append((pinfold.current().agent, pinfold.resource("owners"), pinfold.current().idempotency_key))
        await pinfold.send("auditor", "charged")
        assert await pinfold.call(billing.book, entry="A1", amount=Decimal(5)) == "booked"
        assert await pinfold.call(billing.Ping(), times=2) == 2
        if len(seen) == 1:
            raise ConnectionRefusedError

    async def overcharge():
        seen.append((await pinfold.ask("auditor", "may I?")).payload)
        await pinfold.call(billing.charge, payment=Payment("A3", 500))

    hooks.update(A1=act_then_fail_once, A2=overcharge)
    team.swarm.add_agent("auditor")
    async with team.worker():
        handle = await team.start(charging(), charging("A2"), Call("refund", ["tell", 1]), user="ann")
        (question,) = await until(lambda: team.swarm.inbox("auditor")[1:])
        await team.swarm.agent("auditor").send("biller", "try", in_reply_to=question.id)
        paid, denied, _ = await handle.result()

    assert paid["order"] == "A1"
    assert seen == [("biller", {"bobs": "bob"}, seen[0][2])] * 2 + ["try"]
    assert effects.count(("A1", Decimal(5))) == 1
    assert (denied["rule_ids"], denied["final"]) == (["small-charges"], True)
    mail = [(each.sender, each.payload) for each in team.swarm.inbox("auditor")]
    assert mail == [("biller", "charged"), ("biller", "may I?"), ("refunder", "tell")]
    events = (await handle.fetch_history()).events
    assert not any(event.HasField("workflow_execution_signaled_event_attributes") for event in events)


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_errors_pass_through_and_the_retry_policy_decides(team, local):
    async def flaky():
        raise KeyError("no such card")

    async def fatal():
        raise ApplicationError("declined", {"code": 51}, type="Declined", non_retryable=True)

    hooks.update(flaky=flaky, fatal=fatal)
    async with team.worker():
        retried, final = await team.run(charging("flaky", attempts=3, local=local), charging("fatal", local=local))

    assert retried == {"error": "KeyError", "final": False, "text": "'no such card'"}
    assert final == {"error": "Declined", "final": True, "text": "declined", "code": 51}
    assert [each.order for each in effects] == ["flaky"] * 3 + ["fatal"]
    assert [each.evidence["status"] for each in team.swarm.receipts(kind="tool.result")] == ["failed"] * 4


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
async def test_nothing_runs_while_the_store_is_down(team, postgres):
    async with team.worker():
        handle = await team.start(charging(), "wait", charging("A2", attempts=1))
        await until(lambda: team.counts(kind="tool.result"))
        postgres.stop()
        try:
            await handle.signal("go")
            _, failed = await handle.result()
        finally:
            postgres.start()

    assert (failed["error"], failed["final"]) == ("Unavailable", False)
    assert effects == [Payment("A1", 5.0)]


async def test_a_chain_advances_with_no_other_worker_and_never_stops_the_workflow(team):
    team.govern(engine=ENGINE)
    async with team.worker():
        handle = await team.start(charging(amount=500), "wait", charging())
        await until(lambda: team.counts(kind="enforcement.quarantine"))
        (in_quarantine,) = await team.run(charging())
        team.swarm.revoke_agent("biller")
        await until(lambda: not core_of(team.swarm).database.read(tables.wakeups.all))
        await handle.signal("go")
        _, revoked = await handle.result()

    assert [in_quarantine["deny_reason"], revoked["deny_reason"]] == ["subject_quarantined", "subject_revoked"]
    assert (await handle.describe()).status is WorkflowExecutionStatus.COMPLETED
    assert not any("cancel" in str(event).lower() for event in (await handle.fetch_history()).events)
    assert next(team.swarm.receipts(kind="agent.operator_revoke")).evidence["runs_cancelled"] == 0
    assert effects == []


@pytest.mark.parametrize("stamped", [True, False], ids=["with the plugin", "without it"])
async def test_the_workflows_may_be_on_another_worker(team, stamped):
    elsewhere = f"{team.queue}-activities"
    workflows = team.worker(activities=[], **{} if stamped else {"plugins": []})
    async with workflows, team.worker(task_queue=elsewhere, workflows=[]):
        same = Call("refund", ["anns", 1], queue=elsewhere, id="same")
        handle = await team.start(same, same, Call("refund", ["bobs", 1], queue=elsewhere), user="ann")
        *_, denied = await handle.result()

    assert (effects, denied["rule_ids"]) == ([("anns", 1)] * 2, ["own-orders"])
    assert team.counts(run=handle.id)["tool.call"] == 2
    # Histories from before the plugin replay under it, and those from after it replay without it.
    plugins = [] if stamped else [pinfold.WorkerPlugin(billing.app)]
    replayer = Replayer(workflows=[billing.Script], data_converter=team.client.data_converter, plugins=plugins)
    await replayer.replay_workflow(await handle.fetch_history())


async def test_an_activity_that_needs_an_approval_runs_only_once_it_has_one(team):
    ask = '@id("ask") @approval("finance") forbid (principal, action == Yutha::Action::"tool:charge", resource);'
    team.govern(f"{ask} permit (principal, action, resource);")
    team.swarm.add_person("treasurer", ["finance"])
    async with team.worker():
        handle = await team.start(charging("A0", attempts=1), charging("A1"), charging("A2"))
        for order, answer in ("A1", "reject"), ("A2", "approve"):
            (approval,) = await until(lambda: [each for each in team.swarm.approvals() if order in str(each.content)])  # noqa: B023
            assert effects == []
            getattr(team.swarm.person("treasurer"), answer)(approval)
        impatient, rejected, paid = await handle.result()

    assert (impatient["error"], impatient["final"]) == ("ApprovalPending", False)
    assert (rejected["deny_reason"], paid["order"], effects) == ("approval_rejected", "A2", [Payment("A2", 5.0)])
