"""How the adapter reaches into CrewAI's classes."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pinfold.adapters.internals import require
from pinfold.app.hooking import hooked

T = TypeVar("T")
Hook = Callable[..., Any]
"""Takes CrewAI's own method, then that method's arguments."""


def overriding(kind: type[T]) -> type[T]:
    """For a subclass of one of CrewAI's, each of whose methods takes the place of one of its parent's."""
    methods = [name for name, each in vars(kind).items() if inspect.isfunction(each) or isinstance(each, staticmethod)]
    require(kind.__bases__[0], *methods)
    return kind


def hook(owner: type, name: str, replacement: Hook) -> None:
    native = getattr(owner, name)
    if getattr(native, "_pinfold_hook", None) is native:
        return
    wrapper: Any = hooked(native, replacement)
    wrapper._pinfold_hook = wrapper  # Not a mere flag, which someone else's wrapper would copy.
    setattr(owner, name, wrapper)


def hook_family(base: Any, **replacements: Hook) -> None:
    """Also in every subclass, whenever it is defined, since each may bring methods of its own."""

    def hook_class(kind: Any) -> None:
        for name, replacement in replacements.items():
            hook(kind, name, replacement)
        for child in kind.__subclasses__():
            hook_class(child)

    def on_subclass(kind: type, /, **options: Any) -> None:
        native(kind, **options)
        hook_class(kind)

    native = base.__init_subclass__.__func__
    base.__init_subclass__ = classmethod(on_subclass)
    hook_class(base)
