"""Kills a worker of the depot and records what it leaves, with encrypted payloads. Use it as `runs/record.py` says."""

import asyncio
import os
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

from langchain_core.messages import SystemMessage

import pinfold
from pinfold.activities.lifecycle import LifecycleActivities
from pinfold.store.schema import REVISION
from pinfold.swarm.payload_keys import add_key
from pinfold.swarm.swarm import core_of
from pinfold.worker.server import embedded_server
from tests.released.killed import depot
from tests.released.runs import snapshot
from tests.released.runs.record import at_rest

KEPT = Path(__file__).parent
WAITING = ["ordered", "napping", "impatient", "own_timers", "cancelled", "repriced", "retried", "asking"]
STALLING = {"wiring": None, "upserting": "x" * 40_000, "manager": "book", "packing": "pack", "shipping": "a box"}
LAST_EFFECTS = ["do fast then slow", "do nap 1", "do without a reply", "do giving up", "flaky plain"]


async def work():
    finish = LifecycleActivities._finish

    def finish_and_stall(activities, request):
        finished = finish(activities, request)
        if request.result == "Done: do finishing":
            asyncio.run(depot.stall("finish"))
        return finished

    with mock.patch.object(LifecycleActivities, "_finish", finish_and_stall):
        async with pinfold.up(depot.app, model=depot.MODEL):
            print("up", flush=True)
            await asyncio.Event().wait()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.1)


def stalled():
    return len(depot.STALLED.read_text().splitlines())


async def record(swarm, worker):
    await asyncio.to_thread(worker.stdout.readline)
    client = await pinfold.connect(depot.app, swarm=swarm)
    temporal, runs = client._temporal, {}

    async def start(name, agent, input=None, **options):
        runs[name] = await client.start(agent, input, context=depot.Visit(), **options)
        return runs[name]

    for agent in WAITING:
        await start(agent, agent)
    with suppress(pinfold.ToolFailed):
        await runs["retried"].result()
    await client.run("simple", "repairs", context=depot.Visit())
    await client.retry(runs["retried"].id, rerun_tool=True)
    await client.run("chatting", "hi", session="chat", context=depot.Visit())
    await until(lambda: all(map(depot.has_done, LAST_EFFECTS)))
    for run in runs.values():
        await at_rest(temporal, run.id)
    late = next(each for each in swarm.inbox("supplier") if each.payload == "now?")
    await swarm.agent("supplier").send(late.sender, "too late", in_reply_to=late.id)

    for agent, input in STALLING.items():
        await start(agent, agent, input)
    await start("chatting", "chatting", "book", session="chat")
    await until(lambda: stalled() == len(STALLING) + 1 and depot.has_done("book quick"))
    await asyncio.sleep(1)  # For the quick sub-agent's last steps, which leave no mark.
    await start("finishing", "simple", "finishing")
    await until(lambda: stalled() == len(STALLING) + 2)
    worker.kill()
    worker.wait()

    await runs["cancelled"].cancel()
    await start("unstarted", "simple", "unstarted")
    await start("written", "echoing", {"messages": [SystemMessage("hush")]})
    workflows = {name: run.id for name, run in runs.items()}
    return workflows, {name: await temporal.get_workflow_handle(id).fetch_history() for name, id in workflows.items()}


async def record_on_a_server():
    for file, text in {depot.OUTAGE: "", depot.STALLED: "", depot.PRICE: "100"}.items():
        file.write_text(text)
    with pinfold.Swarm.create(snapshot.HOME, database_url="") as swarm:
        add_key(core_of(swarm))
        Path("rules.cedar").write_text("permit (principal, action, resource);\n")
        swarm.activate("rules.cedar")
        async with embedded_server(snapshot.TEMPORAL, ui=False) as server:
            os.environ.update(TEMPORAL_ADDRESS=server.address, PINFOLD_HOME=str(snapshot.HOME))
            with subprocess.Popen(
                [sys.executable, "-P", "-m", __spec__.name, "work"], stdout=subprocess.PIPE
            ) as worker:
                try:
                    async with asyncio.timeout(180):
                        return await record(swarm, worker)
                finally:
                    worker.kill()


def main():
    # Nothing of this machine is to be kept: no stack trace, and no host name.
    sys.tracebacklimit = 0
    with mock.patch("socket.gethostname", return_value="recorder"):
        if sys.argv[1:] == ["work"]:
            asyncio.run(work())
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            snapshot.save(KEPT / REVISION, "", None, *asyncio.run(record_on_a_server()))


if __name__ == "__main__":
    main()
