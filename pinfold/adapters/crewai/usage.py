"""The tokens of one model call. CrewAI adds them up on the model's object, which many runs may share."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from crewai import BaseLLM

from pinfold.adapters.crewai.patching import hook_family
from pinfold.app.acting import holding
from pinfold.app.model_attempts import current_attempt

_USAGE: ContextVar[Counter[str] | None] = ContextVar("pinfold_crew_usage", default=None)
_lock = threading.RLock()


def guard() -> None:
    hook_family(BaseLLM, _track_token_usage_internal=_track)


@contextmanager
def counted() -> Iterator[Counter[str]]:
    """On a call's own thread, so that an answer also counts if it comes too late, or CrewAI cannot use it."""
    usage: Counter[str] = Counter()
    try:
        with holding(_USAGE, usage):
            yield usage
    finally:
        if usage:
            current_attempt().report(usage["total_tokens"], None)


def _track(native: Callable[..., Any], model: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    if (usage := _USAGE.get()) is None:
        return native(model, *args, **kwargs)
    with _lock, holding(_USAGE, None):  # An override may call its parent's, which is hooked too.
        before = Counter(model._token_usage)
        result = native(model, *args, **kwargs)
        usage.update(Counter(model._token_usage) - before)
    return result
