"""A run outlives any one execution of its workflow. Handles, wake-ups, the reconciler and `TestSwarm` follow it."""

import pytest

import pinfold
from pinfold.workflows import agent_run
from tests.cli.harness import PERMIT_ALL
from tests.operations.retries import ended, reconcile, serving
from tests.runs.support import until

app, paid, slips = pinfold.App("long", constitution=None), [], []


@app.tool
def pay(day: int) -> None:
    paid.append(day)


@app.agent
async def daily(pause: str) -> str:
    for day in range(4):
        await pinfold.call(pay, day=day)
        await pinfold.sleep(pause)
        if day == 1 and slips:
            raise slips.pop()
    return (await pinfold.ask("customer", "Enough?", timeout="30d")).payload


@pytest.fixture(autouse=True)
def continuing_at_every_chance(monkeypatch):
    monkeypatch.setattr(agent_run, "MOST_EVENTS", 0)
    paid.clear()
    slips[:] = [ValueError("a slip")]


async def reply(swarm):
    await swarm.agent("customer").send("daily", "yes", in_reply_to=swarm.inbox("customer")[0].id)


@pytest.mark.usefixtures("temporal", "project")
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_retried_run_that_continues_as_new_is_followed_to_its_end(is_cancelled):
    async with serving(app) as client:
        client.swarm.add_agent("customer")
        run = await ended(await client.start(daily, "50ms"), "a slip")
        await client.retry(run.id)
        await until(lambda: client.swarm.inbox("customer"))
        await reconcile(client)
        latest, attached = await run._workflow().describe(), await client.attach(run.id)
        assert run._execution != latest.raw_info.first_run_id != latest.run_id
        assert (attached.run_id, (await attached.status())["run"]) == (run.run_id, run.run_id)

        await (attached.cancel() if is_cancelled else reply(client.swarm))

        *_, last = [event async for event in run.events()]
        assert (last.data["status"], paid) == ("cancelled" if is_cancelled else "completed", [0, 1, 2, 3])


async def test_time_is_skipped_through_every_workflow_of_a_run(swarm):
    await swarm.deploy(app)
    swarm.govern(PERMIT_ALL)
    swarm.add_agent("customer")
    run = await swarm.start(daily, "1d")
    with pytest.raises(pinfold.RunFailed, match="a slip"):
        await swarm.result(run)

    await swarm.client(daily).retry(run.id)
    await swarm.advance("25h")
    assert (paid, swarm.inbox("customer")) == ([0, 1, 2, 3], [])
    await swarm.advance("1d")
    await reply(swarm)

    assert await swarm.result(run) == "yes"
