"""Trying a constitution."""

from pinfold.swarm.core import Core


class Rehearsing:
    """The part of `Swarm` that is about trying a constitution."""

    _core: Core
