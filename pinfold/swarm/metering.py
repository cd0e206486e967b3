"""Metering."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pinfold.swarm.direct import Direct


async def count_tokens(direct: "Direct", tokens: int) -> None:
    pass
