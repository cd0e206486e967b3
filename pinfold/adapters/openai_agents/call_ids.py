"""Gives each of a model's tool calls an id that no other in the conversation has.

The SDK fails on an id that is empty or used again, and silently drops a call whose arguments are the same too.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from agents import Agent, Model, ModelResponse, RunContextWrapper, RunHooks
from agents.lifecycle import RunHooksBase
from openai.types.responses import ResponseFunctionToolCall
from temporalio import workflow

from pinfold.app.call_ids import unused_id


class DistinctCallIds(RunHooks[Any]):
    """Around the user's hooks, for one `Runner.run`. So it also knows the calls that a handoff's filter has hidden."""

    def __init__(self, hooks: RunHooks[Any]) -> None:
        self._hooks = hooks
        self._taken: set[str] = set()
        for name in vars(RunHooksBase):
            if name.startswith("on_") and name not in vars(DistinctCallIds):
                setattr(self, name, getattr(self._hooks, name))

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self._taken.update(item["call_id"] for item in input_items if isinstance(item, dict) and item.get("call_id"))
        # The SDK checks the ids before `on_llm_end`. A governed agent's model object is this run's own.
        if "get_response" not in vars(model := cast(Model, agent.model)):
            vars(model)["get_response"] = partial(self._answer, model.get_response)
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def _answer(self, ask: Callable[..., Awaitable[ModelResponse]], *args: Any, **kwargs: Any) -> ModelResponse:
        response = await ask(*args, **kwargs)
        for call in response.output:
            if isinstance(call, ResponseFunctionToolCall):
                id = unused_id(call.call_id, self._taken)
                # A run that is open since format 1 must go on as it went.
                if id != call.call_id and (not workflow.in_workflow() or workflow.patched("distinct-call-ids")):
                    call.call_id = id
        return response
