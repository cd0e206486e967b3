"""`pinfold apply`, `up` and `worker`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli import failures
from pinfold.cli.console import As
from pinfold.cli.listening import (
    LOOPBACK,
    Certificate,
    CertificateKey,
    MonitorHost,
    MonitorPort,
    host_option,
    port_option,
)
from pinfold.cli.options import AppReference, Json
from pinfold.cli.output import Output
from pinfold.model.showing import counted, short

if TYPE_CHECKING:
    from pinfold.swarm.open_runs import RunsChecked

_UNDECLARED = (
    "After a timeout such a tool may have taken effect, so it is blocked until `pinfold resolve`. "
    "Declare those that only read with `app.tool([search, lookup], read_only=True)`, "
    'or a server\'s with `app.action(server, ["search"], read_only=True)`. '
    "`read_only=False` says that a tool has effects, and takes it off this list."
)
_STOPPING = "Let those runs end on the old code, or mend the new. A plain `pinfold apply` applies it all the same."


def apply(
    app: AppReference = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            "--accept", metavar="ID", help="Accept a change to an MCP tool, by the id that was shown with it."
        ),
    ] = None,
    check_runs: Annotated[
        bool,
        typer.Option(
            "--check-runs",
            help="First replay the open runs against this code, and apply nothing if one would stop. "
            "No step is taken, but I/O outside steps is repeated.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Bring the swarm into line with an app.

    Admits its agents, records its tools, issues its capabilities, and activates its constitution if the files changed.
    What was revoked or evicted stays so. What an MCP server has changed is shown, and waits for --accept.
    """
    import asyncio

    from pinfold.worker.loading import load_app

    out = Output(as_json)
    with pinfold.Swarm.open() as swarm, out.running_users_code():
        loaded = load_app(app)
        if loaded is None:
            raise pinfold.Invalid("there is no app.py here", "Name the app: `pinfold apply APP`.")
        checked = asyncio.run(swarm.check_runs(loaded, accept=accept or ())) if check_runs else None
        runs = {"runs": checked.model_dump(mode="json")} if checked else {}
        if checked and checked.stopping:
            error = f"{counted(len(checked.stopping), 'open run')} would stop, so nothing was applied"
            for line in () if as_json else _lines(checked):
                out.say(line)
            raise typer.Exit(failures.report(out, pinfold.Invalid(error, _STOPPING), **runs))
        applied = swarm.apply(loaded, accept=accept or ())
    for warning in applied.warnings:
        out.warn(warning)
    lines = [*(applied.changes or ["nothing to change"]), *applied.notes]
    lines = [*(_lines(checked) if checked else ()), *(f"{applied.app}: {line}" for line in lines)]
    out.result(applied.model_dump(mode="json") | runs, *lines)
    if applied.open_runs and not checked:
        out.note(
            f"{applied.app} has {counted(applied.open_runs, 'open run')}. Before you restart its workers, "
            "`pinfold apply --check-runs` tells whether any would stop on this code."
        )
    if applied.undeclared:
        out.note(f"{applied.app}: not declared read-only or idempotent: {', '.join(applied.undeclared)}")
        out.note(_UNDECLARED)


def _lines(checked: "RunsChecked") -> Iterator[str]:
    for runs, finding in ((checked.stopping, "would stop"), (checked.unchecked, "cannot be checked")):
        yield from (f"{checked.app}: run {short(run.id)} of {run.agent} {finding}: {run.why}" for run in runs)
    yield f"{checked.app}: {counted(checked.going_on, 'open run')} would go on"


def up(
    app: AppReference = None,
    port: Annotated[
        int | None,
        typer.Option("--port", metavar="N", min=1, max=65535, help="For Temporal. The default is 7233, if it is free."),
    ] = None,
    gateway_host: Annotated[str, host_option("--gateway-host", "gateway")] = LOOPBACK,
    gateway_port: Annotated[int | None, port_option("--gateway-port", "gateway")] = None,
    console_host: Annotated[str, host_option("--console-host", "console")] = LOOPBACK,
    console_port: Annotated[int | None, port_option("--console-port", "console")] = None,
    person: As = None,
    monitor_host: MonitorHost = LOOPBACK,
    monitor_port: Annotated[int | None, port_option("--monitor-port", "monitor")] = None,
    certificate: Certificate = None,
    key: CertificateKey = None,
    as_json: Json = False,
) -> None:
    """Apply an app and serve it, with an embedded Temporal server, the console and the HTTP gateway.

    State survives restarts. With no app it still runs enforcement. Ctrl-C stops it.
    """
    from pinfold.cli import serving

    gateway, console = (gateway_host, gateway_port, certificate, key), (console_host, console_port, certificate, key)
    serving.up(Output(as_json), app, port, gateway, console, (monitor_host, monitor_port, None, None), person)


def worker(
    app: AppReference = None,
    monitor_host: MonitorHost = LOOPBACK,
    monitor_port: MonitorPort = None,
    as_json: Json = False,
) -> None:
    """Serve an app on a Temporal that is already running.

    It applies nothing, and needs no operator's key. TEMPORAL_ADDRESS or a Temporal profile selects the cluster.
    """
    from pinfold.cli import serving

    serving.worker(Output(as_json), app, (monitor_host, monitor_port, None, None))
