"""`pinfold prompts` and `answer`."""

from typing import Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import Json, argument, json_value
from pinfold.cli.output import Output, as_text
from pinfold.model.showing import short, when


def list_prompts(as_json: Json = False) -> None:
    """List the questions that runs wait for a person to answer."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        found = swarm.prompts()
    out.listing(
        found,
        ("PROMPT", "ASKED", "AGENT", "RUN", "QUESTION"),
        [(short(p.id), when(p.asked_at), p.agent, short(p.run), as_text(p.question)) for p in found],
        "No run is waiting for an answer.",
    )


def answer(
    prompt: Annotated[str, argument("PROMPT", "The prompt's id, from `pinfold prompts`.")],
    text: Annotated[str | None, argument("[TEXT]", "The answer, as text.", options.text)] = None,
    data: Annotated[str | None, typer.Option("--data", metavar="JSON", help="The answer, as a JSON value.")] = None,
    as_json: Json = False,
) -> None:
    """Answer a run's question, with the operator's signature."""
    if (text is None) == (data is None):
        raise typer.BadParameter("give exactly one of TEXT and --data")
    value = json_value(data, "--data") if text is None else text
    with pinfold.Swarm.open() as swarm:
        answered = swarm.answer(prompt, value)
    Output(as_json).result({"id": answered}, f"Answered the prompt {short(answered)}. Its run goes on.")
