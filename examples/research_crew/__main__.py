"""Runs the research crew, and checks its receipts against the expected counts."""

from collections import Counter

import pinfold
from examples.research_crew.app import app, publish_brief, researcher
from examples.research_crew.sequel import afterwards
from examples.story import Story, tell
from pinfold.testing import ScriptedModel, calls, hands_off

TOPIC = "Why villages kept a pinfold"
SCRIPT = ScriptedModel(
    {
        "researcher": [hands_off("fact_checker")],
        "fact_checker": [hands_off("editor")],
        "editor": [
            lambda turn: calls("publish_brief", content=f"A brief on: {turn.input}", cited=True),
            lambda turn: turn.results[-1],
        ],
    }
)

AT_SETUP = {"agent.register": 3, "constitution.activate": 1, "capability.issue": 1}
# Two handoffs and one publication. Only the editor holds a capability, and so must present one.
IN_SCRIPTED_RUN = {
    "envelope.send": 3,
    "envelope.deliver": 3,
    "constitution.evaluate.pass": 3,
    "capability.check.pass": 1,
}
IN_CHECKED_WINDOW = {
    "agent.register": 0,
    "constitution.activate": 0,
    "capability.issue": 0,
    "envelope.send": 1,
    "envelope.deliver": 1,
    "constitution.evaluate.pass": 1,
    "constitution.evaluate.deny": 2,
    "capability.check.pass": 3,
    "capability.check.deny": 1,
    "enforcement.detect": 1,
    "enforcement.coach": 1,
    "enforcement.quarantine": 1,
    "enforcement.evict": 1,
}


async def research_crew(story: Story, client: pinfold.Client) -> Counter[str]:
    swarm = client.swarm

    story.phase("Register three agents, activate the constitution, issue one capability")
    story.show_counts(swarm.receipt_counts(), AT_SETUP)

    story.phase(f"One run: {TOPIC}")
    run = await client.start(researcher, TOPIC)
    result = await run.result()
    for receipt in swarm.receipts(kind="envelope.send", run=run.run_id):
        verb = "hands off to" if receipt.evidence["purpose"] == "handoff" else "publishes to"
        story.say(f"{receipt.agent} {verb} {receipt.evidence['to']}")
    story.say(f"{result.last_agent.name}: {result.final_output}")
    story.show_counts(swarm.receipt_counts(run=run.run_id), IN_SCRIPTED_RUN, check=story.scripted)

    story.phase("The editor publishes once with citations, then twice without")
    before, editor = Counter(swarm.receipt_counts()), swarm.agent("editor")
    story.say(await editor.call(publish_brief, content="Strays were held until a fine was paid.", cited=True))
    for claim in ("Every pinfold was round.", "No stray was ever claimed."):
        await story.refused("forbid_rule_matched", editor.call(publish_brief, content=claim, cited=False))

    await story.enforcement(swarm, "editor", lambda: swarm.agent("editor").check("publish", "envelope.send"))
    return Counter(swarm.receipt_counts()) - before


if __name__ == "__main__":
    tell(app, SCRIPT, research_crew, IN_CHECKED_WINDOW, afterwards)
