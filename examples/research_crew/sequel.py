"""What follows the table: the crew is deployed again, and the editor's word is no longer enough."""

import pinfold
from examples.research_crew.app import publish_brief
from examples.research_crew.attested.app import CHECKERS, VERIFIED, app, request_checks
from examples.story import Story
from pinfold.testing import Line, ScriptedModel, Turn, calls, hands_off

BRIEF = 'A pinfold held "animals that had strayed" [pounds.txt] until "The owner paid a fine" [keepers.txt].'
ON_KEEPERS = 'Its keeper "was called the pinder" [keepers.txt].'
MISQUOTED = 'Most had "a wall of timber" [pounds.txt].'


def publish_if_signed(turn: Turn) -> Line:
    signed = turn.results[-1].count(VERIFIED) == len(CHECKERS)
    return calls("publish_brief", content=BRIEF, cited=True) if signed else turn.results[-1]


SCRIPT = ScriptedModel(
    {
        "researcher": [calls("read_library"), hands_off("editor")],
        "editor": [
            calls("request_checks", content=BRIEF, checkers=CHECKERS),
            publish_if_signed,
            lambda turn: turn.results[-1],
        ],
        **{name: [calls("check_quotations")] for name in CHECKERS},
    }
)


async def afterwards(story: Story, client: pinfold.Client) -> pinfold.Client:
    swarm = client.swarm
    story.phase("The editor is readmitted, a second checker joins, and verified_citations now needs both to sign")
    editor = swarm.readmit("editor")
    client = await story.deploy(swarm, app, story.model(SCRIPT))

    async def have_checked(brief: str, checkers: list[str], signers: list[str]) -> None:
        story.say(f"To {' and '.join(checkers)}: {brief}")
        before = len(list(swarm.receipts(kind="attestation.issue")))
        story.say(await editor.call(request_checks, content=brief, checkers=checkers))
        signatures = list(swarm.receipts(kind="attestation.issue"))[before:]
        story.check("Signed by", sorted(str(each.agent) for each in signatures), signers)

    async def cannot_publish(brief: str) -> None:
        story.say(f"The editor publishes, with cited=True: {brief}")
        await story.refused("tag_not_attested", editor.call(publish_brief, content=brief, cited=True))

    story.phase("One run, in which both checkers are asked at once")
    run = await client.start("researcher", "Why villages kept a pinfold")
    story.say(f"editor: {(await run.result()).final_output}")
    sent = [each.evidence for each in swarm.receipts(kind="envelope.send", run=run.run_id)]
    signers = sorted(name for each in sent for tag in each.get("attested", ()) for name in tag["by"])
    if story.scripted:
        story.say(BRIEF)
        story.check("Published with the signatures of", signers, CHECKERS)

    story.phase("With cited=True alone, and then with one signature")
    await cannot_publish(ON_KEEPERS)
    await have_checked(ON_KEEPERS, CHECKERS[:1], signers=CHECKERS[:1])
    await cannot_publish(ON_KEEPERS)

    story.phase("With the second signature that text passes, and a changed one does not")
    await have_checked(ON_KEEPERS, CHECKERS[1:], signers=CHECKERS[1:])
    story.say(await editor.call(publish_brief, content=ON_KEEPERS, cited=True))
    await cannot_publish(ON_KEEPERS.replace("Its keeper", "Its builder"))

    story.phase("A misquotation gets no signature")
    await have_checked(MISQUOTED, CHECKERS, signers=[])
    await cannot_publish(MISQUOTED)
    story.check("Enforcement has noticed", [each.rule for each in swarm.agent_info("editor").chains], ["false_claims"])
    return client
