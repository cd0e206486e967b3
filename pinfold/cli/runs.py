"""`pinfold run`, `runs` and `resolve`."""

from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli.options import (
    APP_HELP,
    DEFAULT_LIMIT,
    AgentName,
    IdempotencyKey,
    Json,
    Limit,
    argument,
    json_value,
    named,
)
from pinfold.cli.output import Output, as_text
from pinfold.model.showing import short, when

if TYPE_CHECKING:
    from pinfold.swarm.views import RunInfo, UnknownOutcome

_LONGEST_ARGUMENTS = 500


def run(
    agent: AgentName,
    text: Annotated[str, argument("INPUT", "Text, or JSON if a plain agent's parameter asks for another type.")],
    app: Annotated[str | None, typer.Option("--app", metavar="APP", help=APP_HELP)] = None,
    session: Annotated[str | None, named("--session", "ID", "The session that the run belongs to.")] = None,
    on_behalf_of: Annotated[str | None, named("--on-behalf-of", "USER", "The end user, for rules to read.")] = None,
    context: Annotated[str | None, typer.Option("--context", metavar="JSON", help="For tools, not the model.")] = None,
    idempotency_key: IdempotencyKey = None,
    continuing: Annotated[bool, typer.Option("--continue", help="Begin with the session's last agent.")] = False,
    no_stream: Annotated[bool, typer.Option("--no-stream", help="Do not stream models' text.")] = False,
    as_json: Json = False,
) -> None:
    """Run an agent once, and show its progress.

    Applies the app first. Uses a running `pinfold up`, or else starts what it needs. Ctrl-C cancels the run.
    """
    parsed = json_value(context, "--context")
    from pinfold.cli.running import run_once

    options = {
        "session": session,
        "on_behalf_of": on_behalf_of,
        "context": parsed,
        "idempotency_key": idempotency_key,
        "continue_with_last_agent": continuing,
        "stream": not no_stream,
    }
    raise typer.Exit(run_once(Output(as_json), app, agent, text, options))


def list_runs(
    run: Annotated[str | None, argument("[RUN]", "Show only this one.")] = None,
    on_behalf_of: Annotated[
        str | None, named("--on-behalf-of", "USER", "Only the runs of this end user: an id or pseudonym.")
    ] = None,
    status: Annotated[
        str | None, named("--status", "STATUS", "running, completed, failed, denied, cancelled or lost.")
    ] = None,
    limit: Limit = DEFAULT_LIMIT,
    as_json: Json = False,
) -> None:
    """List runs, and tool calls whose outcome is unknown."""
    if run is not None and (on_behalf_of or status):
        raise typer.BadParameter("give either RUN, or --status and --on-behalf-of")
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        wanted = status and status.strip().lower()
        found = (
            swarm.runs(limit + 1, on_behalf_of=on_behalf_of, status=wanted) if run is None else [swarm.run_info(run)]
        )
        unknown = swarm.unknown_outcomes()
    if run or on_behalf_of or status:
        theirs = {each.id for each in found}
        unknown = [call for call in unknown if call.run in theirs]
    if as_json:
        for each in found[-limit:]:
            out.json(each.model_dump(mode="json"))
    else:
        _run_table(out, found[-limit:])
    if len(found) > limit:
        out.note(f"These are only the latest {limit}. Raise --limit for more.")
    if any(each.held for each in found):
        out.note("Held runs were open in the backup that this swarm was restored from. See `pinfold held`.")
    for call in unknown:
        for line in ("", *unknown_outcome_lines(call)):
            (out.note if as_json else out.say)(line)


def _run_table(out: Output, runs: "list[RunInfo]") -> None:
    columns = {
        "RUN": [short(each.id) for each in runs],
        "STARTED": [when(each.started_at) for each in runs],
        "AGENT": [each.agent for each in runs],
        "END USER": [each.on_behalf_of or "-" for each in runs],
        "STATUS": ["held" if each.held else str(each.status) for each in runs],
        "ERROR": [each.error or "" for each in runs],
    }
    if not any(each.on_behalf_of for each in runs):
        del columns["END USER"]
    out.table(list(columns), list(zip(*columns.values(), strict=True)), "There are no runs.")


def retry(
    run: Annotated[str, argument("RUN", "The run's id, from `pinfold runs`.")],
    rerun_tool: Annotated[
        bool, typer.Option("--rerun-tool", help="Call the tool that failed anew, though it is not idempotent.")
    ] = False,
    use_recorded: Annotated[
        bool, typer.Option("--use-recorded", help="If it diverged: the recorded step answers the changed one.")
    ] = False,
    skip_recorded: Annotated[
        bool, typer.Option("--skip-recorded", help="If it diverged: go on without coming to the recorded step.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Have a failed, denied or lost run go on from the step that ended it. No earlier step is repeated."""
    import asyncio

    async def reopen() -> pinfold.RunHandle:
        async with await pinfold.connect() as client:
            return await client.retry(
                run, rerun_tool=rerun_tool, use_recorded=use_recorded, skip_recorded=skip_recorded
            )

    handle = asyncio.run(reopen())
    Output(as_json).result(
        {"id": handle.run_id, "workflow_id": handle.id},
        f"The run {short(handle.run_id)} goes on. `pinfold runs` shows how it ends.",
    )


def resolve(
    call: Annotated[str, argument("CALL", "The call's id, from `pinfold runs`.")],
    happened: Annotated[bool, typer.Option("--happened", help="It took effect.")] = False,
    did_not: Annotated[bool, typer.Option("--did-not", help="It did not take effect.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Say --did-not of an attempt that may be running, or has reported success.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Say what became of a tool call that was cut off."""
    if happened == did_not:
        raise typer.BadParameter("give exactly one of --happened and --did-not")
    with pinfold.Swarm.open() as swarm:
        resolved = swarm.resolve(call, happened=happened, force=force)
    Output(as_json).result(
        {"id": resolved, "happened": happened},
        f"Recorded that the call {short(resolved)} {'took' if happened else 'did not take'} effect. "
        "It no longer blocks its tool.",
    )


def unknown_outcome_lines(call: "UnknownOutcome") -> list[str]:
    arguments = as_text(call.arguments)
    in_run = f" in the run {short(call.run)}" if call.run else ""
    return [
        f"Unknown outcome: {call.agent} called {call.tool} at {when(call.started_at)}{in_run}.",
        f"  Arguments: {arguments[:_LONGEST_ARGUMENTS]}{'...' if len(arguments) > _LONGEST_ARGUMENTS else ''}",
        *([f"  Error: {call.error[:_LONGEST_ARGUMENTS]}"] if call.error else []),
        *([f"  The attempt later reported: {call.late_outcome}."] if call.late_outcome else []),
        *([f"  {call.doubt}"] if call.doubt and not call.late_outcome else []),
        f"  Find out whether it took effect, then: pinfold resolve {short(call.id)} --happened (or --did-not)",
        f"  If {call.tool} only reads, declare it `read_only=True` and run `pinfold apply`.",
    ]
