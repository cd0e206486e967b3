"""Witnesses."""

from pinfold.swarm.core import Core


class Witnessed:
    """The part of `Swarm` that is about witnesses."""

    _core: Core
