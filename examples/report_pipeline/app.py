"""The pipeline: ordinary OpenAI agents with tools and guardrails. The last lines govern them."""

from pathlib import Path
from typing import Annotated, Any

from agents import (
    Agent,
    FunctionToolResult,
    GuardrailFunctionOutput,
    ModelSettings,
    RunContextWrapper,
    ToolsToFinalOutputResult,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
)
from pydantic import BaseModel, Field

import pinfold
from examples.report_pipeline.checks import MINIMUM_WORDS, holds_personal_data, is_too_short
from examples.report_pipeline.search import search_folder, search_web


class Places(BaseModel):
    """A run's context. Tools and guardrails receive it as JSON, and the model can neither see nor change it."""

    sources: Path = Path(__file__).with_name("sources")
    web: str | None = None
    out: Path = Path("out")


class Brief(BaseModel):
    findings: list[str] = Field(description="What the search found, each with its source in square brackets.")


Context = RunContextWrapper[Places | None]


def places(context: Context) -> Places:
    return context.context or Places()


@function_tool
def search(context: Context, query: str) -> str:
    """Search the sources. Gives one passage a line, the best first, each with its source in square brackets."""
    where = places(context)
    found = search_web(where.web, query) if where.web else search_folder(where.sources, query)
    return "\n".join(f"{' '.join(text.split())} [{source}]" for source, text in found) or "Nothing was found."


@function_tool
def save_draft(
    context: Context, article: str, filename: Annotated[str, Field(pattern=r"^[\w-]{1,60}\.md$")] = "draft.md"
) -> dict[str, str] | str:
    """Save the finished article, in Markdown. Name the file draft.md unless the user asked for another name."""
    if is_too_short(article):
        return f"Not saved: an article has at least {MINIMUM_WORDS} words."
    file = places(context).out / filename
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)  # A link of that name could lead out of the folder.
    file.write_bytes(article.encode())
    return {"saved": article}


def stop_once_saved(_: Context, results: list[FunctionToolResult]) -> ToolsToFinalOutputResult:
    """The saved text is the run's output. So the guardrails judge the file, and never refuse one that was written."""
    saved = [result.output["saved"] for result in results if isinstance(result.output, dict)]
    return ToolsToFinalOutputResult(is_final_output=bool(saved), final_output=saved[-1] if saved else None)


@input_guardrail
def no_personal_data(_: Context, __: Agent[Any], input: Any) -> GuardrailFunctionOutput:
    # In a session the input is the whole conversation, and the topic is its last message.
    topic = input if isinstance(input, str) else str(input[-1].get("content"))
    return GuardrailFunctionOutput(None, tripwire_triggered=holds_personal_data(topic))


@output_guardrail
def at_least_200_words(_: Context, __: Agent[Any], output: str) -> GuardrailFunctionOutput:
    return GuardrailFunctionOutput(None, tripwire_triggered=is_too_short(output))


@output_guardrail
def article_is_saved(context: Context, _: Agent[Any], output: str) -> GuardrailFunctionOutput:
    saved = any(file.is_file() and file.read_bytes() == output.encode() for file in places(context).out.glob("*.md"))
    # Guardrails run at once. A short output is left to the other one, so that the error is always the same.
    return GuardrailFunctionOutput(None, tripwire_triggered=not saved and not is_too_short(output))


# Only the guardrails of the agent that ends a run are checked, and any of the three may end it.
AN_ARTICLE = [at_least_200_words, article_is_saved]

writer = Agent(
    name="writer",
    instructions=f"Write an article of well over {MINIMUM_WORDS} words from the brief, or else from the conversation. "
    "Name the sources, add no facts of your own, and save it with save_draft.",
    tools=[save_draft],
    tool_use_behavior=stop_once_saved,
    output_guardrails=AN_ARTICLE,
)
researcher = Agent(
    name="researcher",
    instructions="Search for the topic, more than once if need be. Then hand off to the writer with your findings.",
    tools=[search],
    model_settings=ModelSettings(tool_choice="search"),  # Only for its first turn.
    # The writer reads the brief in the conversation, so the callback that the SDK requires has nothing to do.
    handoffs=[handoff(writer, input_type=Brief, on_handoff=lambda context, brief: None)],
    output_guardrails=AN_ARTICLE,
)
triage = Agent(
    name="triage",
    instructions="Hand off to the writer if the conversation already holds the material for the article that the user "
    "wants. Otherwise hand off to the researcher.",
    handoffs=[researcher, writer],
    input_guardrails=[no_personal_data],
    output_guardrails=AN_ARTICLE,
)

app = pinfold.App("report_pipeline", [triage, researcher, writer])
app.tool(search, idempotent=True, timeout="1m")
app.tool(save_draft, idempotent=True)
