"""`pinfold constitution`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli.options import Json
from pinfold.cli.output import Output

if TYPE_CHECKING:
    from pinfold.swarm.constitutions import ConstitutionInfo

Policy = Annotated[Path, typer.Argument(metavar="POLICY", help="A file of Cedar rules.", show_default=False)]
Engine = Annotated[
    Path | None, typer.Option("--engine", metavar="FILE", help="Enforcement rules. Without it the present ones stay.")
]


def check(policy: Policy, engine: Engine = None, as_json: Json = False) -> None:
    """Check a constitution against the swarm's tools, and change nothing."""
    with pinfold.Swarm.open() as swarm:
        describe(Output(as_json), swarm.check_constitution(policy, engine), f"{policy} is valid.")


def activate(policy: Policy, engine: Engine = None, as_json: Json = False) -> None:
    """Put a constitution in force. If it is refused, the old one stays."""
    with pinfold.Swarm.open() as swarm:
        active = swarm.activate(policy, engine)
    describe(Output(as_json), active, f"Activated {policy} as version {active.version}.")


def describe(out: Output, constitution: "ConstitutionInfo", heading: str) -> None:
    for warning in constitution.warnings:
        out.warn(warning)
    out.result(
        constitution.model_dump(mode="json"),
        heading,
        f"Rules: {', '.join(constitution.rule_ids) or 'none, so nothing is allowed'}",
        f"Enforcement rules: {', '.join(constitution.enforcement_rules) or 'none'}",
    )
