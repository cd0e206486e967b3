"""A run's request waits in the store, not in Temporal. Only its own workflow gets it, and an erasure reaches it."""

from contextlib import suppress
from datetime import timedelta

import pytest
from langgraph.types import interrupt
from pydantic import BaseModel
from temporalio.client import WorkflowFailureError

import pinfold
from pinfold.model.runs import RunInput
from pinfold.swarm import run_inputs
from pinfold.swarm.swarm import core_of
from tests.erasure.support import tables_with
from tests.graphs.support import Log, chain
from tests.runs.support import PERMIT

GONE, KEPT = "zqgone", "zqkept"


class Visitor(BaseModel):
    debts: dict[str, int] = {}


async def echo(text):
    return text


async def other(text):
    return text


@pytest.fixture
def swarm_settings(database_url):
    return {"database_url": database_url}


@pytest.fixture
async def desk(swarm):
    """A client that lacks the app, so that only the worker checks a request. Nothing serves the agent `idle`."""
    await swarm.deploy(pinfold.App("desk", [echo, other], context=Visitor))
    (idle := pinfold.App("idle")).agent(echo, name="idle")
    swarm.apply(idle)
    swarm.govern(PERMIT)
    return pinfold.Client(swarm, swarm.temporal, None)


async def from_temporal(swarm, id, **input):
    return await swarm.temporal.execute_workflow("AgentRun", input, id=id, task_queue="desk")


async def history_text(swarm, id):
    return str(list((await swarm.temporal.get_workflow_handle(id).fetch_history()).events))


@pytest.mark.parametrize("by", ["end user", "age"])
async def test_the_request_of_a_run_that_never_started_is_erased(swarm, desk, by):
    core = core_of(swarm)
    await desk.start("idle", GONE, on_behalf_of=GONE, session=GONE)
    misfit = await desk.start("echo", "Hello.", on_behalf_of=GONE, context={"debts": {GONE: "plenty"}})
    with pytest.raises(pinfold.Invalid, match=GONE):
        await (await desk.attach(misfit.id)).result()
    swarm.revoke_agent("other")
    with pytest.raises(pinfold.Denied):
        await desk.run("other", GONE, on_behalf_of=GONE)
    swarm._clock._skipped += timedelta(days=2)  # The server skips no time while a workflow waits for a worker.
    await desk.start("idle", KEPT, on_behalf_of=KEPT)
    choice = {"on_behalf_of": GONE} if by == "end user" else {"older_than": "1d"}
    assert GONE not in await history_text(swarm, misfit.id)

    dry = swarm.erase(**choice, dry_run=True)
    assert tables_with(core, GONE) == {"contents"}
    report = swarm.erase(**choice)

    assert (report.runs, report.receipts, report.workflows) == (dry.runs, dry.receipts, ()) == (2, 1, ())
    assert (tables_with(core, GONE), tables_with(core, KEPT)) == (set(), {"contents"})


@pytest.mark.parametrize("database_url", [""])
async def test_only_the_histories_that_hold_content_are_named_also_by_a_second_erasure(swarm, desk):
    own = await desk.start("echo", GONE, on_behalf_of="ann")
    await own.result()
    assert (await from_temporal(swarm, "plain", agent="echo", input=GONE, on_behalf_of="ann"))["output"] == GONE
    swarm.revoke_agent("other")
    with pytest.raises(WorkflowFailureError):
        await from_temporal(swarm, "refused", agent="other", input=GONE, on_behalf_of="ann")

    assert swarm.erase(on_behalf_of="ann").workflows == ("plain", "refused")
    assert swarm.erase(on_behalf_of="ann").workflows == ("plain",)
    assert [GONE in await history_text(swarm, id) for id in (own.id, "plain", "refused")] == [False, True, True]
    assert tables_with(core_of(swarm), GONE) == set()


@pytest.mark.parametrize("database_url", [""])
async def test_a_stored_request_serves_only_its_own_workflow_and_agent(swarm, desk):
    database = core_of(swarm).database
    stored = run_inputs.store(database, RunInput(agent="echo", input=GONE), "own")
    assert await desk.run("echo", "Hello.") == "Hello."
    (earlier,) = swarm.receipts(kind="run.finish")
    wrong = [
        ("another", "echo", stored),
        ("own", "other", stored),
        (earlier.run, "echo", earlier.request["result_digest"]),
    ]

    for id, agent, digest in wrong:
        with pytest.raises(WorkflowFailureError) as refused:
            await from_temporal(swarm, id, agent=agent, stored=digest)
        assert "not from a client of this swarm" in str(refused.value.cause)

    assert (await from_temporal(swarm, "own", agent="echo", stored=stored))["output"] is None
    assert await (await desk.attach("own")).result() == GONE


@pytest.mark.parametrize("database_url", [""])
async def test_a_key_is_checked_against_the_stored_request_before_any_worker_has_it(desk):
    first = await desk.start("idle", "Hello.", idempotency_key="key")

    with pytest.raises(pinfold.Invalid, match="already used for a different run"):
        await desk.start("idle", "Goodbye.", idempotency_key="key")
    assert (await desk.start("idle", "Hello.", idempotency_key="key")).run_id == first.run_id


@pytest.mark.parametrize("database_url", [""])
async def test_a_plain_client_reads_an_output_as_large_as_the_limit(swarm, desk):
    text = "x" * core_of(swarm).settings.max_content_bytes
    plain = type(swarm.temporal)(swarm.temporal.service_client)

    ended = await plain.execute_workflow("AgentRun", {"agent": "echo", "input": text}, id="large", task_queue="desk")

    assert ended["output"] == text


@pytest.mark.parametrize("database_url", [""])
async def test_questions_answers_mail_and_the_words_of_errors_stay_out_of_histories(swarm):
    async def vault(question):
        raise ValueError(question)

    async def asker(state):
        answer = interrupt(state["log"][0])
        with suppress(pinfold.NoReply):
            await pinfold.ask("vault", await pinfold.once(str, answer))
        raise pinfold.Invalid(answer, answer)

    (app := pinfold.App("desk", [chain(Log, asker)])).agent(vault, listens=True)
    await swarm.deploy(app)
    swarm.govern(PERMIT)
    run = await swarm.start("desk", {"log": [GONE]}, on_behalf_of=GONE)
    swarm.answer((await run.prompt()).id, GONE)
    with pytest.raises(pinfold.Invalid, match=GONE):
        await swarm.result(run)

    histories = [await history_text(swarm, each.workflow_id) for each in swarm.runs()]
    assert [("pinfold why" in text, GONE in text) for text in histories] == [(True, False)] * 2
    assert GONE in swarm.why(run.run_id).model_dump_json()
