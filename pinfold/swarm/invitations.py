"""Invitations."""

from pinfold.swarm.core import Core


class Invitations:
    """The part of `Swarm` that is about invitations."""

    _core: Core
