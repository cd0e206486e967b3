"""Earlier and shadow constitutions."""

from pinfold.swarm.core import Core


class Versions:
    """The part of `Swarm` that is about earlier and shadow constitutions."""

    _core: Core
