"""Standing in front of one of a framework's functions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def hooked(native: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    """Looks like `native`, async or not, and calls `hook` with `native` and then its own arguments."""

    @functools.wraps(native)
    def when_sync(*args: Any, **kwargs: Any) -> Any:
        return hook(native, *args, **kwargs)

    @functools.wraps(native)
    async def when_async(*args: Any, **kwargs: Any) -> Any:
        return await hook(native, *args, **kwargs)

    return when_async if inspect.iscoroutinefunction(native) else when_sync
