from datetime import timedelta

import pytest
from temporalio.client import WorkflowFailureError

import pinfold
from pinfold import Recipient
from pinfold.swarm.swarm import core_of
from pinfold.worker.reconciler import Reconciler
from pinfold.worker.wakeups import Wakeups
from tests.runs.support import NO_SECRETS, PERMIT, engine, history, kinds, offend


@pytest.fixture
def app(swarm):
    swarm.govern(NO_SECRETS)
    return pinfold.App("office")


@pytest.fixture
def heard(app):
    """What the app's listening clerk has been sent."""
    messages = []

    @app.tool
    def note():
        messages.append(pinfold.current().message)

    @app.agent(listens=True, roles=["staff"])
    async def clerk(payload):
        await pinfold.call(note)
        return {"echo": payload}

    return messages


async def asker(to: str):
    reply = await pinfold.ask(to, "ping", timeout="7d")
    return [reply.sender, reply.payload]


@pytest.mark.parametrize(
    "to", [Recipient.for_agent("clerk"), Recipient.for_role("staff"), Recipient.for_swarm()], ids=str
)
async def test_an_envelope_starts_one_run_of_an_agent_that_listens(swarm, app, heard, to):
    app.agent(asker, roles=["staff"])
    await swarm.deploy(app)

    envelope = await swarm.add_agent("boss").send(to, {"task": 1}, tags=["urgent"], performative="request_action")
    await swarm.settle()

    assert [(m.id, m.sender, m.payload, m.tags) for m in heard] == [(envelope, "boss", {"task": 1}, ("urgent",))]
    assert [(run.agent, run.status) for run in swarm.runs()] == [("clerk", "completed")]


async def test_a_delivery_cannot_start_a_second_run(swarm, app, heard):
    await swarm.deploy(app)
    envelope = await swarm.add_agent("boss").send("clerk", "once")
    await swarm.settle()

    again = await swarm.temporal.start_workflow(
        "AgentRun", {"agent": "clerk", "envelope": envelope}, id="again", task_queue="office"
    )

    with pytest.raises(pinfold.Invalid, match="not waiting for a run"):
        await (await swarm.client("clerk").attach(again.id)).result()
    assert len(heard) == 1


async def test_a_listener_answers_a_question_with_its_output_and_the_answer_starts_no_run(swarm, app, heard):
    app.agent(asker, listens=True)
    await swarm.deploy(app)
    began = swarm.now

    assert await swarm.run(asker, "clerk", on_behalf_of="customer-7") == ["clerk", {"echo": "ping"}]
    await swarm.settle()
    assert [(run.agent, run.on_behalf_of) for run in swarm.runs()] == [("asker", "customer-7"), ("clerk", "customer-7")]
    assert swarm.now - began < timedelta(hours=1)


async def test_an_agent_that_has_replied_sends_no_second_answer(swarm, app):
    @app.agent(listens=True)
    async def clerk():
        asked = pinfold.current().message
        await pinfold.send(asked.sender, "by hand", in_reply_to=asked.id)
        return "by itself"

    app.agent(asker)
    await swarm.deploy(app)

    assert await swarm.run(asker, "clerk") == ["clerk", "by hand"]
    await swarm.settle()
    assert len(swarm.inbox("asker")) == 1


async def test_a_question_waits_days_for_a_reply_from_outside_and_ignores_forged_signals(swarm, app):
    app.agent(asker)
    await swarm.deploy(app)
    person, stranger = swarm.add_agent("approver"), swarm.add_agent("stranger")
    run = await swarm.start(asker, "approver")
    await swarm.advance("6d")
    (question,) = swarm.inbox("approver")

    await swarm.temporal.get_workflow_handle(run.id).signal("wake", {"payload": "yes"})
    with pytest.raises(pinfold.Invalid, match="received no envelope"):
        await stranger.send("asker", "yes", in_reply_to=question.id)
    await swarm.settle()
    assert (await run.status())["doing"] == ["asker waits for a reply"]

    await person.send("asker", "no", in_reply_to=question.id)
    assert await swarm.result(run) == ["approver", "no"]


async def test_a_question_times_out(swarm, app):
    app.agent(asker)
    await swarm.deploy(app)
    swarm.add_agent("silent")

    with pytest.raises(pinfold.NoReply, match="within 7d"):
        await swarm.run(asker, "silent")


async def test_the_asker_hears_that_the_listener_failed_but_not_why(swarm, app):
    @app.agent(listens=True)
    async def clerk():
        raise RuntimeError("the password is hunter2")

    app.agent(asker)
    await swarm.deploy(app)

    with pytest.raises(pinfold.NoReply, match=r"^clerk could not answer: its run ended as failed$"):
        await swarm.run(asker, "clerk")


async def test_asking_what_a_listener_may_not_answer_does_not_count_against_it(swarm, app, heard):
    app.agent(asker)
    await swarm.deploy(app)
    mute = 'forbid (principal == Yutha::Agent::"clerk", action == Yutha::Action::"SendEnvelope", resource);'
    swarm.govern(mute + PERMIT, engine("quarantine: {escalate_after: 0s}"))

    with pytest.raises(pinfold.NoReply, match="ended as denied"):
        await swarm.run(asker, "clerk")

    assert kinds(swarm, agent="clerk").count("constitution.evaluate.deny") == 1
    assert swarm.receipt_counts(kind="enforcement.detect") == {}


@pytest.mark.parametrize("swarm_settings", [{"max_envelope_depth": 4}])
async def test_agents_that_keep_setting_each_other_off_are_stopped_at_the_depth_limit(swarm, app):
    @app.agent(listens=True)
    async def echo(count: int):
        await pinfold.send("echo", count + 1)

    await swarm.deploy(app)
    await swarm.agent("echo").send("echo", 1)
    await swarm.settle()

    assert [message.payload for message in swarm.inbox("echo")] == [1, 2, 3, 4]
    assert "envelope_chain_too_deep" in swarm.runs()[-1].error


async def test_mail_for_a_quarantined_listener_waits_for_its_release(swarm, app, heard):
    await swarm.deploy(app)
    swarm.govern(
        NO_SECRETS, engine("coach: {cooldown: 0s, guidance_template: Stop.}, quarantine: {escalate_after: 0s}")
    )
    await offend(swarm, "clerk")
    await swarm.settle()
    boss = swarm.add_agent("boss")

    await boss.send("clerk", "keeps")
    await boss.send("clerk", "goes stale", expires="1h")
    await swarm.advance("1d")
    assert [message.payload for message in swarm.inbox("clerk")] == ["Stop.", "keeps"]
    assert swarm.runs() == []

    swarm.release("clerk")
    await swarm.settle()
    assert [message.payload for message in heard] == ["keeps"]


def reconciler(swarm):
    return Reconciler(core_of(swarm), swarm.temporal, Wakeups(core_of(swarm), swarm.temporal))


async def test_the_asker_hears_at_once_that_the_listeners_run_was_lost(swarm, app):
    @app.agent(listens=True)
    async def clerk():
        await pinfold.sleep("1d")

    app.agent(asker)
    await swarm.deploy(app)
    run = await swarm.start(asker, "clerk")
    await swarm.settle()

    await swarm.temporal.get_workflow_handle(swarm.runs()[1].workflow_id).terminate()
    await reconciler(swarm).reconcile()

    with pytest.raises(pinfold.NoReply, match="ended as lost"):
        await run.result()


async def test_an_agent_can_be_addressed_by_its_function(swarm, app):
    @app.agent(listens=True)
    async def clerk():
        return "here"

    @app.agent
    async def boss():
        return (await pinfold.ask(clerk, "there?")).payload

    await swarm.deploy(app)

    assert await swarm.run(boss) == "here"


async def test_a_large_envelope_is_not_stored_again_for_each_tool_call(swarm, app):
    @app.tool
    def measure():
        return len(pinfold.current().message.payload)

    @app.agent(listens=True)
    async def clerk():
        await pinfold.send("boss", [await pinfold.call(measure) for _ in range(3)])

    await swarm.deploy(app)
    await swarm.add_agent("boss").send("clerk", "x" * 20_000)
    await swarm.settle()

    assert swarm.inbox("boss")[0].payload == [20_000] * 3
    assert sum(event.ByteSize() for event in await history(swarm, swarm.runs()[0].workflow_id)) < 40_000


@pytest.mark.parametrize("swarm_settings", [{"reconcile_interval": "1h"}])
async def test_mail_that_a_worker_cannot_run_is_reported_tried_less_often_and_kept(swarm, app, heard, caplog):
    await swarm.deploy(pinfold.App("office", [asker]))
    swarm.apply(app)
    envelope = await swarm.add_agent("boss").send("clerk", "wait for me")
    mender, tries = reconciler(swarm), set()

    for _ in range(7):
        await mender.reconcile()
        workflow = swarm.temporal.get_workflow_handle(f"clerk-from-boss-{envelope[:16]}")
        with pytest.raises(WorkflowFailureError):
            await workflow.result()
        tries.add((await workflow.describe()).run_id)
    assert len(tries) == 3
    assert "Mail for clerk is waiting, since its run cannot start: the app office has no agent named" in caplog.text

    await swarm.deploy(app)
    await mender.reconcile()
    await swarm.settle()
    assert [message.payload for message in heard] == ["wait for me"]
