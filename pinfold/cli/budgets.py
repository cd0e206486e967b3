"""`pinfold budgets`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import Json, argument, named
from pinfold.cli.output import Output
from pinfold.model.showing import short

if TYPE_CHECKING:
    from pinfold.swarm.spending import BudgetInfo


def budgets(
    name: Annotated[str | None, argument("[NAME]", "Only this budget.", options.label)] = None,
    agent: Annotated[str | None, named("--agent", "AGENT", "The budgets per agent, for this one.")] = None,
    run: Annotated[str | None, named("--run", "ID", "The budgets per run, for this one.")] = None,
    on_behalf_of: Annotated[
        str | None, named("--on-behalf-of", "USER", "The budgets per end user, for this id or pseudonym.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", metavar="N", min=1, max=1_000_000, help="Of each budget, the latest N to spend.")
    ] = 20,
    as_json: Json = False,
) -> None:
    """Show what is spent of each budget, and what is left."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        found = swarm.budgets(name, agent=agent, run=run, on_behalf_of=on_behalf_of, limit=limit)
    rows = [row for budget in found for row in _rows(budget)]
    nothing = "There are no such budgets." if agent or run or on_behalf_of else "engine.yaml declares no budgets."
    out.listing(found, ("BUDGET", "BY", "SPENT", "LEFT", "ALLOWS"), rows, nothing)


def _rows(budget: "BudgetInfo") -> Iterator[tuple[str, ...]]:
    from pinfold.gate.budgeting import NO_RUN
    from pinfold.rules.budgets import in_words

    limit = None if budget.limit is None else f"{budget.limit:f}"
    allows = f"{limit or 'any number'} {in_words(budget)}"
    for each in budget.spending:
        by = short(each.by) if budget.per == "run" and each.by != NO_RUN else each.by
        yield budget.name, by, f"{each.spent:f}", "-" if each.left is None else f"{each.left:f}", allows
    if not budget.spending:
        yield budget.name, "-", "0", limit or "-", allows
