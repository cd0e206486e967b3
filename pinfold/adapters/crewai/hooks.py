"""CrewAI's hooks. They run again when a run resumes, but a new one judges only what the run has not done yet."""

import importlib
import json
from collections.abc import Callable
from typing import Any

from crewai.hooks.dispatch import InterceptionPoint, get_hooks, get_scoped_hooks

from pinfold.adapters.crewai.deploys import due, labelled, pass_by
from pinfold.adapters.crewai.patching import hook
from pinfold.adapters.crewai.work import ASKING, current_work, is_at_work, keep_context, now
from pinfold.model.canonical import fingerprint

Native = Callable[..., Any]
# The packages' attributes of these names are functions.
_DISPATCH: Any = importlib.import_module("crewai.hooks.dispatch")
_TOOL_HOOKS: Any = importlib.import_module("crewai.hooks.tool_hooks")
# What the hooks of a point may rewrite for the model or the next task to read.
_REWRITTEN = {InterceptionPoint.POST_TOOL_CALL: "tool_result", InterceptionPoint.POST_MODEL_CALL: "response"}


def guard() -> None:
    hook(_DISPATCH, "run_hooks", _run_hooks)
    for module in (_DISPATCH, _TOOL_HOOKS):
        hook(module, "dispatch", _dispatch)


def registered(point: InterceptionPoint) -> list[Any]:
    return [*get_hooks(point), *get_scoped_hooks(point)]


def pass_model_point(point: InterceptionPoint) -> None:
    """CrewAI tells nobody of a model's point that has no hooks."""
    if not registered(point):
        pass_by(now(), _name(point, None))


def _dispatch(native: Native, point: InterceptionPoint, ctx: Any, **options: Any) -> Any:
    if _is_governed() and not registered(point):
        pass_by(now(), _name(point, ctx))
    return native(point, ctx, **options)


def _run_hooks(native: Native, point: InterceptionPoint, ctx: Any, hooks: list[Any], **options: Any) -> Any:
    if not _is_governed():
        return native(point, ctx, hooks, **options)
    name, field = _name(point, ctx), _REWRITTEN.get(point)
    before = field and getattr(ctx, field)
    for label, function in due(now(), name, labelled(hooks)):
        try:
            native(point, ctx, [function] if function else [], **options)
        except Exception:  # It has blocked the call, and the crew may go on.
            keep_context(name, label)
            raise
        keep_context(name, label)
    if field and isinstance(after := getattr(ctx, field), str):
        # The first wording stands, since a hook may have added the time.
        first = now().note(fingerprint(name, str(before)), None if after == before else after)
        setattr(ctx, field, before if first is None else first)
    return ctx


def _is_governed() -> bool:
    """Inside a model call, hooks are a part of that step."""
    return is_at_work() and not ASKING.get()


def _name(point: InterceptionPoint, ctx: Any) -> str:
    if point in (InterceptionPoint.PRE_MODEL_CALL, InterceptionPoint.POST_MODEL_CALL):
        return fingerprint(point.value, current_work().conversation.next_turn)
    call = getattr(ctx, "tool_name", None), json.dumps(getattr(ctx, "tool_input", None), default=repr)
    return now().steps.name("hooks", point.value, *call)
