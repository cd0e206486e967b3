"""The class of a run's context, as the agents' own annotations give it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from agents import Agent, RunContextWrapper

from pinfold.app.contexts import is_context_class


def context_type(agents: Iterable[Agent[Any]]) -> type | None:
    """Of the agents that share one run. The most derived class will do for those that ask for its bases."""
    wanted = {kind for agent in agents for hint in _hints(agent) for kind in _classes(hint)}
    return next((kind for kind in wanted if all(issubclass(kind, other) for other in wanted)), None)


def _hints(agent: Agent[Any]) -> Iterator[Any]:
    for generic in (getattr(agent, "__orig_class__", None), *getattr(agent, "__orig_bases__", ())):
        if _is_a(generic, Agent):
            yield from get_args(generic)
    functions = [
        agent.instructions,
        *(getattr(tool, name, None) for tool in agent.tools for name in ("__wrapped__", "is_enabled")),
        *(each.guardrail_function for each in agent.input_guardrails),
        *(each.guardrail_function for each in agent.output_guardrails),
    ]
    for function in filter(callable, functions):
        yield from _wrapped_by(function)


def _wrapped_by(function: Callable[..., Any]) -> Iterator[Any]:
    with suppress(NameError, TypeError):  # A name that is imported only for the type checker, or no function at all.
        for hint in get_type_hints(function).values():
            if _is_a(hint, RunContextWrapper):
                yield from get_args(hint)


def _is_a(generic: Any, kind: type) -> bool:
    return isinstance(origin := get_origin(generic), type) and issubclass(origin, kind)


def _classes(hint: Any) -> list[type]:
    """Anything else, such as `Any` or a dict, says only that the context is JSON."""
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    return list(filter(is_context_class, options))
