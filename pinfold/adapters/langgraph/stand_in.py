"""A stand-in, such as a scripted model, in the place of any LangChain chat model."""

import json
from contextlib import suppress
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import default_tool_parser
from langchain_core.outputs import ChatGeneration, ChatResult

from pinfold.app.stand_in import CallTool, HandOff, StandIn, Turn

_SPEAKER = "stand_in_for"


async def stand_in_result(
    stand_in: StandIn, speaker: str, messages: list[BaseMessage], options: dict[str, Any]
) -> ChatResult:
    """It keeps no position of its own. Its messages say whose they are, so it picks up from any conversation."""
    move = await stand_in.move(_turn(speaker, messages))
    message = AIMessage(move if isinstance(move, str) else "", id=str(uuid4()), response_metadata={_SPEAKER: speaker})
    if not isinstance(move, str):
        message.tool_calls, message.invalid_tool_calls = default_tool_parser([_call(action) for action in move])
    elif options.get("response_format"):
        with suppress(ValueError):  # `with_structured_output` looks here for what the provider's client has parsed.
            message.additional_kwargs["parsed"] = json.loads(move)
    return ChatResult(generations=[ChatGeneration(message=message)])


def _turn(speaker: str, messages: list[BaseMessage]) -> Turn:
    asked = max((index for index, each in enumerate(messages) if isinstance(each, HumanMessage)), default=-1)
    since = messages[asked + 1 :]
    return Turn(
        agent=speaker,
        instructions="\n\n".join(each.text for each in messages if isinstance(each, SystemMessage)),
        input=str(messages[asked].text) if asked >= 0 else "",
        results=tuple(str(each.text) for each in since if isinstance(each, ToolMessage)),
        step=sum(each.response_metadata.get(_SPEAKER) == speaker for each in since),
    )


def _call(action: CallTool | HandOff) -> dict[str, Any]:
    """LangGraph has no handoffs of its own. By custom they are tools of this name."""
    call = CallTool(f"transfer_to_{action.agent}", action.arguments) if isinstance(action, HandOff) else action
    return {"id": f"call_{uuid4().hex}", "function": {"name": call.tool, "arguments": call.arguments}}
