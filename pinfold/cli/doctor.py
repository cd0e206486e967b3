"""`pinfold doctor`."""

import typer

import pinfold
from pinfold.cli.failures import FAILED
from pinfold.cli.options import Json
from pinfold.cli.output import Output


def doctor(as_json: Json = False) -> None:
    """Check the store, keys, constitution, log and workers, and say what to do. Exits 1 if any has failed."""
    from pinfold.swarm.swarm import core_of
    from pinfold.worker.checkup import examine

    with pinfold.Swarm.open() as swarm:
        found = list(examine(core_of(swarm)))
    rows = [(each.check, each.status, f"{each.message.rstrip('. ')}. {each.advice}".strip()) for each in found]
    Output(as_json).listing(found, ("CHECK", "STATUS", "FINDING"), rows, "")
    if any(each.status == "failed" for each in found):
        raise typer.Exit(FAILED)
