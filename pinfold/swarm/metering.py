"""What the gate is asked before an attempt at a model call, and told of its tokens afterwards."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pinfold.app.model_attempts import Briefing
from pinfold.model.budgets import ModelUse
from pinfold.model.documents import fresh_id
from pinfold.swarm.journal import Journal
from pinfold.swarm.patience import patiently

if TYPE_CHECKING:
    from pinfold.swarm.direct import Direct

_MOST_TOKENS = 1_000_000_000


async def count_tokens(direct: "Direct", tokens: int, estimated: bool = False) -> None:
    """Charges the tokens once, in one receipt. Durable on return."""
    if tokens > 0:
        fields: dict[str, Any] = {"tokens": min(tokens, _MOST_TOKENS), "estimated": estimated or None}
        await _waiting_for_store(direct).submit(ModelUse, None, after_effect=True, **fields)


@asynccontextmanager
async def metering(direct: "Direct", call: str, estimate: Callable[[], int]) -> AsyncIterator[Briefing]:
    """Goes around one attempt at the model call `call`, and its charge. Raises `Denied` if the agent is stopped.

    If a budget counts tokens, the attempt is marked in the run's journal. Should its worker die, the next attempt
    charges `estimate()` for it.
    """
    gate, caller = direct.core.gate, direct.caller

    def read() -> Briefing:
        advice, counted = gate.before_model_call(caller.agent, caller.run)
        return Briefing([f"Advice from the swarm's operator: {text}" for text in advice], counted)

    briefing = await patiently(read, _waiting_for_store(direct).patience)
    if not (briefing.counted and caller.run):
        yield briefing
        return
    journal, begun, charged = Journal(direct.core, caller.run), (call, "begun"), (call, "charged")
    if earlier := await journal.marked(begun):
        for lost in earlier - await journal.marked(charged):
            await count_tokens(direct, estimate(), estimated=True)
            await journal.mark(charged, lost)
    await journal.mark(begun, attempt := fresh_id())
    yield briefing
    await journal.mark(charged, attempt)


def _waiting_for_store(direct: "Direct") -> "Direct":
    """In a run, also inside a tool, a model call waits for as long as the store is down."""
    return replace(direct, patience=math.inf) if direct.caller.run else direct
