"""`pinfold codec`."""

from typing import Annotated

import pinfold
from pinfold.cli import options
from pinfold.cli.listening import Certificate, CertificateKey, Host, Port, serve_until_stopped
from pinfold.cli.options import Json, named
from pinfold.cli.output import Output
from pinfold.model.showing import when


def keygen(
    after: Annotated[
        str | None, named("--after", "DURATION", "Use it only after this long, to copy the file.", options.duration)
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a payload key. The first turns encryption on, and a later one takes over from those before it."""
    from datetime import timedelta

    from pinfold.model.times import parse_duration
    from pinfold.swarm.payload_keys import PayloadKeys, add_key
    from pinfold.swarm.swarm import core_of

    with pinfold.Swarm.open() as swarm:
        key = add_key(core_of(swarm), parse_duration(after) if after else timedelta(0))
        file = PayloadKeys.required(core_of(swarm)).file
    is_first = key.used_from.year == 1
    Output(as_json).result(
        {"id": key.id, "file": str(file), "used_from": None if is_first else key.used_from.isoformat()},
        f"Added the key {key.id} to {file}.",
        "Restart every worker and client." if is_first else f"It is used from {when(key.used_from)}.",
    )


def token(as_json: Json = False) -> None:
    """Print the token that the codec endpoint asks for. Each new key changes it."""
    from pinfold.swarm.payload_keys import PayloadKeys
    from pinfold.swarm.swarm import core_of

    with pinfold.Swarm.open() as swarm:
        key = PayloadKeys.required(core_of(swarm)).current()
    Output(as_json).result({"id": key.id, "token": key.token}, key.token)


def serve(
    origins: Annotated[list[str] | None, named("--origin", "URL", "Temporal's UI. Repeatable.", options.text)] = None,
    host: Host = "127.0.0.1",
    port: Port = 8234,
    certificate: Certificate = None,
    tls_key: CertificateKey = None,
    as_json: Json = False,
) -> None:
    """Run the codec endpoint alone, for a cluster's UI and command line."""
    from pinfold.swarm.swarm import core_of
    from pinfold.web.codec import codec_app
    from pinfold.web.server import Address

    out = Output(as_json)

    def ready(url: str) -> None:
        out.result({"url": url}, f"The codec endpoint is ready at {url}/TOKEN. `pinfold codec token` prints TOKEN.")

    with pinfold.Swarm.open() as swarm:
        app = codec_app(core_of(swarm), origins or ())
        serve_until_stopped(out, app, Address(host, port, certificate, tls_key), ready)
