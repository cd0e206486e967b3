"""Shallow copies of CrewAI's objects. Its own `copy` drops a subclass's state, and writes to the user's home."""

import copy
from functools import cache
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import BaseModel

M = TypeVar("M", bound=BaseModel)


def bare_copy(source: BaseModel, kind: type[M]) -> M:
    """No constructor or validator runs."""
    clone = object.__new__(kind)
    for slot in BaseModel.__slots__:
        object.__setattr__(clone, slot, copy.copy(getattr(source, slot)))
    return clone


def copy_as(governed: type[M], source: BaseModel, **changes: Any) -> M:
    """CrewAI's validators run again whenever it passes an object on, and would restore whatever `config` holds."""
    clone: M = bare_copy(source, mixed(governed, type(source)))
    vars(clone).update({"id": uuid4(), "config": None, **changes})
    return clone


@cache
def mixed(governed: type[M], own: type) -> type[M]:
    """Keeps what a user's subclass overrides, underneath."""
    if issubclass(own, governed):
        return own
    return governed if issubclass(governed, own) else type(own.__name__, (governed, own), {"__module__": __name__})
