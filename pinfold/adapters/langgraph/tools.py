"""LangChain tools: their signatures for the gate, and the values that their functions receive."""

import inspect
import json
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForToolRun
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools.base import _get_runnable_config_param, _stringify
from langchain_core.utils.pydantic import model_json_schema
from pydantic import BaseModel, PydanticUserError, ValidationError

from pinfold.adapters.langgraph.calls import Prepared
from pinfold.adapters.langgraph.values import Unwritable, read, shown, written
from pinfold.app.adapter import Adapter
from pinfold.app.argument_patterns import check_pattern_time
from pinfold.app.threads import invoke
from pinfold.app.tools import BadArguments, BoundCall, Tool, as_received, changed_kind
from pinfold.app.verbs import chosen_capability
from pinfold.model.errors import Invalid
from pinfold.model.outcomes import keeping_result

_ENTRANCES = ("invoke", "ainvoke", "run", "arun")


def tool_of(source: BaseTool) -> Tool:
    for entrance in _ENTRANCES:
        if not getattr(source, entrance).__module__.startswith("langchain_core."):
            raise Invalid(
                f"the tool {source.name} overrides `{entrance}`, so its calls could pass by the gate",
                "Put its work in `_run` or `_arun`.",
            )

    def validate(text: str) -> BoundCall:
        prepared = prepare(source, json.loads(text))
        return prepared.bound(partial(prepared.run, ensure_config()))

    return Tool(source.name, source, _schema(source), validate, capability_of(source), restore=read)


def capability_of(tool: BaseTool) -> str | None:
    return chosen_capability(tool, getattr(tool, "func", None), getattr(tool, "coroutine", None), tool._run, tool._arun)


def identity_of(tool: object) -> Hashable:
    """Tool nodes and prebuilt agents each make a tool of their own from a plain function. It is still that function."""
    if not (isinstance(tool, BaseTool) and (function := function_of(tool))):
        return Adapter.identity_of(tool)
    identity = Adapter.identity_of(function)
    return identity if tool.name == getattr(function, "__name__", None) else (tool.name, identity)


def function_of(tool: object) -> Callable[..., Any] | None:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None)


def prepare(
    tool: BaseTool, given: Any, call_id: str | None = None, manager: Any = None, for_model: bool = False
) -> Prepared:
    """Validates as LangChain does, and once, so that the function gets the very values that are judged."""
    if isinstance(given, dict):
        given = {**_defaults(tool), **given}
        if isinstance(schema := tool.args_schema, type) and issubclass(schema, BaseModel):
            check_pattern_time(schema, given)
    try:
        args, kwargs = tool._to_args_and_kwargs(given, call_id)
    except ToolException as error:
        raise BadArguments(str(error)) from None
    named = {**dict(zip(tool.args, args, strict=False)), **tool._filter_injected_args(kwargs)}
    if args:  # LangChain passes a lone text by position, and leaves the defaults to the function.
        named = {name: each["default"] for name, each in tool.args.items() if "default" in each} | named
    else:
        _check_kinds(tool, tool._filter_injected_args(given) if isinstance(given, dict) else {}, named)

    async def run(config: RunnableConfig) -> Any:
        result = await _run(tool, args, kwargs, config, manager)
        with keeping_result(tool.name):
            try:
                return written(result, "its result")
            except Unwritable:
                if not for_model or tool.response_format != "content":
                    raise
                return _stringify(result)

    return Prepared(named, run)


def _check_kinds(tool: BaseTool, given: dict[str, Any], received: dict[str, Any]) -> None:
    """As for any tool, `true` is no amount and `"5"` is no number, unless a validator of the tool's own says so."""
    changed = [key for key in given if key in received and changed_kind(given[key], as_received(received[key]))]
    if changed and isinstance(schema := tool.args_schema, type) and issubclass(schema, BaseModel):
        try:
            schema.model_validate_json(json.dumps(shown(given)), strict=True)
        except ValidationError as error:  # It also misses the injected arguments.
            for fault in (each for each in error.errors() if each["loc"] and each["loc"][0] in changed):
                raise BadArguments(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


async def _run(tool: BaseTool, args: Any, kwargs: dict[str, Any], config: RunnableConfig, manager: Any) -> Any:
    has_async = bool(getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun))
    is_async = has_async and (manager is None or isinstance(manager, AsyncCallbackManagerForToolRun))
    method, extras = tool._arun if is_async else tool._run, {}
    if "run_manager" in inspect.signature(method).parameters:
        on_thread = not is_async and isinstance(manager, AsyncCallbackManagerForToolRun)
        extras["run_manager"] = manager.get_sync() if on_thread else manager
    if parameter := _get_runnable_config_param(method):
        extras[parameter] = config
    return await invoke(method, *args, **kwargs | extras)


def _schema(tool: BaseTool) -> dict[str, Any]:
    try:
        if tool.args_schema is None:
            properties = tool.args
            required = [name for name, each in properties.items() if "default" not in each]
            if properties.keys() != model_json_schema(tool.tool_call_schema)["properties"].keys():  # type: ignore[arg-type]
                return {"type": "object", "properties": properties, "required": required}
        schema = tool.tool_call_schema
        return schema if isinstance(schema, dict) else model_json_schema(schema)
    except PydanticUserError:
        raise Invalid(
            f"the tool {tool.name} takes an argument that JSON cannot hold",
            "Use plain types or models, or mark it as `InjectedToolArg`.",
        ) from None


def _defaults(tool: BaseTool) -> dict[str, Any]:
    """Nothing applies those of a bare JSON Schema, as an MCP tool has, until it is too late to judge them."""
    properties = tool.args_schema.get("properties", {}) if isinstance(tool.args_schema, dict) else {}
    return {name: each["default"] for name, each in properties.items() if isinstance(each, dict) and "default" in each}
