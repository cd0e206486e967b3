"""A provider's streaming call, made to end as its ordinary call would."""

from collections.abc import Callable
from typing import Any

from crewai import LLM, BaseLLM
from crewai.events.stream_context import add_stream_sink
from crewai.events.types.llm_events import LLMCallCompletedEvent, LLMStreamChunkEvent
from crewai.events.utils.console_formatter import set_suppress_console_output
from crewai.llms.base_llm import call_stream_override

from pinfold.adapters.crewai.narration import Narrator
from pinfold.app.model_attempts import Unfinished, current_attempt


def can_stream(model: BaseLLM, tools: object) -> bool:
    """CrewAI drops the tool calls in Bedrock's streams."""
    return not (tools and _comes_from(model, "crewai.llms.providers.bedrock."))


def streamed(model: BaseLLM, call: Callable[[], Any], narrator: Narrator | None) -> Any:
    """For a thread with a context of its own, which is what keeps other calls' chunks out. The bus is everyone's."""
    call_ids: dict[int, str] = {}
    ended = not (isinstance(model, LLM) or _comes_from(model, "crewai.llms.providers."))  # Others need not say so.

    def listen(source: Any, event: Any) -> None:
        nonlocal ended
        if isinstance(event, LLMCallCompletedEvent):
            ended = ended or event.finish_reason is not None
        elif isinstance(event, LLMStreamChunkEvent) and source is model:
            if event.tool_call and event.tool_call.id:
                call_ids.setdefault(event.tool_call.index, event.tool_call.id)
            elif narrator and not event.tool_call:
                narrator.hear(event.chunk)

    add_stream_sink(listen)
    # One verbose crew would print every run's chunks, mixed, on the worker's terminal.
    set_suppress_console_output(True)
    with call_stream_override(model, True):
        answer = call()
    if not ended:
        raise Unfinished
    current_attempt().check_finished()  # LiteLLM makes up an end for a stream that has none.
    if isinstance(model, LLM) and isinstance(answer, list):
        for tool_call in answer:  # CrewAI leaves the ids out of LiteLLM's streamed calls.
            tool_call.id = tool_call.id or call_ids.get(getattr(tool_call, "index", -1))
    return answer


def _comes_from(model: BaseLLM, package: str) -> bool:
    return any(kind.__module__.startswith(package) for kind in type(model).__mro__)
