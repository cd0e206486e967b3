"""`pinfold bind`."""

from typing import Annotated

import typer

import pinfold
from pinfold.cli.options import Json
from pinfold.cli.output import Output
from pinfold.model.showing import counted, short


def bind(
    abandon_runs: Annotated[
        bool, typer.Option("--abandon-runs", help="Move even if that Temporal lacks open runs. They are then lost.")
    ] = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Use a namespace that belongs to another swarm, which is gone.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Move the swarm to another Temporal.

    That is the one that TEMPORAL_ADDRESS or a Temporal profile names, or else the embedded server. Workers on any other
    stop. Ended runs keep their results, and enforcement chains and waiting mail go on. Open runs do not move.
    """
    import asyncio

    from pinfold.worker import up

    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        move = asyncio.run(up.bind(swarm, abandon_runs=abandon_runs, take_over=take_over, notify=out.note))
    fields = {"id": swarm.id, "temporal": move.place, "was": move.was, "changed": move.changed, "lost": move.lost}
    if not move.changed:
        out.result(fields, f"The swarm is bound to {move.place} already.")
        return
    losses = [
        f"The first worker there will close {counted(len(move.lost), 'open run')} as lost. What they did stays done:",
        *(f"  {short(run)}" for run in move.lost),
    ]
    out.result(
        fields,
        f"The swarm is now bound to {move.place}." + (f" It was bound to {move.was}." if move.was else ""),
        *(losses if move.lost else ["No run that has begun is lost."]),
        *(["A run that no worker had begun yet stays behind: start it again."] if move.was else []),
    )
