"""`pinfold erase`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.joining import point_to_host
from pinfold.cli.options import Json, named
from pinfold.cli.output import Output
from pinfold.model.showing import counted, short

if TYPE_CHECKING:
    from pinfold.swarm.erasure import ErasureReport

_SHOWN = 20


def erase(
    receipt: Annotated[str | None, named("--receipt", "ID", "That of this receipt, and of its whole run.")] = None,
    on_behalf_of: Annotated[
        str | None, named("--on-behalf-of", "USER", "That of this end user: an id or pseudonym.")
    ] = None,
    older_than: Annotated[
        str | None, named("--older-than", "DURATION", "All that is older, such as 90d.", options.duration)
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")] = False,
    vacuum: Annotated[
        bool, typer.Option("--vacuum", help="Then rewrite the database's files. Decisions wait for that.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Erase content for good. Receipts stay, and still verify."""
    if [receipt, on_behalf_of, older_than].count(None) != 2:
        raise typer.BadParameter("give exactly one of --receipt, --on-behalf-of and --older-than")
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        report = swarm.erase(
            receipt=receipt, on_behalf_of=on_behalf_of, older_than=older_than, dry_run=dry_run, vacuum=vacuum
        )
    out.result(report.model_dump(mode="json"), *_lines(report))
    point_to_host(out, "erase")
    if report.left and not dry_run:
        raise typer.Exit(1)


def _lines(report: "ErasureReport") -> Iterator[str]:
    what = f"the content of {counted(report.runs, 'run')}, and of {counted(report.receipts, 'receipt')} outside runs"
    yield f"Erased {what}. The order's receipt is {short(report.id)}." if report.id else f"This would erase {what}."
    left = [f"{each.kind} {short(each.id)}: {each.why}" for each in report.left]
    yield from _listed("Still in use, so erase again later:", left)
    yield from _listed("Temporal keeps these histories until `temporal workflow delete -w ID`:", report.workflows)
    yield from _listed("If you keep sessions or checkpoints in a store of your own, delete these:", report.sessions)


def _listed(heading: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield heading
        yield from (f"  {item}" for item in items[:_SHOWN])
    if len(items) > _SHOWN:
        yield f"  and {len(items) - _SHOWN:,} more, which --json lists"
