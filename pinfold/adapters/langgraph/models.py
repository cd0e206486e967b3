"""What takes the place of the methods through which every call of a LangChain chat model goes."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.outputs import ChatResult

from pinfold.adapters.langgraph.deploys import as_recorded
from pinfold.adapters.langgraph.message_ids import with_distinct_call_ids
from pinfold.adapters.langgraph.places import PLACE, named, renewals
from pinfold.adapters.langgraph.refusals import check_model
from pinfold.adapters.langgraph.speaking import is_guarded, is_heard, is_silent, say_at_once, spoken
from pinfold.adapters.langgraph.stand_in import stand_in_result
from pinfold.adapters.langgraph.values import essence, read, written
from pinfold.app.acting import holding
from pinfold.app.model_attempts import Unfinished, current_attempt
from pinfold.app.stand_in import StandIn
from pinfold.app.stepping import Say, Stepping
from pinfold.app.strays import stepping_for
from pinfold.app.threads import blocking, invoke
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Invalid

Generate = Callable[..., Awaitable[Any]]
_NAME_FIELDS = ("model_name", "model", "model_id")
_ASKING = ContextVar("pinfold_asking", default=False)
"""Inside a governed call, where a model that wraps another may call that one."""


def generate(native: Callable[..., Any], model: BaseChatModel, messages: list[BaseMessage], **options: Any) -> Any:
    if _ASKING.get() or (now := stepping_for(type(model).__name__)) is None:
        return native(model, messages, **options)
    return blocking(_ask(now, partial(invoke, native), model, messages, options))


async def agenerate(native: Generate, model: BaseChatModel, messages: list[BaseMessage], **options: Any) -> Any:
    if _ASKING.get() or (now := stepping_for(type(model).__name__)) is None:
        return await native(model, messages, **options)
    return await _ask(now, native, model, messages, options)


def should_stream(native: Callable[..., bool], model: BaseChatModel, **options: Any) -> bool:
    """`stream` would go straight to the provider. Told no, it makes an ordinary call and yields one chunk."""
    if is_heard(options.get("run_manager")):
        return native(model, **{"stream": True, **options})
    return (_ASKING.get() or stepping_for(type(model).__name__) is None) and native(model, **options)


async def _ask(
    now: Stepping, native: Generate, model: BaseChatModel, messages: list[BaseMessage], options: dict[str, Any]
) -> ChatResult:
    check_model(model, options)
    place = PLACE.get()
    speaker = place.invocation.speaker if place else now.caller.agent
    replacement = now.catalog.adapter(now.caller.agent).model if now.catalog else None

    may_stream = True

    async def ask(chosen: BaseChatModel, advised: list[BaseMessage], say: Say | None) -> ChatResult:
        nonlocal may_stream

        async def request(model: BaseChatModel, **options: Any) -> Any:
            return await native(model, advised, **options)

        if not (say and may_stream):
            result: ChatResult = await request(chosen, **options)
            if say:
                say_at_once(result, say)
            return result
        result = await spoken(request, chosen, say, options)
        try:
            current_attempt().check_finished()
        except Unfinished:
            may_stream = False  # Some servers never mark the end of a stream.
            raise
        return result

    async def call(advice: list[str], say: Say | None) -> Any:
        advised, say = _advised(messages, advice), None if is_silent(options) else say
        if isinstance(replacement, StandIn):
            result = await stand_in_result(replacement, speaker, advised, options)
            if say:
                say_at_once(result, say, by_word=not model._streaming_disabled(**options))
        else:
            with holding(_ASKING, True):
                chosen = _renamed(model, replacement) if replacement else model
                # An ordinary answer states its usage unasked, so one that Pinfold turns into a stream must too.
                if getattr(chosen, "stream_usage", False) is None and (say or current_attempt().counted):
                    chosen = chosen.model_copy(update={"stream_usage": True})
                result = await ask(_without_retries(chosen), advised, say)
            _report(model, result)
        return written(with_distinct_call_ids(result, name), f"the answer of {type(model).__name__}")

    def scope_for(name: str) -> Stepping:
        return named(now, name, renewals(name))

    def has_ended(name: str) -> bool:
        step = scope_for(name).steps.name(now.caller.agent, "step", "model", speaker)
        return now.has_step(place.tries.name(step) if place else step)

    # The whole question tells apart the calls that a node makes at once with the same conversation.
    said, asked = essence(messages), {key: value for key, value in options.items() if key != "run_manager"}
    question = fingerprint([essence(getattr(model, _name_field(model) or "name")), said, essence(asked)])
    conversation = fingerprint(speaker, said[_instructions_in(messages) :] or said)
    # Not by the question, since the attempt that a deploy cut off must still be charged, and its text withdrawn.
    speech = now.steps.name("speech", conversation)
    name = as_recorded(now, conversation, now.steps.name("model", question), has_ended)
    key, answer = place.deeds.answer_to(conversation, question) if place and place.deeds else ("", None)
    latest = getattr(now.steps, "latest", None)
    # An answer of an earlier turn gives way like any other, once the node has choked on it.
    if answer is None or renewals(name):
        billed = None if isinstance(replacement, StandIn) else [messages, options.get("tools")]
        answer = await scope_for(name).ask_model(speaker, call, guarded=is_guarded(place), speech=speech, asked=billed)
    if place:
        place.last_answer = name, latest
        if place.deeds:
            place.deeds.note_answer(conversation, key, answer)
    result: ChatResult = read(answer)
    return result


def _instructions_in(messages: list[BaseMessage]) -> int:
    """How many system messages come first."""
    return next((at for at, each in enumerate(messages) if not isinstance(each, SystemMessage)), len(messages))


def _report(model: BaseChatModel, result: ChatResult) -> None:
    """Each of several generations has the usage of the whole answer."""
    usages = [getattr(each.message, "usage_metadata", None) or {} for each in result.generations]
    has_cache = model.cache is not False and (model.cache or get_llm_cache()) is not None
    if has_cache and any(each.get("total_cost") == 0 for each in usages):  # So LangChain marks what its cache gave.
        return
    usages.append((result.llm_output or {}).get("token_usage") or {})
    tokens = max((each.get("total_tokens") or 0 for each in usages if isinstance(each, dict)), default=0)
    current_attempt().report(tokens, [each.message for each in result.generations])


def _advised(messages: list[BaseMessage], advice: list[str]) -> list[BaseMessage]:
    """In the system message, since some providers take only one, and only at the start."""
    if not advice:
        return messages
    text = "\n\n".join(advice)
    if not (messages and isinstance(first := messages[0], SystemMessage)):
        return [SystemMessage(text), *messages]
    own = first.content
    content = f"{own}\n\n{text}" if isinstance(own, str) else [*own, {"type": "text", "text": text}]
    return [first.model_copy(update={"content": content}), *messages[1:]]


def _without_retries(model: BaseChatModel) -> BaseChatModel:
    """Those of an OpenAI client, which would multiply Pinfold's. A client of the user's own making is left alone."""
    clients = {}
    for root, part in (("root_client", "client"), ("root_async_client", "async_client")):
        resource: Any = vars(model).get(part)
        if type(resource).__module__.startswith("openai.resources.") and resource._client is vars(model).get(root):
            clients[root] = vars(model)[root].with_options(max_retries=0)
            clients[part] = type(resource)(clients[root])
    return model.model_copy(update=clients) if clients else model


def _name_field(model: BaseChatModel) -> str | None:
    return next((each for each in _NAME_FIELDS if each in type(model).model_fields), None)


def _renamed(model: BaseChatModel, name: str) -> BaseChatModel:
    """The same provider's, since the tools that are bound to it are already in that provider's format."""
    if field := _name_field(model):
        return model.model_copy(update={field: name})
    raise Invalid(f"{type(model).__name__} has no model name to replace with {name!r}", "Use a provider's chat model.")
