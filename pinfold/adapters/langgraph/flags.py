"""LangChain's `HumanInTheLoopMiddleware`. With no thread to stop in, a call that it flags needs a signed approval.

An agent has bound the middleware's public methods before the app loads, so these stand before the ones that they call.
"""

from collections.abc import Callable
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from pinfold.adapters.langgraph.places import PLACE, Place, first_value
from pinfold.app.stepping import Stepping

MODULE = "langchain.agents.middleware.human_in_the_loop"


def should_interrupt(native: Callable[..., bool], middleware: Any, call: Any, *args: Any) -> bool:
    """After the model, in `batched` mode."""
    return not _goes_to_gate(middleware, call["name"]) and native(middleware, call, *args)


def reviewer_edit(native: Callable[..., Any], middleware: Any, request: ToolCallRequest) -> Any:
    """Before each call, in `batched` mode."""
    _flag(middleware, request)
    return native(middleware, request)


def resolve_per_call(native: Callable[..., Any], middleware: Any, request: ToolCallRequest) -> Any:
    """Before each call, in `per_call` mode."""
    return (request, None) if _flag(middleware, request) else native(middleware, request)


async def needs_approval(now: Stepping, place: Place | None, call_id: str | None) -> bool:
    """A tool node that waits may run again, and a `when` that then says no must not let the call pass."""
    if place is None or call_id not in place.flags:
        return False
    return bool(await first_value(now, now.steps.name("flag", call_id), place.flags[call_id]))


def _flag(middleware: Any, request: ToolCallRequest) -> bool:
    """Whether the gate takes the middleware's place for this call."""
    call, place = request.tool_call, PLACE.get()
    if place is None or not _goes_to_gate(middleware, call["name"]):
        return False
    when = middleware.interrupt_on[call["name"]].get("when")
    place.flags[call["id"]] = place.flags.get(call["id"]) or when is None or bool(when(request))
    return True


def _goes_to_gate(middleware: Any, tool: str) -> bool:
    """Only where a yes is an answer, and the call is sure to come by `_flag` and the gate. Otherwise it is a prompt."""
    place, review = PLACE.get(), middleware.interrupt_on.get(tool)
    if place is None or place.pauses or review is None or "approve" not in review["allowed_decisions"]:
        return False
    node = getattr(place.invocation.graph.nodes.get("tools"), "bound", None)
    wrappers = (middleware.wrap_tool_call, middleware.awrap_tool_call)
    return (
        isinstance(node, ToolNode)
        and tool in node.tools_by_name
        and all(wrapper.__module__ == MODULE for wrapper in wrappers)
        and f"{middleware.name}.after_model" in place.invocation.graph.nodes
    )
