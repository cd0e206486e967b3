"""Loads a part of Pinfold when it is first needed."""

import sys
from contextlib import nullcontext
from types import ModuleType


def imported(name: str) -> ModuleType:
    """The process's one copy, even in Temporal's sandbox, where a user's workflow module may declare an app."""
    unsafe = getattr(sys.modules.get("temporalio.workflow"), "unsafe", None)
    with unsafe.imports_passed_through() if unsafe else nullcontext():
        return __import__(name, fromlist=["__name__"])  # The sandbox does not see what `importlib` imports.
