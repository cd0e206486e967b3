"""Every place where the adapter reaches into LangGraph and LangChain. Where no agent is acting, each does as before."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.tools import BaseTool
from langgraph._internal._runnable import RunnableCallable
from langgraph.pregel import Pregel, _loop, _retry, _runner
from langgraph.pregel.remote import RemoteGraph

from pinfold.adapters import internals
from pinfold.adapters.langgraph import (
    checkpoint_ids,
    flags,
    gating,
    invocations,
    models,
    nodes,
    pauses,
    tasks,
    timeouts,
)
from pinfold.adapters.langgraph.refusals import refuse
from pinfold.app.hooking import hooked
from pinfold.app.strays import follow_threads

_Hooks = list[tuple[object, str, Callable[..., Any]]]
_HOOKS: _Hooks = [
    (Pregel, "stream", invocations.stream),
    (Pregel, "astream", invocations.astream),
    (_runner, "run_with_retry", tasks.run_with_retry),
    (_runner, "arun_with_retry", tasks.arun_with_retry),
    (_retry, "_run_timeout_watchdog", timeouts.run_watchdog),
    (_retry._TimedAttemptScope, "wait_for_idle_timeout", timeouts.idle_watchdog),
    (_loop, "empty_checkpoint", checkpoint_ids.stamped),
    (_loop, "create_checkpoint", checkpoint_ids.stamped),
    (_loop.PregelLoop, "accept_push", pauses.accept_push),
    (RunnableCallable, "ainvoke", nodes.ainvoke),
    (BaseTool, "run", gating.run),
    (BaseTool, "arun", gating.arun),
    (BaseChatModel, "_generate_with_cache", models.generate),
    (BaseChatModel, "_agenerate_with_cache", models.agenerate),
    (BaseChatModel, "_should_stream", models.should_stream),
    *((BaseChatModel, name, refuse) for name in ("_chat_model_stream_v3", "_achat_model_stream_v3")),
    *((BaseLLM, name, refuse) for name in ("generate", "agenerate", "stream", "astream")),
    *((RemoteGraph, name, refuse) for name in ("stream", "astream", "stream_events", "astream_events")),
]
_FLAG_HOOKS: dict[str, Callable[..., Any]] = {
    "_should_interrupt": flags.should_interrupt,
    "_reviewer_edit": flags.reviewer_edit,
    "_resolve_per_call": flags.resolve_per_call,
}


@functools.cache
def install() -> None:
    """Raises `AttributeError`, having changed nothing, if one of them has moved."""
    _put(_HOOKS)
    follow_threads()


def install_for_middleware() -> None:
    """For each app, since `langchain` is optional and may have been imported later than this. Raises `Invalid`."""
    internals.check(internals.LANGGRAPH)
    if module := sys.modules.get(flags.MODULE):
        _hook_flags(module.HumanInTheLoopMiddleware)


@functools.cache
def _hook_flags(middleware: type[Any]) -> None:
    _put([(middleware, name, hook) for name, hook in _FLAG_HOOKS.items()])


def _put(hooks: _Hooks) -> None:
    natives = [getattr(owner, name) for owner, name, _ in hooks]
    for (owner, name, hook), native in zip(hooks, natives, strict=True):
        setattr(owner, name, hooked(native, hook))
