"""The one activity of an enforcement chain."""

from temporalio import activity

from pinfold.activities.failures import failing_clearly
from pinfold.model.base import Frozen, Name
from pinfold.model.chain import ChainProgress
from pinfold.store.stalls import on_thread
from pinfold.swarm.core import Core


class ChainInput(Frozen):
    """The input of the `EnforcementChain` workflow. Everything else about the chain is in the store."""

    chain: Name


class ChainActivities:
    def __init__(self, core: Core) -> None:
        self._core = core

    @activity.defn(name="advance_chain")
    @failing_clearly
    async def advance(self, input: ChainInput) -> ChainProgress:
        return await on_thread(lambda: self._core.gate.advance(input.chain))
