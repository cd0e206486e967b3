"""What takes the place of `BaseTool.run` and `arun`, through which every call of a LangChain tool goes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import Command

from pinfold.adapters.langgraph.calls import Call, NoResult, Prepared
from pinfold.adapters.langgraph.flags import needs_approval
from pinfold.adapters.langgraph.handoffs import follow
from pinfold.adapters.langgraph.places import PLACE, Place
from pinfold.adapters.langgraph.tool_nodes import call_ids
from pinfold.adapters.langgraph.tools import capability_of, prepare
from pinfold.app.acting import acting
from pinfold.app.stepping import Stepping
from pinfold.app.strays import stepping_for
from pinfold.app.threads import blocking
from pinfold.model.errors import Denied, LimitExceeded
from pinfold.swarm.recalling import filled

_REFUSALS = (Denied, NoResult, LimitExceeded)


def run(native: Callable[..., Any], tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if (gated := _gated(tool, tool_input, kwargs.get("tool_call_id"))) is None:
        return native(tool, tool_input, *args, **kwargs)
    try:
        return native(gated, tool_input, *args, **kwargs)
    except _REFUSALS as refusal:
        return gated.answer(refusal)


async def arun(native: Callable[..., Any], tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if (gated := _gated(tool, tool_input, kwargs.get("tool_call_id"))) is None:
        return await native(tool, tool_input, *args, **kwargs)
    try:
        return await native(gated, tool_input, *args, **kwargs)
    except _REFUSALS as refusal:
        return gated.answer(refusal)


def _gated(tool: BaseTool, given: Any, call_id: str | None) -> "_Gated | None":
    if now := stepping_for(tool.name):
        return _Gated(now, tool, given, call_id)
    if capability_of(tool):
        acting()  # Raises, as it does for a plain function that needs a capability.
    return None


class _Gated:
    """The tool as LangChain's own `run` sees it, which so still does the callbacks, error handling and formatting."""

    def __init__(self, now: Stepping, tool: BaseTool, given: Any, call_id: str | None) -> None:
        known = now.tool(tool)
        self._recorded = replace(known, capability=capability_of(tool) or known.capability)
        self._now = now
        self._tool = tool
        self._given = given
        self._call_id = call_id
        self._for_model = call_id is not None or _model_asked_for(tool.name, given)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def answer(self, refusal: Exception) -> Any:
        """A model is told, and carries on. Code that called the tool for itself must not take this for a result."""
        if not self._for_model:
            raise refusal
        if self._call_id is None:
            return str(refusal)
        return ToolMessage(str(refusal), tool_call_id=self._call_id, name=self._tool.name, status="error")

    def _to_args_and_kwargs(self, *_: Any) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def _run(self, run_manager: Any) -> Any:
        return blocking(self._call(run_manager, ensure_config()))

    async def _arun(self, run_manager: Any) -> Any:
        return await self._call(run_manager, ensure_config())

    async def _call(self, manager: Any, config: RunnableConfig) -> Any:
        tool, given, place = self._tool, self._given, PLACE.get()

        def prepared(shown: dict[str, Any]) -> Prepared:
            return prepare(tool, filled(given, shown) if shown else given, self._call_id, manager, self._for_model)

        call = Call(self._recorded, prepared, config)
        visible = tool._filter_injected_args(given) if isinstance(given, dict) else given
        is_flagged = await needs_approval(self._now, place, self._call_id)
        result = await call.make(self._now, visible, _position(place, self._call_id), self._call_id, is_flagged)
        for each in result if isinstance(result, list) else [result]:
            if place and isinstance(each, Command):
                await follow(self._now, place, each)
        return result


def _position(place: Place | None, call_id: str | None) -> str | None:
    """A tool node's call is named by its id, which is the same in every turn of a thread."""
    return call_id if place and call_ids(place).count(call_id) == 1 else None


def _model_asked_for(name: str, given: Any) -> bool:
    """Whether a tool node written by hand is passing on the arguments of a call in its state's latest messages."""
    state = place.task.input if (place := PLACE.get()) else None
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    if not isinstance(messages, list):
        return False
    latest = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
    return latest is not None and any(call["name"] == name and call["args"] is given for call in latest.tool_calls)
