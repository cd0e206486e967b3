"""What the tests of crews share."""

from crewai import Agent, Crew, Task

import pinfold
from pinfold.testing import ScriptedModel
from tests.runs.support import PERMIT, history

SMALL_REFUNDS = f"""
@id("small-refunds") forbid (principal, action == Yutha::Action::"tool:refund", resource)
when {{ context.args.amount.greaterThan(decimal("100.00")) }};
{PERMIT}"""


def agent(role, *tools, **options):
    return Agent(
        role=role, goal="Be of use.", backstory="Works here.", tools=list(tools), **{"llm": "gpt-4o", **options}
    )


def task(agent, description="Handle this: {input}", kind=Task, **options):
    return kind(description=description, expected_output="A sentence.", agent=agent, **options)


def crew_of(*tasks, others=(), **options):
    agents = {id(each): each for each in [*(task.agent for task in tasks if task.agent), *others]}
    return Crew(agents=list(agents.values()), tasks=list(tasks), **options)


def desk(*tools, **options):
    """An app of one clerk, with one task."""
    return pinfold.App("desk", [crew_of(task(agent("Clerk", *tools), **options))])


def office(work, **options):
    """An app whose agent calls `work` as a tool."""

    async def boss():
        return await pinfold.call(work)

    return pinfold.App("office", [boss], tools=[work], **options)


async def deploy(swarm, app, scripts=None, policy=PERMIT, engine=None, **options):
    """Without scripts, the agents keep their own models."""
    model = ScriptedModel(scripts) if scripts else None
    await swarm.deploy(app, model=model, **options)
    swarm.govern(policy, engine)
    return model


def echo(turn):
    return " | ".join(turn.results)


async def followed(swarm, agent, stream=True):
    """All the events of one run."""
    handle = await swarm.start(agent, "A1", stream=stream)
    return [event async for event in handle.events()]


def shown(events):
    """What a client is left showing, as (agent, text) for each model call."""
    texts = {}
    for event in events:
        if event.kind == "retry":
            texts.pop(event.call, None)
        elif event.kind == "text":
            texts[event.call] = event.agent, texts.get(event.call, ("", ""))[1] + event.text
    return list(texts.values())


def forbid_handoff(to):
    return f'forbid (principal, action, resource) when {{ context.tags.contains("handoff_to:{to}") }};{PERMIT}'


def handoffs(swarm):
    """As (sender, from, to), in the order in which they were sent."""
    inboxes = [message for each in swarm.agents() for message in swarm.inbox(each.name)]
    sent = sorted((each for each in inboxes if "crewai_handoff" in each.tags), key=lambda each: each.time)
    return [(each.sender, each.payload["from"], each.payload["to"]) for each in sent]


def callers(swarm):
    return [receipt.agent for receipt in swarm.receipts(kind="tool.call")]


async def summaries(swarm, handle):
    """Of the calls, sends and handoffs that Temporal's history shows."""
    markers = [each for each in await history(swarm, handle.id) if each.HasField("marker_recorded_event_attributes")]
    return [each.user_metadata.summary.data.decode().strip('"') for each in markers]
