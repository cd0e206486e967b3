"""What the tests of retries share."""

from contextlib import asynccontextmanager

import pytest

import pinfold
from pinfold.swarm.swarm import core_of
from pinfold.worker.reconciler import Reconciler
from pinfold.worker.wakeups import Wakeups
from tests.cli.harness import PERMIT_ALL, write


@asynccontextmanager
async def serving(app, forbidden=None):
    with pinfold.Swarm.create() as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            govern(client, forbidden)
            yield client


def govern(client, forbidden=None):
    forbid = f'forbid (principal, action == Yutha::Action::"{forbidden}", resource);' if forbidden else ""
    client.swarm.activate(write("rules.cedar", forbid + PERMIT_ALL))


async def ended(run, words):
    with pytest.raises(pinfold.PinfoldError, match=words):
        await run.result()
    return run


async def retried(client, run, **options):
    return await (await client.retry(run.id, **options)).result()


async def reconcile(client):
    core = core_of(client.swarm)
    await Reconciler(core, client._temporal, Wakeups(core, client._temporal)).reconcile()


async def lost(client, run):
    await client._temporal.get_workflow_handle(run.id).terminate()
    await reconcile(client)
