"""Bundles."""

from pinfold.swarm.core import Core


class Exporting:
    """The part of `Swarm` that is about bundles."""

    _core: Core
