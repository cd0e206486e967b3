"""What the tests of retries share."""

from contextlib import asynccontextmanager

import pytest

import pinfold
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
