"""`pinfold constitution test`, `replay` and `shadow`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.bars import progress_bar
from pinfold.cli.constitutions import Engine, Policy, describe
from pinfold.cli.failures import FAILED
from pinfold.cli.options import APP_HELP, Json, Limit, named
from pinfold.cli.output import Output
from pinfold.model.showing import short, when

if TYPE_CHECKING:
    from pinfold.model.case_file import CaseReport
    from pinfold.model.rehearsal import Finding, Findings, Stopped

_HEADINGS = {
    "newly_denied": "Newly denied",
    "newly_allowed": "Newly allowed",
    "newly_waiting": "Newly waiting for a person",
    "not_judged": "Not judged",
}
_MOST_SHOWN = 20


def run_cases(
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A YAML file of cases.", show_default=False)],
    policy: Annotated[
        Path | None, typer.Option("--policy", metavar="FILE", help="The default is the app's, or else the active one.")
    ] = None,
    engine: Annotated[
        Path | None, typer.Option("--engine", metavar="FILE", help="The default is as for --policy.")
    ] = None,
    app: Annotated[str | None, typer.Option("--app", metavar="APP", help=APP_HELP)] = None,
    as_json: Json = False,
) -> None:
    """Check that requests get the verdicts that a file expects. With an app it needs no swarm."""
    out = Output(as_json)
    with out.running_users_code():
        report = _try(cases, policy, engine, app)
    lines = [
        f"ok      {case.name}" if case.passed else f"FAILED  {case.name} ({cases}:{case.line}): {case.fault}"
        for case in report.cases
    ]
    unreached = f"No case reached: {', '.join(report.unreached)}" if report.unreached else "Every rule was reached."
    out.result(
        report.model_dump(mode="json"), *lines, "", f"{report.passed} passed, {report.failed} failed.", unreached
    )
    if report.failed:
        raise typer.Exit(FAILED)


def _try(cases: Path, policy: Path | None, engine: Path | None, reference: str | None) -> "CaseReport":
    from pinfold.cli.founding import has_swarm
    from pinfold.model.settings import Settings
    from pinfold.rules.cases import World
    from pinfold.swarm import orders, versions
    from pinfold.swarm.rehearsal import worlds
    from pinfold.swarm.swarm import core_of
    from pinfold.worker.loading import load_app

    settings, app = Settings.load(), load_app(reference)
    world, active = worlds.of_app(app.catalog()) if app else World({}), None
    if app:
        policy, engine = policy or app.constitution, engine or app.engine
    if not (app and policy) and has_swarm(settings.home):
        with pinfold.Swarm.open() as swarm:
            read = core_of(swarm).database.read
            world = world if app else read(worlds.of_swarm)
            active = (
                (None, read(orders.present_engine)) if policy else read(lambda tx: versions.files_of(tx, None)).sources
            )
    policy_source = orders.read_source(policy, settings) if policy else active and active[0]
    if policy_source is None:
        raise pinfold.Invalid("there is no app or swarm here to take a constitution from", "Give --app or --policy.")
    engine_source = orders.read_source(engine, settings) if engine else active[1] if active else orders.NO_ENGINE
    return worlds.try_cases(cases, policy_source, engine_source, world, settings, is_active=not policy)


def replay(
    policy: Policy,
    engine: Engine = None,
    since: Annotated[
        str | None, named("--since", "DURATION", "Only the requests of this last span, such as 7d.", options.duration)
    ] = None,
    every: Annotated[
        Path | None,
        typer.Option("--list", metavar="FILE", help="Write each request that is not unchanged, as JSON Lines."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Judge recorded requests again under other rules, and change nothing."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm, progress_bar("Replaying") as progress, ExitStack() as stack:
        listing = stack.enter_context(_new_file(every)) if every else None
        each = listing and (lambda finding: print(finding.model_dump_json(), file=listing))
        found = swarm.replay(policy, engine, since=since, progress=progress, each=each or None)
    for warning in found.warnings:
        out.warn(warning)
    stopped = [f"  {_stopped(each)}" for each in found.stopped[:_MOST_SHOWN]] + _more(len(found.stopped))
    out.result(
        found.model_dump(mode="json"), *_summary(found), *(["", "Would have been stopped", *stopped] if stopped else [])
    )


def shadow(
    policy: Annotated[
        Path | None,
        typer.Argument(metavar="[POLICY]", help="Without it, shows what the shadow has found.", show_default=False),
    ] = None,
    engine: Engine = None,
    end: Annotated[bool, typer.Option("--end", help="Drop the shadow, and what it has found.")] = False,
    limit: Limit = _MOST_SHOWN,
    as_json: Json = False,
) -> None:
    """Judge new requests under other rules too, to no effect, and record where they disagree."""
    if (policy and end) or (engine and not policy):
        raise typer.BadParameter("give POLICY with any --engine, or --end, or neither")
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        if policy:
            describe(
                out,
                swarm.shadow(policy, engine),
                f"{policy} is the shadow. `pinfold constitution shadow` shows what it finds.",
            )
        elif end:
            swarm.end_shadow()
            out.result({"id": None}, "The shadow has ended.")
        elif found := swarm.shadow_report(limit):
            latest = ["", "The latest disagreements", *map(_disagreement, found.latest)] if found.latest else []
            heading = f"{found.policy_file} has been the shadow since {when(found.since)}."
            out.result(found.model_dump(mode="json"), heading, *_summary(found), *latest)
        else:
            out.result({"id": None}, "There is no shadow. `pinfold constitution shadow POLICY` sets one.")


@contextmanager
def _new_file(path: Path) -> Iterator[TextIO]:
    """It is gone again after an error, so that the same command can be given once that is mended."""
    with path.open("x", encoding="utf-8") as file:
        try:
            yield file
        except BaseException:
            path.unlink()
            raise


def _summary(found: "Findings") -> Iterator[str]:
    others = {"newly waiting": found.newly_waiting, "not judged": found.not_judged}
    counts = {"newly denied": found.newly_denied, "newly allowed": found.newly_allowed, "unchanged": found.unchanged}
    counts |= {words: count for words, count in others.items() if count}
    yield ", ".join(f"{count:,} {words}" for words, count in counts.items()) + "."
    for change, heading in _HEADINGS.items():
        if groups := [group for group in found.groups if group.change == change]:
            yield from ("", heading)
            for group in groups[:_MOST_SHOWN]:
                yield f"  {group.count:>7,}  {group.ground}, such as {', '.join(map(short, group.examples))}"
            yield from _more(len(groups))


def _more(count: int) -> list[str]:
    return [f"  and {count - _MOST_SHOWN:,} more, which --json lists"] if count > _MOST_SHOWN else []


def _stopped(each: "Stopped") -> str:
    who = f"{each.agent} for {each.end_user}" if each.end_user else each.agent
    stages = {"quarantined": each.quarantined_at, "evicted": each.evicted_at}
    course = " and ".join(f"{stage} at {when(time)}" for stage, time in stages.items() if time)
    later = (
        f", which would have stopped {each.requests_stopped:,} more of its requests" if each.requests_stopped else ""
    )
    return f"{who}: {course} by {each.rule}{later}{' (it really was stopped)' if each.was_stopped else ''}"


def _disagreement(finding: "Finding") -> str:
    return f"  {short(finding.receipt)}  {finding.was}, and would be {finding.now}: {', '.join(finding.grounds)}"
