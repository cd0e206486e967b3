"""Saying a chat model's text as it comes."""

import copy
import re
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatResult
from langgraph.constants import TAG_NOSTREAM

from pinfold.adapters.langgraph.places import Place
from pinfold.app.stepping import Say

_AFTERWARDS = (".after_model", ".after_agent")
# LangChain's own middleware that comes after the model, and leaves its text alone.
_HARMLESS = {
    "HumanInTheLoopMiddleware",
    "ModelCallLimitMiddleware",
    "ShellToolMiddleware",
    "TodoListMiddleware",
    "ToolCallLimitMiddleware",
}


class _Listener(BaseCallbackHandler):
    run_inline = True
    raise_error = True

    def __init__(self, say: Say) -> None:
        self.has_said = False
        self._say = say

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if text := str(chunk.message.text) if chunk is not None else token:
            self.has_said = True
            self._say(text)


def is_heard(run_manager: Any) -> bool:
    return run_manager is not None and any(isinstance(each, _Listener) for each in run_manager.handlers)


def is_silent(options: dict[str, Any]) -> bool:
    return TAG_NOSTREAM in getattr(options.get("run_manager"), "tags", ())


def is_guarded(place: Place | None) -> bool:
    """Whether middleware gets to judge the answer, which is how LangChain's agents have output guardrails."""
    while place:
        for name, node in place.invocation.graph.nodes.items():
            if name.endswith(_AFTERWARDS) and _may_judge(node.bound):
                return True
        place = place.invocation.outer
    return False


async def spoken(
    native: Callable[..., Awaitable[ChatResult]], model: BaseChatModel, say: Say, options: dict[str, Any]
) -> ChatResult:
    """A model that does not stream has its text said whole, as LangGraph's own stream of messages has it."""
    listener = _Listener(say)
    # The pieces of several answers would come mixed.
    if (manager := options.get("run_manager")) and (options.get("n") or getattr(model, "n", None) or 1) == 1:
        options = {**options, "run_manager": (manager := copy.copy(manager))}
        manager.handlers = [*manager.handlers, listener]
    result = await native(model, **options)
    if not listener.has_said:
        say_at_once(result, say)
    return result


def say_at_once(result: ChatResult, say: Say, by_word: bool = False) -> None:
    text = str(result.generations[0].message.text) if result.generations else ""
    for piece in re.findall(r"\s*\S+|\s+" if by_word else r"(?s).+", text):
        say(piece)


def _may_judge(body: object) -> bool:
    hook = getattr(body, "func", None) or getattr(body, "afunc", None)
    middleware = getattr(hook, "__self__", None)
    kind = type(middleware)
    if not kind.__module__.startswith("langchain.agents.middleware."):
        return True
    return kind.__name__ not in _HARMLESS and getattr(middleware, "apply_to_output", True)
