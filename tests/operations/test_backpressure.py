import asyncio

from pinfold.client.connection import connect_to
from pinfold.store import tables
from pinfold.worker.server import embedded_server
from pinfold.worker.wakeups import Wakeups
from pinfold.worker.workers import app_worker, enforcing
from tests.gate.rig import on_sqlite
from tests.runs.support import until


@on_sqlite
async def test_mail_stays_in_the_store_while_its_queue_is_behind_and_enforcement_does_not(rig, temporal, tmp_path):
    rig.reopen(max_backlog=4)
    async with embedded_server(tmp_path / "temporal", ui=False) as server:
        client = await connect_to(rig.core, {"target_host": server.address})
        wakeups = Wakeups(rig.core, client)
        async with enforcing(rig.core, client, wakeups):
            sent = 0
            # Temporal counts its backlog a moment late.
            while not wakeups.is_held("carol"):
                rig.send(to="carol", payload=sent).or_raise()
                sent += 1
                await asyncio.sleep(0.05)
                assert sent < 200
            for _ in range(10):
                rig.send(to="carol", payload=(sent := sent + 1))
            rig.offend("bob")

            await until(lambda: rig.standing("bob") == "quarantined")
            assert len(rig.wakeups("delivery")) >= 10

            async with app_worker(rig.core, client, rig.app().catalog()):
                await until(lambda: len(rig.swarm.runs(status="completed")) == sent)
                await until(lambda: not rig.read(tables.wakeups.all))

    assert len({run.envelope_id for run in rig.swarm.runs()}) == len(rig.swarm.runs()) == sent
