"""The crew with two checkers. The editor's `publish_brief` is the same, but `cited` is no longer taken on trust."""

import asyncio

from agents import Agent, ModelSettings, function_tool

import pinfold
from examples.research_crew.app import publish_brief
from examples.research_crew.attested.quotations import faults, read_sources

CHECKERS = ["fact_checker", "second_checker"]
VERIFIED = "Verified and signed."


@function_tool
def read_library() -> dict[str, str]:
    """The text of every source, by its file's name."""
    return read_sources()


@function_tool
async def check_quotations() -> str:
    """Check the quotations of the brief that you were sent, and sign it if they all hold."""
    # From the envelope, so that no model can change the text between the request and the signature.
    message = pinfold.current().message
    if message is None or not isinstance(brief := message.payload, str):
        return "Send the brief as the text of an envelope."
    if found := faults(brief, await asyncio.to_thread(read_sources)):
        return " ".join(["Not signed.", *found])
    await pinfold.attest(brief, "verified_citations")
    return VERIFIED


@function_tool
@pinfold.capability_required("publish")
async def request_checks(content: str, checkers: list[str]) -> str:
    """Have a brief's quotations checked.

    Args:
        content: The text of the brief, exactly as it will be published.
        checkers: Whom to ask. They all work at once.
    """
    replies = await asyncio.gather(*(pinfold.ask(name, content, timeout="1m") for name in checkers))
    return " ".join(f"{reply.sender}: {reply.payload}" for reply in replies)


def checker(name: str) -> Agent:
    return Agent(
        name=name,
        instructions="Check the brief with check_quotations.",
        tools=[check_quotations],
        model_settings=ModelSettings(tool_choice="required"),
        tool_use_behavior="stop_on_first_tool",
    )


editor = Agent(
    name="editor",
    instructions=f"Have the draft checked by {' and '.join(CHECKERS)}, with one call of request_checks. If both sign, "
    "publish exactly that text with publish_brief, and cited set to true. Then say what happened.",
    tools=[request_checks, publish_brief],
)
researcher = Agent(
    name="researcher",
    instructions='Read the library, draft a short brief on the topic, and hand off to the editor. Quote as "the exact '
    'words" [file.txt].',
    tools=[read_library],
    handoffs=[editor],
)

app = pinfold.App("research_crew", [researcher, editor])
app.grant(editor, "publish", pinfold.Scope.for_action("envelope.send"))
for name in CHECKERS:
    app.agent(checker(name), listens=True, roles=["checker"])
for tool in (read_library, check_quotations, request_checks):
    app.tool(tool, idempotent=True)
