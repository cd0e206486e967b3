"""The faults. Each takes the site and a source of chance, and has mended what it can when it returns."""

import asyncio
import os
from contextlib import suppress

from temporalio.service import RPCError

import pinfold
from pinfold.store import tables
from pinfold.swarm.swarm import core_of

_AIM_SECONDS = 15
_CHAIN_SECONDS = 60


async def kill_worker(site, chance):
    chance.choice(site.workers).kill()


async def kill_worker_in_a_tool(site, chance):
    seen, inside = len(site.effects()), []
    with suppress(TimeoutError):
        async with asyncio.timeout(_AIM_SECONDS):
            while not (inside := [each["pid"] for each in site.effects()[seen:] if each["tool"] != "stock"]):
                await asyncio.sleep(0.02)
    caught = [worker for worker in site.workers if worker.process.popen.pid in inside]
    chance.choice(caught or site.workers).kill()


async def kill_gateway(site, chance):
    site.gateway.kill()


async def kill_temporal(site, chance):
    async with site.tampering:
        await site.kill_temporal()
        await asyncio.sleep(chance.uniform(0, 1))
        await site.start_temporal()


async def kill_postgres(site, chance):
    async with site.tampering:
        await asyncio.to_thread(site.postgres.kill)
        await asyncio.sleep(chance.uniform(0, 1))
        await site.start_postgres()


async def cut_connections(site, chance):
    """The worst moment is when the other end has acted, and its answer is lost."""
    wires = [(site.temporal_wire, b""), (site.gateway_wire, b"POST /v1/envelopes"), (site.database_wire, b"COMMIT")]
    wire, words = chance.choice([each for each in wires if each[0]])
    await wire.cut_after(words)


async def fill_disk(site, chance):
    async with site.tampering:
        site.was_full |= {"temporal", "postgresql"}
        with (site.disk / "filler").open("wb", buffering=0) as filler:
            with suppress(OSError):
                space = os.statvfs(site.disk)
                nearly_all = space.f_bavail * space.f_frsize - 2**24
                await asyncio.to_thread(os.posix_fallocate, filler.fileno(), 0, nearly_all)
            filler.seek(0, os.SEEK_END)
            until = asyncio.get_running_loop().time() + chance.uniform(1, 3)
            while asyncio.get_running_loop().time() < until:
                with suppress(OSError):
                    while filler.write(bytes(65536)):
                        pass
                await asyncio.sleep(0.05)
        (site.disk / "filler").unlink()


async def terminate_chain(site, chance):
    with suppress(TimeoutError):
        async with asyncio.timeout(_CHAIN_SECONDS):
            while True:
                with suppress(pinfold.Unavailable, RPCError):
                    if chains := await core_of(site.swarm).database.aread(tables.open_chains.all):
                        return await site.temporal.get_workflow_handle(chains[-1].workflow_id).terminate("by hand")
                await asyncio.sleep(0.1)
    return "missed"


ALWAYS = [kill_worker, kill_worker_in_a_tool, kill_gateway, kill_temporal, cut_connections, terminate_chain]


def possible(site):
    return [*ALWAYS, *[kill_postgres] * bool(site.postgres), *[fill_disk] * site.has_own_disk]
