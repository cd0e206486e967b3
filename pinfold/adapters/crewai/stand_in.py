"""A stand-in, such as a scripted model, as a model of CrewAI."""

import json
from collections.abc import Callable
from typing import Any

from crewai import BaseLLM
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import PrivateAttr

from pinfold.app.stand_in import CallTool, HandOff, StandIn, Turn
from pinfold.model.errors import Invalid

_DELEGATE = "delegate_work_to_coworker"


class StandInLLM(BaseLLM):
    """It keeps no position of its own, and so picks up from any conversation."""

    _stand_in: StandIn = PrivateAttr()
    _role_of: Callable[[str], str] = PrivateAttr()

    @classmethod
    def of(cls, stand_in: StandIn, role_of: Callable[[str], str]) -> "StandInLLM":
        """`role_of` gives what CrewAI calls the member that a script knows by a name."""
        model = cls(model="stand-in", context_window_size=1_000_000_000)
        model._stand_in, model._role_of = stand_in, role_of
        return model

    def supports_function_calling(self) -> bool:
        return True

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise Invalid("a stand-in answers only as a step of a run")

    async def answer(self, speaker: str, messages: list[Any], tools: list[Any] | None) -> Any:
        asked = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
        since = messages[asked + 1 :]
        turn = Turn(
            agent=speaker,
            instructions=messages[0]["content"],
            input=messages[asked]["content"],
            results=tuple(message["content"] for message in since if message["role"] == "tool"),
            step=sum(message["role"] == "assistant" for message in since),
        )
        move = await self._stand_in.move(turn)
        if isinstance(move, str):
            return move
        if not tools:
            raise Invalid(f"the script of {speaker} calls a tool or hands off, but CrewAI has offered it no tools")
        calls = [self._as_call(action, turn, tools) for action in move]
        return [
            {"id": f"call_{len(messages)}_{index}", "function": {"name": call.tool, "arguments": call.arguments}}
            for index, call in enumerate(calls)
        ]

    def _as_call(self, action: CallTool | HandOff, turn: Turn, tools: list[Any]) -> CallTool:
        if isinstance(action, CallTool):
            return CallTool(sanitize_tool_name(action.tool), action.arguments)
        if all(tool["function"]["name"] != _DELEGATE for tool in tools):
            raise Invalid(f"{turn.agent} cannot delegate to {action.agent!r}", "Give it `allow_delegation=True`.")
        request = {"task": turn.input, "context": "", "coworker": self._role_of(action.agent)}
        return CallTool(_DELEGATE, json.dumps(request | json.loads(action.arguments)))
