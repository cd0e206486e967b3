"""Erasing content."""

from pinfold.swarm.core import Core


class Erasure:
    """The part of `Swarm` that is about erasing content."""

    _core: Core
