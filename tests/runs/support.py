"""What the tests of runs and chains share."""

import asyncio

import pinfold

PERMIT = "permit (principal, action, resource);"
NO_SECRETS = (
    f'@id("no-secrets") forbid (principal, action, resource) when {{ context.tags.contains("secret") }};{PERMIT}'
)


def engine(stages, threshold=1):
    detect = (
        f"{{trigger: {{receipt_kind: constitution.evaluate.deny}}, count_threshold: {threshold}, time_window: 60s}}"
    )
    return f"enforcement_rules:\n  - {{name: leaks, detect: {detect}, {stages}}}"


def kinds(swarm, **only):
    return [receipt.kind.value for receipt in swarm.receipts(**only)]


async def offend(swarm, name):
    """One refused send by the agent."""
    try:
        await swarm.agent(name).send(name, "psst", tags=["secret"])
    except pinfold.ConstitutionDenied:
        return
    raise AssertionError("the send was allowed")


async def until(condition):
    """Waits for a condition to hold, and returns its value. The test's own timeout bounds the wait."""
    while not (value := condition()):
        await asyncio.sleep(0.01)
    return value


async def history(swarm, workflow_id):
    return (await swarm.temporal.get_workflow_handle(workflow_id).fetch_history()).events
