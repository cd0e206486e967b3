"""A store that format 1 left: it has no binding, and its ended runs have only a status and an output or a text."""

from datetime import timedelta

import pytest

import pinfold
from pinfold.model.binding import WrongTemporal
from pinfold.worker.server import embedded_server
from tests.binding.support import bind
from tests.released.runs import shop, snapshot

KEPT = snapshot.KEPT / "0001" / "sqlite"
WORKFLOWS = snapshot.manifest(KEPT)["workflows"]
KINDS = ("plain", "openai", "graph", "crew")


async def endings(swarm):
    """Each kind's output, and the words of its error."""
    client, outputs, errors = await pinfold.connect(swarm=swarm), [], []
    for kind in KINDS:
        outputs.append(await (await client.attach(WORKFLOWS[f"{kind}-session-first"])).result())
        with pytest.raises(pinfold.PinfoldError) as raised:
            await (await client.attach(WORKFLOWS[f"{kind}-failed"])).result()
        errors.append(str(raised.value))
    return outputs, errors


async def test_it_binds_only_where_its_open_runs_are_and_gives_what_it_has_of_the_others(elsewhere, monkeypatch):
    with await snapshot.restore(KEPT, "", timedelta(0)) as swarm, pinfold.Swarm.create("new") as new:
        await elsewhere()
        runs = swarm.runs()
        with pytest.raises(WrongTemporal, match=r"the swarm has \d+ open runs that .* does not have"):
            await pinfold.up(swarm=swarm).__aenter__()
        assert swarm.runs() == runs

        async with embedded_server(snapshot.TEMPORAL, ui=False) as server:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("TEMPORAL_ADDRESS", server.address)
                patch.delenv("TEMPORAL_NAMESPACE")
                with pytest.raises(WrongTemporal, match="has open runs of another swarm"):
                    await pinfold.connect(swarm=new)
                outputs, errors = await endings(swarm)
                whole = await (await pinfold.connect(shop.app, swarm=swarm)).attach(WORKFLOWS["graph-session-first"])
                assert (await whole.result())["quote"].lines == ("goods",)

        await bind(swarm, abandon_runs=True)
        later_outputs, later_errors = await endings(swarm)
        assert later_outputs == outputs
        for first, later in zip(errors, later_errors, strict=True):
            assert later.startswith(first.rstrip("."))
            assert "its error's class is not known" in later

        client = await pinfold.connect(shop.app, swarm=swarm)
        plain, *others = [await client.attach(WORKFLOWS[f"{kind}-session-first"]) for kind in KINDS]
        assert await plain.result() == outputs[0]
        for unknown in plain.context(), *(run.result() for run in others):
            with pytest.raises(pinfold.Invalid, match=r"is no longer known.*do not repeat it"):
                await unknown
