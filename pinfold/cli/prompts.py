"""`pinfold prompts` and `answer`."""

from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import Json, argument, json_value
from pinfold.cli.output import Output, as_text
from pinfold.model.showing import short, when

if TYPE_CHECKING:
    from pinfold.swarm.views import Prompt


def list_prompts(as_json: Json = False) -> None:
    """List the questions that runs wait for a person to answer."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        found = swarm.prompts()
    out.listing(
        found,
        ("PROMPT", "ASKED", "AGENT", "RUN", "TYPE", "QUESTION"),
        [(short(p.id), when(p.asked_at), p.agent, short(p.run), _types_of(p), as_text(p.question)) for p in found],
        "No run is waiting for an answer.",
    )


def answer(
    prompt: Annotated[str, argument("PROMPT", "The prompt's id, from `pinfold prompts`.")],
    typed: Annotated[str | None, argument("[ANSWER]", "The answer, which is read as its type.", options.text)] = None,
    answer_type: Annotated[
        str | None,
        typer.Option(
            "--type",
            metavar="TYPE",
            help="Of ANSWER: yes-no, number, text or json. Needed where that is not clear.",
            callback=options.each(options.answer_type),
        ),
    ] = None,
    data: Annotated[str | None, typer.Option("--data", metavar="JSON", help="The answer, as a JSON value.")] = None,
    as_json: Json = False,
) -> None:
    """Answer a run's question, with the operator's signature."""
    from pinfold.model.prompting import AnswerType, in_words, read_answer

    if (typed is None) == (data is None):
        raise typer.BadParameter("give exactly one of ANSWER and --data")
    if typed is None and answer_type:
        raise typer.BadParameter("--type is for ANSWER, and --data is always JSON")
    value = json_value(data, "--data")
    with pinfold.Swarm.open() as swarm:
        if typed is not None:
            value = read_answer(typed, AnswerType(answer_type or _type_of(swarm, prompt, typed)))
        answered = swarm.answer(prompt, value)
    Output(as_json).result({"id": answered}, f"Answered the prompt {short(answered)} with {in_words(value)}.")


def _type_of(swarm: "pinfold.Swarm", reference: str, typed: str) -> str:
    from pinfold.model.prompting import AnswerType, AnswerTypes, is_only_text

    prompt = next((each for each in swarm.prompts() if each.id.startswith(reference.strip().lower())), None)
    if prompt is None:
        raise pinfold.Invalid(
            f"there is no prompt {reference[:64]!r} that waits", "`pinfold prompts` lists those that do."
        )
    types = AnswerTypes.of(prompt.answer_schema)
    if types.default is None and AnswerType.TEXT in types.offered and is_only_text(typed):
        return AnswerType.TEXT
    if types.default is None:
        choices = ", ".join(f"`--type {each}`" for each in types.offered)
        raise pinfold.Invalid("the question does not settle the type of its answer", f"Add one of {choices}.")
    return types.default


def _types_of(prompt: "Prompt") -> str:
    from pinfold.model.prompting import AnswerType, AnswerTypes

    types = AnswerTypes.of(prompt.answer_schema)
    return types.default or ("any" if len(types.offered) == len(AnswerType) else ",".join(types.offered))
