"""The smallest paced framework: an `async def` that marks its own steps."""

from dataclasses import dataclass
from typing import Any

from pinfold.app.adapter import Finished
from pinfold.app.stepping import stepping
from pinfold.workflows.paced import PacedAdapter


@dataclass
class Loop:
    function: Any


class LoopAdapter(PacedAdapter):
    framework = "loop"

    @staticmethod
    def name_of(agent):
        return agent.function.__name__

    @staticmethod
    def tool_of(source):
        raise NotImplementedError

    async def body(self, name, input):
        return Finished(name, await self.members[name].function(input))

    def restore(self, name, finished):
        return finished.output


async def step(name, work):
    return await stepping().step(name, (name,), work)


ADAPTER = LoopAdapter
