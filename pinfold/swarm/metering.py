"""Reports a model's tokens to the gate."""

from typing import TYPE_CHECKING

from pinfold.model.budgets import ModelUse
from pinfold.swarm.patience import patiently

if TYPE_CHECKING:
    from pinfold.swarm.direct import Direct

_MOST_TOKENS = 1_000_000_000
# The answer is paid for, so it is worth a long wait for a store that is down.
_PATIENCE_SECONDS = 300


async def count_tokens(direct: "Direct", tokens: int) -> None:
    """Each call is one answer, and is charged once. Durable on return."""
    if tokens > 0 and await patiently(direct.core.gate.counts_tokens, _PATIENCE_SECONDS):
        await direct.submit(ModelUse, None, after_effect=True, tokens=min(tokens, _MOST_TOKENS))
