"""Keeps Python's garbage collector away from the many objects that importing a framework makes for good.

Searching them costs a seventh of the start, and later holds up every run for the length of each full collection.
"""

import atexit
import gc

_WHILE_LOADING = 500_000
_usual_threshold = gc.get_threshold()[0]


def expect_imports() -> None:
    """Only for a process that is Pinfold's own."""
    gc.set_threshold(_WHILE_LOADING)


def imports_are_over() -> None:
    if gc.get_threshold()[0] == _WHILE_LOADING:
        gc.freeze()
        gc.set_threshold(_usual_threshold)
        # Or else a file that the app holds open in a reference cycle would never be flushed.
        atexit.register(gc.unfreeze)
