"""Reports a model's tokens to the gate."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from pinfold.model.budgets import ModelUse
from pinfold.model.documents import fresh_id
from pinfold.swarm.journal import Journal
from pinfold.swarm.patience import patiently

if TYPE_CHECKING:
    from pinfold.swarm.direct import Direct

_MOST_TOKENS = 1_000_000_000
# The answer is paid for, so it is worth a long wait for a store that is down.
_PATIENCE_SECONDS = 300


async def count_tokens(direct: "Direct", tokens: int, estimated: bool = False) -> None:
    """Charges the tokens once, in one receipt. Durable on return."""
    if tokens > 0 and await patiently(direct.core.gate.counts_tokens, _PATIENCE_SECONDS):
        fields = {"tokens": min(tokens, _MOST_TOKENS), "estimated": estimated or None}
        await direct.submit(ModelUse, None, after_effect=True, **fields)


@asynccontextmanager
async def metering(direct: "Direct", call: str, estimate: Callable[[], int]) -> AsyncIterator[bool]:
    """Goes around one attempt at the model call `call`, and its charge. Gives whether a budget counts tokens.

    The attempt is marked in the run's journal. If its worker dies, the next attempt charges `estimate()` for it.
    """
    counted = await patiently(direct.core.gate.counts_tokens, direct.patience)
    if not (counted and direct.caller.run):
        yield counted
        return
    journal, begun, charged = Journal(direct.core, direct.caller.run), (call, "begun"), (call, "charged")
    if earlier := await journal.marked(begun):
        for lost in earlier - await journal.marked(charged):
            await count_tokens(direct, estimate(), estimated=True)
            await journal.mark(charged, lost)
    await journal.mark(begun, attempt := fresh_id())
    yield counted
    await journal.mark(charged, attempt)
