"""Tags."""

from collections.abc import Iterator

from pinfold.model.engine import Engine
from pinfold.rules.known import Fault, Known


def faults(engine: Engine, known: Known) -> Iterator[Fault]:
    yield from ()
