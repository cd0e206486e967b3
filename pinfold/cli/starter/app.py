"""A first Pinfold app: one agent and one tool, under the rules in constitution.cedar and engine.yaml."""

import pinfold

app = pinfold.App("starter")


@app.tool
def take_note(text: str) -> str:
    """A tool is where work gets done: files, networks, payments. It runs only if the gate allows the call."""
    return f"Noted: {text}"


@app.agent
async def assistant(request: str) -> str:
    """An agent runs as a Temporal workflow. After a crash it carries on, and no finished call is made again."""
    # A refusal raises pinfold.Denied. Catch it to try something else; uncaught, it ends the run as denied.
    note: str = await pinfold.call(take_note, text=request)
    return note
