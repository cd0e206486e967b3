"""Checkpoint ids are times, and the ids of tasks, interrupts and subgraphs derive from them.

Here the times come from the journal, so that a loop which runs again gives each the id that it had.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.base.id import UUID

from pinfold.adapters.langgraph.places import INVOCATION, in_graph

# A UUID counts tenths of a microsecond from the year 1582.
_TICKS_BEFORE_1970 = 0x01B21DD213814000


def moment_after(checkpoint: str | None = None) -> int:
    """The time in microseconds. The latest checkpoint is the one with the highest id, whichever clock made that."""
    present = time.time_ns() // 1000
    with suppress(ValueError):
        if checkpoint and (earlier := UUID(checkpoint)).version == 6:
            return max(present, (earlier.time - _TICKS_BEFORE_1970) // 10 + 1)
    return present


def stamped(native: Callable[..., Checkpoint], *args: Any, **kwargs: Any) -> Checkpoint:
    """Takes the place of the functions with which a graph's loop makes checkpoints."""
    checkpoint, invocation = native(*args, **kwargs), INVOCATION.get()
    if invocation and invocation.clock is not None and not kwargs.get("id"):
        invocation.clock += 1
        ticks = invocation.clock * 10 + _TICKS_BEFORE_1970
        distinct = int(in_graph().steps.name("checkpoint id")[:16], 16)
        checkpoint["id"] = str(UUID(int=(ticks >> 12) << 80 | (ticks & 0xFFF) << 64 | distinct, version=6))
        checkpoint["ts"] = datetime.fromtimestamp(invocation.clock / 1e6, UTC).isoformat()
    return checkpoint
