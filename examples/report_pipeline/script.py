"""What stands in for a model when there is no key. Its article is made of what the search returned."""

from examples.report_pipeline.checks import is_too_short
from pinfold.testing import ScriptedModel, Turn, calls, hands_off


def findings(turn: Turn) -> list[str]:
    return [line for result in turn.results for line in result.splitlines() if line.endswith("]")]


def article(turn: Turn) -> str:
    return "\n\n".join([f"# {turn.input}", *findings(turn)] if is_too_short(turn.input) else [turn.input]) + "\n"


SCRIPT = ScriptedModel(
    {
        # An input that is as long as an article is taken for the user's own material.
        "triage": [lambda turn: hands_off("researcher" if is_too_short(turn.input) else "writer")],
        "researcher": [
            lambda turn: calls("search", query=turn.input),
            lambda turn: hands_off("writer", findings=findings(turn)),
        ],
        "writer": [lambda turn: calls("save_draft", article=article(turn)), article],
    }
)
