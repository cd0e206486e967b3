"""Records open runs of the shop on both databases: `python -m tests.released.runs.record`.

The folder is named after the store's format. To record with an earlier release, put its checkout before this one on
PYTHONPATH, and give Python `-P`. If a kept run stops finishing, mend the code and leave the files alone.
"""

import asyncio
import shutil
import sys
import tempfile
from contextlib import chdir
from unittest import mock

import pinfold
from pinfold.store.schema import REVISION
from pinfold.testing.skipping import timers_if_idle
from tests.postgres import throwaway_postgres
from tests.released.runs import shop, snapshot

# Plain and OpenAI agents have no way to put a question to a person.
STATES = {
    "plain": ["asleep", "approval", "reply", "failed", "unknown"],
    "openai": ["asleep", "approval", "reply", "failed"],
    "graph": ["asleep", "approval", "reply", "failed", "person", "interrupted"],
    "crew": ["asleep", "approval", "reply", "failed", "person"],
}
# The first has ended, the second waits for a person, and the third waits for the second.
TURNS = ["session-first", "session-approval", "session-queued"]


async def start(client, order):
    kind, _, state = order.partition("-")
    agent = "reviewed" if order == "crew-person" else kind
    session = order if state == "interrupted" else f"{kind}-chat" if state.startswith("session") else None
    return await client.start(agent, order, context=shop.Visit(), session=session, on_behalf_of="customer-1")


async def at_rest(temporal, workflow_id):
    while timers_if_idle(await temporal.get_workflow_handle(workflow_id).fetch_history()) is None:
        await asyncio.sleep(0.1)


async def record(kept, database_url, pg_dump):
    shop.OUTAGE.touch()
    orders = [f"{kind}-{state}" for kind, states in STATES.items() for state in (*states, *TURNS)]
    workflows = {}
    with pinfold.Swarm.create(snapshot.HOME, database_url=database_url, model_attempts=1) as swarm:
        swarm.add_person("finance-lead", ["finance"])
        async with snapshot.running(swarm) as (temporal, client), shop.own_worker(temporal, swarm):
            # From a copy, since a constitution keeps its file's path.
            swarm.activate(shutil.copy(snapshot.KEPT / "rules.cedar", "rules.cedar"))
            for order in [*orders, "mcp-approval"]:
                workflows[order] = (await start(client, order)).id
                await at_rest(temporal, workflows[order])
            for order in ("workflow-asleep", "workflow-approval"):
                await temporal.start_workflow(shop.Purchase.run, order, id=order, task_queue="purchases")
                workflows[order] = order
            await at_rest(temporal, "workflow-asleep")
            waiting = temporal.get_workflow_handle("workflow-approval")
            while not any(each.attempt > 1 for each in (await waiting.describe()).raw_description.pending_activities):
                await asyncio.sleep(0.1)
            while shop.hanging:  # It never reports, as if its worker had died.
                shop.hanging.pop().cancel()
            for each in set(workflows.values()) - {waiting.id}:
                await at_rest(temporal, each)
            found = {order: await temporal.get_workflow_handle(id).fetch_history() for order, id in workflows.items()}
        for run in swarm.runs():
            print(run.workflow_id, run.status, run.error or "")
    snapshot.save(kept, database_url, pg_dump, workflows, found)


def main():
    # Nothing of this machine is to be kept: no stack trace, and no host name.
    sys.tracebacklimit = 0
    with throwaway_postgres() as postgres, mock.patch("socket.gethostname", return_value="recorder"):
        for database, url in {"sqlite": "", "postgresql": postgres.new_database()}.items():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                asyncio.run(record(snapshot.KEPT / REVISION / database, url, postgres._programs / "pg_dump"))


if __name__ == "__main__":
    main()
