"""A model call made as a stream: its text is said as it comes, and its answer is that of an ordinary call."""

from dataclasses import replace
from typing import Any

from agents import ItemHelpers, Model, ModelResponse, ModelSettings, Usage
from openai.types.responses import Response

from pinfold.app.model_attempts import Unfinished, current_attempt
from pinfold.app.stepping import Say
from pinfold.model.errors import Invalid

_COUNTS = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")


def no_run_streamed() -> Invalid:
    return Invalid(
        "`Runner.run_streamed` cannot be used inside a run",
        "Await `Runner.run`, and start the run with `stream=True` to hear its text as it comes.",
    )


async def streamed(
    say: Say,
    model: Model,
    instructions: str | None,
    input: Any,
    settings: ModelSettings,
    tools: list[Any],
    **rest: Any,
) -> ModelResponse:
    # By itself the SDK asks only OpenAI's own endpoint to count a stream's tokens. Some others refuse even a "no".
    counting = replace(settings, include_usage=None if settings.include_usage is False else True)
    whole, items, has_said = None, [], False
    try:
        async for event in model.stream_response(instructions, input, counting, tools, **rest):
            if event.type == "response.output_text.delta" and event.delta:
                say(event.delta)
                has_said = True
            elif event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "response.completed":
                whole = event.response
    except NotImplementedError:  # A model of the user's own class need not stream.
        if has_said:
            raise
        response = await model.get_response(instructions, input, settings, tools, **rest)
    else:
        if whole is None:
            raise Unfinished
        current_attempt().check_finished()  # The SDK makes up an end for chat completions that have none.
        response = _response(whole, items)
    if not has_said and (text := "".join(filter(None, map(ItemHelpers.extract_text, response.output)))):
        say(text)
    return response


def _response(whole: Response, items: list[Any]) -> ModelResponse:
    """Some providers give the items only one by one, and leave them out of the last event."""
    counts = {name: getattr(whole.usage, name) for name in _COUNTS} if whole.usage else {}
    return ModelResponse(output=whole.output or items, usage=Usage(requests=1, **counts), response_id=whole.id)
