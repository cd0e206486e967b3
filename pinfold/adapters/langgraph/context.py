"""The run's context in LangGraph's terms: as `Runtime.context`, and field by field in a config's `configurable`.

All code shares the one context object. A config holds its fields' values, which are read anew for each node and tool.
"""

from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONF, RESERVED
from pydantic import BaseModel

from pinfold.app.acting import acting

SUPPLIED = ("checkpointer", "store")
"""Resources of these names are for the graphs themselves."""
_PUT = "__pinfold_context"
"""The fields that a config was given. What differs from these, the user's code has set."""
_LANGGRAPHS_OWN = {*RESERVED, "thread_id", "run_id", "task_id", "assistant_id", "graph_id", "langgraph_auth_user"}


def first_fields() -> dict[str, Any]:
    found = _fields()
    return {**found, _PUT: found}


def with_present_fields(config: RunnableConfig) -> RunnableConfig:
    if _PUT not in (before := config.get(CONF, {})):
        return config
    old, found = before[_PUT], _fields()
    own = {key: value for key, value in before.items() if key not in old or value is not old[key]}
    return {**config, CONF: {**found, **own, _PUT: found}}


def without_fields(config: RunnableConfig) -> RunnableConfig:
    """For a checkpointer, which would copy them into each checkpoint's metadata."""
    found = config[CONF].get(_PUT, {})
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
