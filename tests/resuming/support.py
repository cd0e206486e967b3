"""What the tests of the engine share."""

from pinfold.app.stepping import stepping


async def step(name, work):
    """As an adapter takes one for a node."""
    return await stepping().step(name, (name,), work)


async def restart(swarm, app):
    """Waits until the runs rest, and replaces their worker."""
    await swarm.settle()
    await swarm.deploy(app, restartable=True)
