"""A stand-in, such as a scripted model, as a model of the SDK."""

import re
import secrets
from collections.abc import AsyncIterator
from types import SimpleNamespace
from typing import Any

from agents import Handoff, ItemHelpers, Model, ModelResponse, Usage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from pinfold.app.stand_in import CallTool, HandOff, StandIn, Turn
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Invalid, nearest


class StandInModel(Model):
    """It keeps no position of its own. Its calls' ids record the step, so it picks up from any conversation."""

    def __init__(self, stand_in: StandIn, agent: str) -> None:
        self._stand_in = stand_in
        self._agent = agent
        self._prefix = f"call_{fingerprint(agent)[:8]}_"

    async def get_response(  # type: ignore[override]
        self, system_instructions: str | None, input: Any, *_: Any, handoffs: list[Handoff[Any, Any]], **__: Any
    ) -> ModelResponse:
        items = [{"role": "user", "content": input}] if isinstance(input, str) else list(input)
        turn = self._turn(system_instructions or "", items)
        move = await self._stand_in.move(turn)
        output: list[Any]
        unique = secrets.token_hex(6)  # Of two items with one id, the SDK keeps only the later.
        if isinstance(move, str):
            text = ResponseOutputText(type="output_text", text=move, annotations=[])
            output = [
                ResponseOutputMessage(
                    id=f"msg_{unique}", type="message", role="assistant", status="completed", content=[text]
                )
            ]
        else:
            output = [
                self._call(action, f"{self._prefix}{turn.step}_{unique}_{index}", handoffs)
                for index, action in enumerate(move)
            ]
        return ModelResponse(output=output, usage=Usage(requests=1), response_id=None)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """A word at a time. Only `streamed` reads these events, so they hold no more than it needs."""
        output = (await self.get_response(*args, **kwargs)).output
        for word in re.findall(r"\s*\S+|\s+", ItemHelpers.extract_text(output[0]) or "") if output else ():
            yield SimpleNamespace(type="response.output_text.delta", delta=word)
        whole = SimpleNamespace(id=None, output=output, usage=None)
        yield SimpleNamespace(type="response.completed", response=whole)

    def _turn(self, instructions: str, items: list[dict[str, Any]]) -> Turn:
        asked = max((index for index, item in enumerate(items) if item.get("role") == "user"), default=-1)
        since = items[asked + 1 :]
        own = (re.match(rf"{self._prefix}(\d+)", item.get("call_id", "")) for item in since)
        return Turn(
            agent=self._agent,
            instructions=instructions,
            input=_text(items[asked]["content"]) if asked >= 0 else "",
            results=tuple(_text(item["output"]) for item in since if item.get("type") == "function_call_output"),
            step=max((int(found[1]) + 1 for found in own if found), default=0),
        )

    def _call(self, action: CallTool | HandOff, call_id: str, handoffs: list[Handoff[Any, Any]]) -> Any:
        if isinstance(action, HandOff):
            offered = {handoff.agent_name: handoff.tool_name for handoff in handoffs}
            if action.agent not in offered:
                raise Invalid(f"{self._agent} has no handoff to {action.agent!r}", nearest(action.agent, offered))
            action = CallTool(offered[action.agent], action.arguments)
        return ResponseFunctionToolCall(
            type="function_call", call_id=call_id, name=action.tool, arguments=action.arguments
        )


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
