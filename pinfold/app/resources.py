"""Live things that a worker opens once and lends to tools, such as a database pool."""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncContextDecorator,
    AsyncExitStack,
    ContextDecorator,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, NoReturn, cast

from pinfold.model.errors import Invalid, Unavailable, error_text, nearest

Factories = Mapping[str, Callable[[], Any]]


class Resources:
    def __init__(self, factories: Factories) -> None:
        for name, factory in factories.items():
            if not callable(factory):
                raise Invalid(
                    f"the resource {name!r} is a {type(factory).__name__}, and not a function that opens one",
                    "Give a function without arguments, so that only a worker opens it.",
                )
        self.names = frozenset(factories)
        self._factories = factories
        self._open: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name not in self.names:
            advice = nearest(name, self.names) if self.names else "Declare it with `App(resources=...)`."
            raise Invalid(f"the app has no resource named {name!r}", advice)
        if name not in self._open:
            raise Invalid(f"the resource {name!r} is not open", "Only a running worker has it.")
        return self._open[name]

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """In the order of their declaration. They are closed in the reverse."""
        stack = AsyncExitStack()
        try:
            stack.callback(self._open.clear)
            for name, factory in self._factories.items():
                try:
                    self._open[name] = await _open(factory, stack)
                except Exception as error:
                    raise Unavailable(f"the resource {name!r} could not be opened: {error_text(error)}") from error
            yield
        finally:
            await stack.aclose()  # Told of an error, a generator would skip what follows its `yield`, or swallow it.


class OutOfReach:
    """Stands for a resource in a client."""

    def __init__(self, name: str) -> None:
        self._resource = name

    def __repr__(self) -> str:
        return f"<the worker's resource {self._resource!r}>"

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        self._refuse()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Invalid(
            f"the resource {self._resource!r} cannot be used here",
            "Only a running worker has it.",
        )

    __call__ = __getitem__ = __setitem__ = __iter__ = __enter__ = __exit__ = __aenter__ = __aexit__ = _refuse


def as_manager(made: Any) -> AbstractAsyncContextManager[Any] | None:
    """For what a factory gave, if that is a generator or was made by `contextlib`.

    Not for just any context manager: to enter a lock would take it, and to enter a connection begins a transaction.
    """
    if inspect.isasyncgen(made):
        made = asynccontextmanager(lambda generator: generator)(made)
    elif inspect.isgenerator(made):
        made = contextmanager(lambda generator: generator)(made)
    if isinstance(made, AsyncContextDecorator):
        return cast(AbstractAsyncContextManager[Any], made)
    return _as_async(made) if isinstance(made, ContextDecorator) else None


@asynccontextmanager
async def _as_async(manager: Any) -> AsyncIterator[Any]:
    with manager as given:
        yield given


async def _open(factory: Callable[[], Any], stack: AsyncExitStack) -> Any:
    if manager := as_manager(made := factory()):
        return await stack.enter_async_context(manager)
    return await made if inspect.isawaitable(made) else made
