"""Why something happened."""

from pinfold.swarm.core import Core


class Explaining:
    """The part of `Swarm` that is about why something happened."""

    _core: Core
