"""Replacing keys."""

from pinfold.swarm.core import Core


class Rotation:
    """The part of `Swarm` that is about replacing keys."""

    _core: Core
