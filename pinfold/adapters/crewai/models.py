"""What stands in for an agent's model, so that each call is a step."""

import asyncio
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from crewai import LLM, BaseLLM
from crewai.hooks.dispatch import HookAborted, InterceptionPoint
from crewai.llms.base_llm import (
    EmptyLLMResponseError,
    LLMCallBlockedError,
    MissingAPIKeyError,
    call_stop_override,
    call_stream_override,
)
from crewai.utilities.agent_utils import (
    extract_tool_call_info,
    is_context_length_exceeded,
    is_native_tool_calling_unsupported_error,
    is_tool_call_list,
)
from crewai.utilities.exceptions.context_window_exceeding_exception import LLMContextLengthExceededError
from crewai.utilities.i18n import I18N_DEFAULT
from crewai.utilities.message_utils import message_content_text
from crewai.utilities.rpm_controller import RPMController
from pydantic import BaseModel, PrivateAttr, ValidationError
from pydantic_core import to_jsonable_python

from pinfold.adapters.crewai import hooks
from pinfold.adapters.crewai.cloning import bare_copy
from pinfold.adapters.crewai.governed import GovernedAgent
from pinfold.adapters.crewai.narration import Narrator
from pinfold.adapters.crewai.results import dumped, parsed
from pinfold.adapters.crewai.stand_in import StandInLLM
from pinfold.adapters.crewai.streaming import can_stream, streamed
from pinfold.adapters.crewai.usage import counted
from pinfold.adapters.crewai.work import ASKING, current_work, is_at_work, now, settle
from pinfold.app.model_attempts import Unfinished, current_attempt
from pinfold.app.model_retries import Rejection
from pinfold.app.stepping import Say
from pinfold.app.threads import invoke
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Invalid
from pinfold.model.raised import blame

_CHARACTERS_PER_TOKEN = 4
# Errors that CrewAI itself has an answer to, such as summarising or calling tools by text.
_HANDLED: dict[str, type[Exception]] = {
    "too_long": LLMContextLengthExceededError,
    "no_tools": ValueError,
    "empty": EmptyLLMResponseError,
    "blocked": LLMCallBlockedError,
    "aborted": HookAborted,
    "unstructured": ValueError,
}


@dataclass
class _Request:
    messages: list[Any]
    options: dict[str, Any]
    spoken: bool
    """Its text is for the run's client."""
    may_stream: bool


class SteppedLLM(BaseLLM):
    _inner: BaseLLM = PrivateAttr()
    _speaker: str = PrivateAttr()
    _first_name: str = PrivateAttr()
    """By which the run first knew the speaker."""
    _limiter: RPMController | None = PrivateAttr()

    @classmethod
    def of(cls, inner: BaseLLM, speaker: str, first_name: str, limiter: RPMController | None) -> "SteppedLLM":
        inner = inner._inner if isinstance(inner, SteppedLLM) else inner
        stepped = cls(model=inner.model, provider=inner.provider, stop=list(inner.stop))
        stepped._inner, stepped._speaker, stepped._first_name, stepped._limiter = inner, speaker, first_name, limiter
        return stepped

    def supports_function_calling(self) -> bool:
        """A recorded answer is read as it was written, with native calls or as text, whatever the model now is."""
        if is_at_work() and (first := now().noted(_mode_name(current_work().conversation.next_turn))) is not None:
            return bool(first)
        return hasattr(self._inner, "supports_function_calling") and bool(self._inner.supports_function_calling())

    def supports_stop_words(self) -> bool:
        return self._inner.supports_stop_words()

    def get_context_window_size(self) -> int:
        return self._inner.get_context_window_size()

    def get_input_tokens_count(self, messages: Any, tools: Any = None, response_model: Any = None) -> int:
        """An estimate, the same after a restart. Some providers would count over the network, outside any step."""
        texts = [messages] if isinstance(messages, str) else map(message_content_text, messages)
        return sum(map(len, texts)) // _CHARACTERS_PER_TOKEN

    def call(self, messages: Any, *_: Any, **options: Any) -> Any:
        return self._step(messages, options, ())

    async def acall(self, messages: Any, *_: Any, **options: Any) -> Any:
        """CrewAI summarises the parts of a long conversation at once, so their order cannot name them."""
        # This is a loop of CrewAI's own. `invoke` would bring the step here, and not to the worker's.
        return await asyncio.to_thread(self._step, messages, options, (str(messages),))

    def _step(self, messages: Any, options: dict[str, Any], intent: tuple[str, ...]) -> Any:
        conversation = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        shape = options.get("response_model") or getattr(self._inner, "response_format", None)
        voice = current_work().voice if _is_agents_turn(conversation, options) else None
        spoken, may_stream = bool(voice and not shape), can_stream(self._inner, options.get("tools"))
        ask = partial(self._ask, _Request(conversation, options, spoken, may_stream))
        guarded = bool(voice and (voice.guarded or hooks.registered(InterceptionPoint.POST_MODEL_CALL)))
        speech = voice.next_call() if voice else None
        billed = None if isinstance(self._inner, StandInLLM) else [conversation, options.get("tools")]
        is_turn = bool(options.get("from_agent")) or _demands_an_answer(conversation)
        step = self._name(conversation, is_turn, intent)
        if is_turn:
            hooks.pass_model_point(InterceptionPoint.PRE_MODEL_CALL)
        reply = settle(now().named(step).ask_model(self._speaker, ask, guarded=guarded, speech=speech, asked=billed))
        if is_turn:
            _enter_turn(step, reply, bool(options.get("tools")))
        for kind, count in reply.get("usage", {}).items():
            self._token_usage[kind] = self._token_usage.get(kind, 0) + count
        if "fault" in reply:
            if reply["fault"] == "too_long":
                current_work().kickoff.too_long = step
            raise blame(_HANDLED[reply["fault"]](reply["text"]), step)
        if "parts" in reply:
            from google.genai.types import Part  # type: ignore[import-not-found,import-untyped,unused-ignore]

            return [Part.model_validate_json(part) for part in reply["parts"]]
        if "structured" in reply:
            return parsed(shape, reply["structured"]) or reply["structured"]
        return reply["answer"]

    def _name(self, messages: list[Any], is_turn: bool, format_1_intent: tuple[str, ...]) -> str:
        """The id of a call's step."""
        steps = now().steps
        by_place = steps.name(now().caller.agent, "step", "model", self._first_name, *format_1_intent)
        if now().has_step(by_place):  # Only format 1 wrote these.
            return by_place
        if is_turn:
            return current_work().conversation.next_turn
        said = [message for message in messages if message.get("role") != "system"]
        return steps.name("model call", self._first_name, to_jsonable_python(said, fallback=repr))

    async def _ask(self, request: _Request, advice: list[str], say: Say | None) -> dict[str, Any]:
        messages, options = _advised(request.messages, advice), request.options
        narrator = None
        if say and request.spoken:
            narrator = Narrator(say, messages, self.stop_sequences, bool(options.get("tools")))
        if isinstance(self._inner, StandInLLM):
            answer = await self._inner.answer(self._speaker, messages, options.get("tools"))
            if narrator and isinstance(answer, str):
                for word in re.findall(r"\s*\S+", answer):
                    narrator.hear(word)
                narrator.finish(answer)
            return {"answer": answer, "usage": {"successful_requests": 1}}
        try:
            return await invoke(self._ask_provider, messages, request, narrator)  # type: ignore[no-any-return]
        except Unfinished:
            request.may_stream = False  # Some servers never mark the end of a stream.
            raise
        except MissingAPIKeyError as error:
            raise Invalid(f"the model of {self._speaker} has no key", f"Set {error.env_var}.") from None
        except Exception as error:
            if fault := _fault(error, options):
                return {"fault": fault, "text": str(getattr(error, "model" if fault == "empty" else "reason", error))}
            raise

    def _ask_provider(self, messages: list[Any], request: _Request, narrator: Narrator | None) -> dict[str, Any]:
        if self._limiter:
            self._limiter.check_or_wait()
        ASKING.set(True)  # For this thread's own copy of the context.
        model = _for_one_call(self._inner)
        call = partial(model.call, messages, **request.options)
        with counted() as usage, call_stop_override(model, self.stop_sequences), call_stream_override(model, False):
            answer = streamed(model, call, narrator) if request.may_stream and (narrator or model.stream) else call()
        current_attempt().report(usage["total_tokens"], answer)
        if narrator:
            narrator.finish(answer)
        self._inner = model  # Some providers keep a call's reasoning for the next.
        return {**_as_json(answer), "usage": dict(usage)}


def _is_agents_turn(messages: list[Any], options: dict[str, Any]) -> bool:
    """Not a converter's, planner's, summary's or guardrail's call, nor one that the user's code makes."""
    return isinstance(options.get("from_agent"), GovernedAgent) or _demands_an_answer(messages)


def _demands_an_answer(messages: list[Any]) -> bool:
    """After `max_iter` turns CrewAI does, and does not say for whom."""
    return bool(messages) and messages[-1].get("content") == I18N_DEFAULT.errors("force_final_answer")


def _enter_turn(step: str, reply: dict[str, Any], is_native: bool) -> None:
    conversation = current_work().conversation
    if conversation.is_opening:  # Only then does CrewAI choose how tools are called.
        now().note(_mode_name(conversation.next_turn), is_native)
    conversation.answer(step, reply)
    if isinstance(reply.get("answer", reply.get("structured")), str):
        hooks.pass_model_point(InterceptionPoint.POST_MODEL_CALL)


def _mode_name(turn: str) -> str:
    return fingerprint("calls tools natively", turn)


def _advised(messages: list[Any], advice: list[str]) -> list[Any]:
    if not advice:
        return list(messages)
    # Some models take no system message, and CrewAI then puts the instructions in the first one.
    first, *rest = messages
    content = first.get("content") or ""
    text = "\n\n".join(advice)
    more = f"{content}\n\n{text}" if isinstance(content, str) else [*content, {"type": "text", "text": text}]
    return [{**first, "content": more}, *rest]


def _for_one_call(original: BaseLLM) -> BaseLLM:
    """With a token count of its own, and without the client's retries, which would multiply Pinfold's."""
    if not type(original).__module__.startswith("crewai."):
        return original  # The user's own class, which may keep anything on itself.
    model: Any = bare_copy(original, type(original))
    model._token_usage = dict.fromkeys(original._token_usage, 0)
    is_native = type(model).__module__.startswith("crewai.llms.providers.")
    if isinstance(model, LLM):
        model.additional_params = {**model.additional_params, "max_retries": 0}
    elif is_native and hasattr(client := model._get_sync_client(), "with_options"):
        model._client = client.with_options(max_retries=0)
    return model  # type: ignore[no-any-return]


def _fault(error: Exception, options: dict[str, Any]) -> str | None:
    if isinstance(error, LLMContextLengthExceededError) or is_context_length_exceeded(error):
        return "too_long"
    if options.get("tools") and is_native_tool_calling_unsupported_error(error):
        return "no_tools"
    for fault in ("empty", "blocked", "aborted"):
        if isinstance(error, _HANDLED[fault]):
            return fault
    misfit = isinstance(error, ValidationError) or Rejection.behind(error).status == 400
    return "unstructured" if misfit and options.get("response_model") else None


def _as_json(answer: Any) -> dict[str, Any]:
    if isinstance(answer, BaseModel):
        return {"structured": dumped(answer)}
    if not (isinstance(answer, list) and is_tool_call_list(answer)):
        return {"answer": str(answer) if answer else ""}
    if all(type(call).__qualname__ == "Part" for call in answer):
        return {"parts": [part.model_dump_json() for part in answer]}  # Gemini wants its own calls back, as signed.
    calls = filter(None, map(extract_tool_call_info, answer))
    return {"answer": [{"id": id, "function": {"name": name, "arguments": given}} for id, name, given in calls]}
