"""`pinfold console`, `login` and `logout`."""

from typing import Annotated

import typer

import pinfold
from pinfold.cli.listening import LOOPBACK, Certificate, CertificateKey, host_option, port_option
from pinfold.cli.options import Json, argument, named
from pinfold.cli.output import Output
from pinfold.model.showing import counted, when

Person = Annotated[str, argument("NAME", "The person.")]
As = Annotated[
    str | None, named("--as", "PERSON", "Whom the printed link logs in, as an operator. The default is your user name.")
]


def console(
    host: Annotated[str, host_option("--host", "console")] = LOOPBACK,
    port: Annotated[int | None, port_option("--port", "console")] = None,
    person: As = None,
    temporal_ui: Annotated[str | None, named("--temporal-ui", "URL", "Where runs link to.")] = None,
    certificate: Certificate = None,
    key: CertificateKey = None,
    as_json: Json = False,
) -> None:
    """Run the web console alone. It needs the operator's key, and no Temporal. Ctrl-C stops it."""
    from pinfold.cli import serving

    if temporal_ui and not temporal_ui.lower().startswith(("http://", "https://")):
        raise typer.BadParameter("write it like https://temporal.example.com", param_hint="'--temporal-ui'")
    serving.console(Output(as_json), (host, port, certificate, key), person, temporal_ui)


def login(
    name: Person,
    operator: Annotated[
        bool, typer.Option("--operator", help="They may also release, resolve, answer and countersign.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print a link that logs a person in to the console, once."""
    from pinfold.swarm.swarm import core_of
    from pinfold.web.console.serving import link_for

    with pinfold.Swarm.open() as swarm:
        link, expires_at = link_for(core_of(swarm), name, operator=operator)
    out = Output(as_json)
    out.result({"id": name, "url": link, "operator": operator, "expires_at": expires_at.isoformat()}, link)
    if not as_json:
        out.note(f"Until {when(expires_at)}, whoever has this can log in once as {name}.")


def logout(name: Person, as_json: Json = False) -> None:
    """End a person's logins to the console, and their unused links."""
    from pinfold.swarm import logins
    from pinfold.swarm.swarm import core_of

    with pinfold.Swarm.open() as swarm:
        count = logins.end_all(core_of(swarm), name)
    Output(as_json).result(
        {"id": name, "ended": count}, f"Ended {counted(count, 'login or link', 'logins and links')} of {name}."
    )
