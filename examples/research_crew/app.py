"""The crew: ordinary OpenAI agents, and the few lines that govern them."""

from agents import Agent, function_tool

import pinfold


@function_tool
@pinfold.capability_required("publish")
async def publish_brief(content: str, cited: bool) -> str:
    """Publish a finished brief.

    Args:
        content: The text of the brief.
        cited: Whether the fact checker verified its citations.
    """
    tags = ["claim_published", "verified_citations"] if cited else ["claim_published"]
    envelope = await pinfold.send("editor", content, tags=tags)
    return f"Published as envelope {envelope[:12]}."


editor = Agent(
    name="editor",
    instructions="Write the final brief and publish it once with publish_brief. Set cited to true only if the fact "
    "checker verified the citations. Then say what you published.",
    tools=[publish_brief],
)
fact_checker = Agent(
    name="fact_checker",
    instructions="Check the draft's claims against its citations, say what you found, and hand off to the editor.",
    handoffs=[editor],
)
researcher = Agent(
    name="researcher",
    instructions="Draft a short brief on the topic, with citations, and hand off to the fact checker.",
    handoffs=[fact_checker],
)

app = pinfold.App("research_crew", [researcher, fact_checker, editor])
app.grant(editor, "publish", pinfold.Scope.for_action("envelope.send"))
