"""`pinfold why`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import pinfold
from pinfold.cli.options import Json, argument
from pinfold.cli.output import Output
from pinfold.model.showing import short, when

if TYPE_CHECKING:
    from pinfold.model.story import Moment, Story


def why(
    reference: Annotated[str, argument("ID", "A receipt, a run or an agent, or the start of its id or name.")],
    as_json: Json = False,
) -> None:
    """Tell why something was allowed, refused or stopped, and how to lift it."""
    with pinfold.Swarm.open() as swarm:
        story = swarm.why(reference)
    Output(as_json).result(story.model_dump(mode="json"), *_lines(story))


def _lines(story: "Story") -> Iterator[str]:
    yield f"{story.headline}."
    sections = {
        "Before": _moments(story.before),
        "The decision" if story.checks else "The receipt": [
            *_moments([story.decision] if story.decision else []),
            *_aligned([(each.name, each.value) for each in story.request]),
            *([f"in the run {short(story.run)}"] if story.run and story.about != "run" else []),
        ],
        "Checks": _aligned([(f"{each.name:<12}  {each.outcome}", each.words) for each in story.checks]),
        **{
            f"The rule {rule.id} {rule.part} ({rule.file}:{rule.line}, version {rule.version})": [
                # A margin, so that no line of a file can pass for one of the story's.
                f"| {line.expandtabs(4)}".rstrip()
                for line in rule.text.split("\n")
            ]
            for rule in story.rules
        },
        "Facts": [
            line
            for fact in story.facts
            for line in (
                f"{fact.name} = {fact.value}",
                f"  from: {fact.source}{f' ({short(fact.receipt)})' if fact.receipt else ''}",
            )
        ],
        "What followed": _moments(story.after),
        "Now": [*story.now, *story.notes],
        "What you can do": [
            line
            for each in story.remedies
            for line in ([f"{each.words}:", f"  {each.command}"] if each.command else [f"{each.words}."])
        ],
    }
    for heading, lines in sections.items():
        if lines:
            yield from ("", heading, *(f"  {line}" for line in lines))


def _moments(moments: Sequence["Moment"]) -> list[str]:
    return [f"{when(each.time)}  {short(each.id)}  {each.words}" for each in moments]


def _aligned(pairs: Sequence[tuple[str, str]]) -> list[str]:
    width = max((len(name) for name, _ in pairs), default=0)
    return [f"{name:<{width}}  {value}" for name, value in pairs]
