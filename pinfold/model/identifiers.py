"""Refuses ids, names and keys that no database or protocol can carry, where they enter the Python API."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

from pinfold.model.errors import Invalid

C = TypeVar("C", bound=type)
# PostgreSQL's text cannot hold a NUL, and UTF-8 cannot hold a surrogate.
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_FREE_TEXT = {"context", "reason"}


def refusing_bad_identifiers(cls: C) -> C:
    """Has each public method of the class, inherited ones too, raise `Invalid` for such an argument.

    That is any text, or list of texts, but content and paths: those annotated `Any` or `Path`, a context and a reason.
    """
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_"):
            setattr(cls, name, _checking(method))
    return cls


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(method).parameters
    exempt = _FREE_TEXT | {name for name, each in parameters.items() if _is_content_or_path(each.annotation)}
    # The keywords of `**options` are checked, and those of `**arguments: Any` are not.
    rest = next((name for name, each in parameters.items() if each.kind is each.VAR_KEYWORD), None)

    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for name, value in (*zip(parameters, args, strict=False), *(() if rest in exempt else kwargs.items())):
            if name not in exempt:
                _check(name, value)

    @functools.wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return method(*args, **kwargs)

    @functools.wraps(method)
    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return await method(*args, **kwargs)

    return checked_async if inspect.iscoroutinefunction(method) else checked


def _is_content_or_path(annotation: Any) -> bool:
    return annotation is Any or "Path" in str(annotation)


def _check(parameter: str, value: Any) -> None:
    for text in value if isinstance(value, list | tuple | set | frozenset) else (value,):
        if isinstance(text, str) and (found := _UNWRITABLE.search(text)):
            fault = "a NUL character" if found[0] == "\0" else "a lone surrogate"
            raise Invalid(
                f"`{parameter}` has {fault}, so {text[:64]!r} is no name or id", "Give valid Unicode, without NUL."
            )
