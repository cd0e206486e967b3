"""The run's context in LangGraph's terms: as `Runtime.context`, and field by field in a config's `configurable`.

Each step and tool has a copy of its own, so whatever leads to the context is renewed where the user's code begins.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONF, CONFIG_KEY_RUNTIME, RESERVED
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel

from pinfold.app.acting import acting

SUPPLIED = ("checkpointer", "store")
"""Resources of these names are for the graphs themselves."""
_PUT = "__pinfold_context"
"""The context and the fields that a config was given. What differs from these, the user's code has set."""
_LANGGRAPHS_OWN = {*RESERVED, "thread_id", "run_id", "task_id", "assistant_id", "graph_id", "langgraph_auth_user"}


def first_fields() -> dict[str, Any]:
    found = _fields()
    return {**found, _PUT: (acting().caller.context, found)}


def renewed(config: RunnableConfig) -> RunnableConfig:
    """With the context of the code that is running."""
    if _PUT not in (before := config.get(CONF, {})):
        return config
    (old, old_fields), context, found = before[_PUT], acting().caller.context, _fields()
    after = {key: value for key, value in before.items() if key not in old_fields or value is not old_fields[key]}
    after = {**found, **after, _PUT: (context, found)}
    if (runtime := after.get(CONFIG_KEY_RUNTIME)) and (runtime.context is old or runtime.context is None):
        after[CONFIG_KEY_RUNTIME] = runtime.override(context=context)
    return {**config, CONF: after}


def renewed_argument(argument: Any) -> Any:
    """A tool node makes its tools' `ToolRuntime`s before the calls begin."""
    if not isinstance(argument, ToolRuntime) or _PUT not in argument.config.get(CONF, {}):
        return argument
    is_the_runs = argument.context is argument.config[CONF][_PUT][0]
    context = acting().caller.context if is_the_runs else argument.context
    return replace(argument, context=context, config=renewed(argument.config))


def without_fields(config: RunnableConfig) -> RunnableConfig:
    """For a checkpointer, which would copy them into each checkpoint's metadata."""
    _, found = config[CONF].get(_PUT, (None, {}))
    kept = {key: value for key, value in config[CONF].items() if key not in found and key != _PUT}
    return {**config, CONF: kept}


def _fields() -> dict[str, Any]:
    now = acting()
    context, found = now.caller.context, {}
    if isinstance(context, dict | BaseModel):
        found = dict(context)
    elif is_dataclass(context):
        found = {field.name: getattr(context, field.name) for field in fields(context)}
    if now.catalog:
        resources = now.catalog.resources
        found |= {name: resources.get(name) for name in resources.names if name not in SUPPLIED}
    return {key: value for key, value in found.items() if _is_free(key)}


def _is_free(key: Any) -> bool:
    return isinstance(key, str) and key not in _LANGGRAPHS_OWN and not key.startswith(("__", "checkpoint_"))
