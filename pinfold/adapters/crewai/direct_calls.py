"""A tool or a model that the user's own code calls. While an agent is acting it is governed, as that agent's."""

import inspect
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from crewai import BaseLLM
from crewai.tools import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool
from pydantic_core import to_jsonable_python

from pinfold.adapters.crewai import tools
from pinfold.adapters.crewai.copying import Copier
from pinfold.adapters.crewai.models import SteppedLLM
from pinfold.adapters.crewai.patching import hook, hook_family
from pinfold.adapters.crewai.refusals import check_model
from pinfold.adapters.crewai.roster import roster_of
from pinfold.adapters.crewai.sources import DELEGATION_TOOLS
from pinfold.adapters.crewai.work import ASKING, kicked_off, now
from pinfold.app.acting import acting
from pinfold.app.strays import follow_threads, stepping_for
from pinfold.app.threads import blocking, invoke
from pinfold.app.verbs import call
from pinfold.model.errors import Invalid

Native = Callable[..., Any]
_MODEL_OPTIONS = tuple(inspect.signature(BaseLLM.call).parameters)[1:]


def guard() -> None:
    follow_threads()
    hook_family(BaseTool, run=_run, arun=_arun)
    hook_family(BaseLLM, call=_call, acall=_acall)
    for method in ("invoke", "ainvoke"):
        hook(CrewStructuredTool, method, _invoke)


def _run(native: Native, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if not _needs_gate(tool):
        return native(tool, *args, **kwargs)
    return blocking(_through_gate(tool, "run", args, kwargs))


async def _arun(native: Native, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if not _needs_gate(tool):
        return await native(tool, *args, **kwargs)
    return await _through_gate(tool, "arun", args, kwargs)


def _invoke(native: Native, structured: CrewStructuredTool, /, *args: Any, **kwargs: Any) -> Any:
    if _needs_gate(structured._original_tool):
        raise Invalid(
            f"{structured.name} was invoked as a structured tool, which Pinfold cannot govern",
            "Call `run` on a `BaseTool`.",
        )
    return native(structured, *args, **kwargs)


def _needs_gate(tool: Any) -> bool:
    if type(tool) in (tools.GatedTool, *DELEGATION_TOOLS):
        return False
    if stepping_for(getattr(tool, "name", "a tool")):
        return True
    if isinstance(tool, BaseTool) and tools.capability_of(tool):
        acting()  # Raises, as it does for a plain function that needs a capability.
    return False


async def _through_gate(tool: BaseTool, entrance: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    governed, names = tools.tool_of(tool, entrance), tools.parameters_of(tool)
    now().tool(tool)  # Raises unless the app has it.
    if len(args) > len(names):
        raise Invalid(f"{tool.name} was given more arguments than it has names for", "Pass them by name.")
    return await call(governed, **dict(zip(names, args, strict=False)), **kwargs)


def _call(native: Native, model: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    if not _needs_step(model):
        return native(model, *args, **kwargs)
    return copy_context().run(_as_step, model, args, kwargs)


async def _acall(native: Native, model: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    if not _needs_step(model):
        return await native(model, *args, **kwargs)
    return await invoke(_as_step, model, args, kwargs)


def _needs_step(model: BaseLLM) -> bool:
    return not (isinstance(model, SteppedLLM) or ASKING.get()) and stepping_for(model.model) is not None


def _as_step(model: BaseLLM, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    options = dict(zip(_MODEL_OPTIONS, args, strict=False), **kwargs)
    check_model(f"the model {model.model}", model, options)
    # Named by what is asked, since code may make several calls at once.
    scope = now().within("model", to_jsonable_python(options.get("messages"), fallback=repr))
    with kicked_off(scope):
        return Copier(roster_of(scope)).model(model, scope.caller.agent).call(**options)
