"""`pinfold serve` and `invite`."""

from typing import Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.listening import (
    LOOPBACK,
    Certificate,
    CertificateKey,
    MonitorHost,
    MonitorPort,
    host_option,
    port_option,
)
from pinfold.cli.options import AgentName, Json, named
from pinfold.cli.output import Output
from pinfold.model.showing import when


def serve(
    app: Annotated[
        str | None,
        typer.Argument(metavar="[APP]", help="The app whose providers answer the facts that rules read, if any do."),
    ] = None,
    host: Annotated[str, host_option("--host", "gateway")] = LOOPBACK,
    port: Annotated[int | None, port_option("--port", "gateway")] = None,
    certificate: Certificate = None,
    key: CertificateKey = None,
    monitor_host: MonitorHost = LOOPBACK,
    monitor_port: MonitorPort = None,
    as_json: Json = False,
) -> None:
    """Run the HTTP gateway alone, for agents that join from outside.

    It needs neither Temporal nor the operator's key. Ctrl-C stops it.
    """
    from pinfold.cli import serving

    serving.gateway(Output(as_json), app, (host, port, certificate, key), (monitor_host, monitor_port, None, None))


def invite(
    name: AgentName,
    expires: Annotated[
        str, named("--expires", "DURATION", "How long the token can be used, such as 90m or 7d.", options.duration)
    ] = "1d",
    tier: Annotated[
        str, named("--tier", "TIER", "minimal, standard, verifiable or supervisor.", options.tier)
    ] = "standard",
    roles: Annotated[list[str] | None, named("--role", "ROLE", "A role. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Print a one-time token with which another party can join as this agent.

    It displaces an unused token for that name.
    """
    from pinfold.model.times import format_time
    from pinfold.swarm import invitations
    from pinfold.swarm.swarm import core_of

    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        invitation, token = invitations.invite(core_of(swarm), name, expires, tier, roles or ())
    out.result(
        {"id": invitation.id, "agent": name, "token": token.text(), "expires_at": format_time(invitation.expires_at)},
        token.text(),
    )
    if not as_json:
        out.note(
            f"Until {when(invitation.expires_at)}, whoever has this can join once as {name}: pinfold join URL TOKEN"
        )
        out.note("It can send nothing until it has joined and you issue it a capability: see `pinfold cap issue`.")
