"""Its log."""

from pinfold.swarm.core import Core


class Logged:
    """The part of `Swarm` that is about its log."""

    _core: Core
