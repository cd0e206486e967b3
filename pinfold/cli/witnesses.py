"""`pinfold witness`, `witnesses` and `codec`."""

from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.failures import FAILED
from pinfold.cli.listening import Certificate, CertificateKey, Host, Port, serve_until_stopped
from pinfold.cli.options import Json, argument, named
from pinfold.cli.output import Output
from pinfold.model.showing import when

if TYPE_CHECKING:
    from pinfold.swarm.witnessed import WitnessInfo


def witness(
    logs: Annotated[list[str], argument("LOG_KEY...", "What `pinfold key` prints, for each log to witness.")],
    name: Annotated[str | None, named("--name", "NAME", "Its name, at the first start.", options.text)] = None,
    host: Host = "127.0.0.1",
    port: Port = 7390,
    certificate: Certificate = None,
    tls_key: CertificateKey = None,
    as_json: Json = False,
) -> None:
    """Cosign other swarms' checkpoints, and refuse a fork. Needs no swarm."""
    from pinfold.audit.notes import VerifierKey
    from pinfold.model.settings import Settings
    from pinfold.remote.witness import Witness
    from pinfold.web.server import Address
    from pinfold.web.witness import witness_app

    out, keys = Output(as_json), list(map(VerifierKey.parse, logs))
    running = Witness(Settings.load().home.expanduser().resolve() / "witness", keys, name)
    if evidence := running.evidence():
        out.alert("error", f"A log may have FORKED: see {evidence[0]} ({len(evidence)} such in all).", "red")

    def ready(url: str) -> None:
        out.result(
            {"id": running.key.name, "key": str(running.key), "url": url, "folder": str(running.folder)},
            f"Key    {running.key}",
            f"State  {running.folder}",
            f"The witness is ready at {url}. Ctrl-C stops it.",
        )

    serve_until_stopped(out, witness_app(running), Address(host, port, certificate, tls_key), ready)


def add(
    url: Annotated[str, argument("URL", "Where the witness listens.")],
    key: Annotated[str, argument("KEY", "The key that the witness printed.")],
    as_json: Json = False,
) -> None:
    """Have a witness cosign the log from now on."""
    with pinfold.Swarm.open() as swarm:
        added = swarm.add_witness(url, key)
    out = Output(as_json)
    state = "It has not cosigned." if added.error else f"It has cosigned the log at size {added.size}."
    out.result({"id": added.name, **added.model_dump(mode="json")}, f"Added the witness {added.name}. {state}")
    _fail_if_forked(out, [added])


def list_witnesses(as_json: Json = False) -> None:
    """List the witnesses, and how much each has cosigned. Exits 1 if one has seen a fork."""
    with pinfold.Swarm.open() as swarm:
        found = swarm.witnesses()
    out = Output(as_json)
    rows = [
        (w.name, w.url, *((str(w.size), when(w.cosigned_at)) if w.cosigned_at else ("-", "-")), w.error or "")
        for w in found
    ]
    out.listing(found, ("WITNESS", "URL", "SIZE", "COSIGNED", "ERROR"), rows, "The swarm has no witnesses.")
    _fail_if_forked(out, found)


def remove(name: Annotated[str, argument("NAME", "The witness's name.")], as_json: Json = False) -> None:
    """Stop asking a witness."""
    with pinfold.Swarm.open() as swarm:
        swarm.remove_witness(name)
    Output(as_json).result({"id": name.strip()}, f"Removed the witness {name.strip()}.")


def _fail_if_forked(out: Output, found: "list[WitnessInfo]") -> None:
    from pinfold.swarm.cosigning import FORK_ADVICE

    if names := ", ".join(each.name for each in found if each.forked):
        out.alert("error", f"THE LOG HAS FORKED from the one that {names} cosigned. {FORK_ADVICE}", "red")
        raise typer.Exit(FAILED)
