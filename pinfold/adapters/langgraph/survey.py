"""Finds the tools, models and graphs that a graph can reach, by following what its code refers to."""

import os
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable, RunnableBinding
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

_INSTALLED = tuple(f"{sysconfig.get_path(each)}{os.sep}" for each in ("stdlib", "purelib", "platlib"))
_FRAMEWORK = ("langchain", "langgraph", "langsmith")
_ATOMS = (str, bytes, int, float, type(None))


def unwrapped(body: object) -> object:
    """What `with_config` was called on."""
    return unwrapped(body.bound) if type(body) is RunnableBinding else body


def reachable(*roots: object, through: Callable[[Any], bool] = lambda _: True) -> Iterator[Any]:
    """Everything that the user's own code names, however indirectly. Of libraries' code, only what it has captured."""
    own: set[str] = set()
    seen: dict[int, object] = {}
    queue = deque(roots)
    while queue:
        if issubclass(type(found := queue.popleft()), _ATOMS) or id(found) in seen:
            continue
        seen[id(found)] = found
        yield found
        if through(found):
            queue.extend(_parts(found, own))


def _parts(found: Any, own: set[str]) -> Iterable[Any]:
    # By `type`, since `isinstance` would wake a lazy proxy, such as a web framework's `request`.
    kind = type(found)
    if issubclass(kind, dict):
        return list(dict.values(found))
    if kind in (list, tuple, set, frozenset):
        return list(found)
    if kind is FunctionType:
        return _referred_to(found, own)
    if kind is MethodType:
        return found.__func__, found.__self__
    if kind in (staticmethod, classmethod, property):
        return [getattr(found, "__func__", None), getattr(found, "fget", None)]
    if issubclass(kind, partial):
        return found.func, found.args, found.keywords
    if issubclass(kind, Pregel):
        bodies = [node.bound for node in found.nodes.values()]
        # An app may well be installed, like the libraries that it uses.
        functions = [_attribute(body, "func") or _attribute(body, "afunc") for body in bodies]
        own.update(_package(getattr(function, "__module__", None)) for function in functions)
        return [*bodies, *(node.writers for node in found.nodes.values())]
    if issubclass(kind, type):
        return [*vars(found).values(), *found.__bases__] if _is_own(found.__module__, own) else ()
    if issubclass(kind, ModuleType) or BaseLanguageModel in kind.__mro__ or PregelProtocol in kind.__mro__:
        return ()
    if issubclass(kind, tuple):
        return list(found)
    attributes = _attribute(found, "__dict__")
    if Runnable in kind.__mro__ or _is_own(kind.__module__, own) or kind.__module__.startswith("langchain"):
        return [kind, attributes, _attribute(found, "__pydantic_private__")]
    return [attributes.get("__wrapped__")] if isinstance(attributes, dict) else ()


def _attribute(found: object, name: str) -> Any:
    """Never from a `__getattr__`, which in a configurable model builds a client."""
    try:
        return object.__getattribute__(found, name)
    except AttributeError:
        return None


def _referred_to(function: FunctionType, own: set[str]) -> Iterator[Any]:
    values = [function.__defaults__, function.__kwdefaults__, vars(function).get("__wrapped__")]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    if _is_own(function.__globals__.get("__name__"), own):
        names = list(dict.fromkeys(_names(function.__code__)))
        values += [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [value for value in values if type(value) is ModuleType]
        for module in modules:  # It grows, as in `company.tools.refund`.
            members = [vars(module)[name] for name in names if name in vars(module)]
            values += members
            modules += [each for each in members if type(each) is ModuleType and each not in modules]
    return iter(values)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_own(module: object, own: set[str]) -> bool:
    package = _package(module)
    if package.startswith(_FRAMEWORK) or package == "pinfold" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return package in own or not file.startswith(_INSTALLED)


def _package(module: object) -> str:
    return str(module).partition(".")[0]
