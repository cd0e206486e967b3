import asyncio

import pytest

import pinfold
from tests.cli.harness import PERMIT_ALL, write
from tests.runs.support import until

app, paid, broken = pinfold.App("retried", constitution=None), [], {}


@app.tool
def pay(amount: int) -> None:
    paid.append(amount)


@app.agent
async def buyer(amount: int) -> int:
    await pinfold.call(pay, amount=amount)
    if broken.get(amount) == "raises":
        raise ValueError("a slip")
    if broken.get(amount) == "hangs":
        await pinfold.sleep("1d")
    await pinfold.call(pay, amount=amount + 1)
    return amount


async def failed(client, amount, **options):
    broken[amount] = "raises"
    run = await client.start(buyer, amount, **options)
    with pytest.raises(pinfold.RunFailed):
        await run.result()
    del broken[amount]
    return run


async def test_runs_are_listed_and_retried_once_their_code_is_mended(cli, temporal, project):
    with pinfold.Swarm.create(reconcile_interval="200ms") as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            swarm.activate(write("rules.cedar", PERMIT_ALL))
            first, overtaken = await failed(client, 10, session="a"), await failed(client, 20, session="b")
            await client.run(buyer, 30, session="b")
            broken[40] = "hangs"
            lost = await client.start(buyer, 40)
            await until(lambda: swarm.receipt_counts(run=lost.run_id).get("tool.result"))
            while "buyer sleeps for 1d" not in (await lost.status())["doing"]:
                await asyncio.sleep(0.01)
            await client._temporal.get_workflow_handle(lost.id).terminate()
            await until(lambda: swarm.runs(status="lost"))
            del broken[40]

            listed = cli("runs", "--status", "Failed", "--json").objects
            assert [each["id"] for each in listed] == [first.run_id, overtaken.run_id]
            assert swarm.why(first.run_id).remedies[-1].command == f"pinfold retry {first.run_id[:12]}"
            await asyncio.to_thread(cli, "retry", first.run_id[:12])
            assert await first.result() == 10
            assert await (await client.retry(lost.id)).result() == 40

            with pytest.raises(pinfold.Invalid, match="is completed"):
                await client.retry(first.id)
            with pytest.raises(pinfold.Invalid, match="has gone on without it"):
                await client.retry(overtaken.id)
            stopped = await failed(client, 50)
            swarm.revoke_agent("buyer")
            with pytest.raises(pinfold.Denied):
                await client.retry(stopped.id)

        assert sorted(paid) == [10, 11, 20, 30, 31, 40, 41, 50]
        assert swarm.receipt_counts(kind="run.retry") == {"run.retry": 2}
        assert swarm.verify().warnings == ()
    assert "Did you mean 'failed'" in cli("runs", "--status", "faild", code=1).err
