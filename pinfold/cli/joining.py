"""`pinfold join` and `pinfold host`."""

import asyncio
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import IdempotencyKey, Json, Tags, argument, named
from pinfold.cli.output import Output, as_text
from pinfold.model.showing import counted, short, when

if TYPE_CHECKING:
    from pinfold.remote.archive import Kept
    from pinfold.remote.remote import Remote

_LONGEST_TOKEN = 16_384

Joined = Annotated[str | None, named("--agent", "AGENT", "The joined agent, if there are several.")]


def join(
    url: Annotated[str, argument("URL", "The host's gateway.")],
    token: Annotated[str, argument("TOKEN", "From the host's `pinfold invite`, or - to read it from stdin.")],
    ca: Annotated[
        Path | None, typer.Option("--ca", metavar="FILE", help="Trust this certificate authority, and no other.")
    ] = None,
    allow_http: Annotated[bool, typer.Option("--allow-http", help="Allow plain HTTP beyond this machine.")] = False,
    as_json: Json = False,
) -> None:
    """Join another party's swarm, with a key that is made here and stays here."""
    from pinfold.cli.founding import has_swarm

    token = sys.stdin.read(_LONGEST_TOKEN) if token == "-" else token
    with closing(asyncio.run(pinfold.join(url, token, ca=ca, allow_http=allow_http))) as remote:
        # The joiner's own, in which its app runs and its tools are judged.
        if founded := not has_swarm(remote.home):
            pinfold.Swarm.create(remote.home).close()
        with suppress(FileExistsError), (remote.home / ".gitignore").open("x") as ignored:
            ignored.write("*\n")
        Output(as_json).result(
            {**remote.kept().model_dump(mode="json"), "id": remote.name, "home": str(remote.home)},
            f"Joined {remote.url} as {remote.name}.",
            *([f"Made a swarm of your own in {remote.home}."] if founded else []),
            "",
            "Next:",
            "  pinfold cap list   # what the host lets you send",
            f"  pinfold up         # run an app that has an agent named {remote.name}",
            "  pinfold host sync  # fetch and check your receipts",
        )


def list_hosts(as_json: Json = False) -> None:
    """List the joined agents, and what is kept of their hosts' logs."""
    found = [remote.kept() for remote in joined_remotes()]
    Output(as_json).listing(
        found,
        ("AGENT", "HOST", "RECEIPTS", "LOG SIZE", "STATE"),
        [(each.agent, each.url, str(each.receipts), str(each.size), "; ".join(each.faults) or "ok") for each in found],
        "No agent here has joined a host.",
    )


def sync(agent: Joined = None, as_json: Json = False) -> None:
    """Fetch new receipts, and check that the host's log has only grown."""
    with _opened(agent) as remote:
        kept = asyncio.run(remote.sync())
    if kept.faults:
        raise pinfold.PinfoldError("; ".join(kept.faults), "Ask the host's operator. What was fetched is kept.")
    Output(as_json).result(kept.model_dump(mode="json"), _in_words(kept))


def receipts(
    agent: Joined = None,
    kind: Annotated[str | None, named("--kind", "KIND", "Only this kind.", options.receipt_kind)] = None,
    as_json: Json = False,
) -> None:
    """List the receipts that are kept from the host, oldest first."""
    from pinfold.cli.receipts import in_words

    out, receipt = Output(as_json), None
    with _up_to_date(out, agent) as remote:
        for receipt in remote.receipts(kind=kind):
            line = f"{short(receipt.id)}  {when(receipt.time)}  {in_words(receipt)}"
            out.result({"id": receipt.id, **receipt.to_json()}, line)
    if receipt is None and not as_json:
        out.note("There are no such receipts.")


def key(agent: Joined = None, as_json: Json = False) -> None:
    """Print the host's verifier key, as the invitation gave it."""
    with _opened(agent) as remote:
        kept = remote.kept()
    Output(as_json).result({"key": kept.key}, kept.key)


def checkpoint(agent: Joined = None, as_json: Json = False) -> None:
    """Print the newest checkpoint that is kept from the host."""
    out = Output(as_json)
    with _up_to_date(out, agent) as remote:
        kept = remote._link.archive.mark()
    out.result({"checkpoint": kept.checkpoint, "size": kept.size}, *(kept.checkpoint or "").splitlines())


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.", show_default=False)],
    agent: Joined = None,
    as_json: Json = False,
) -> None:
    """Write a joined agent's own bundle. This works without the host."""
    with _opened(agent) as remote:
        kept = asyncio.run(remote.export(file))
    keys = "--key", kept.key, f"--agent-key={kept.agent}={kept.agent_key}"
    Output(as_json).result(
        {**kept.model_dump(mode="json"), "file": str(file)},
        f"Wrote {file}. {_in_words(kept)} Anyone can check it with the host's key and the agent's:",
        f"  {shlex.join(['pinfold', 'verify', str(file), *keys])}",
    )


def send(
    text: Annotated[str, argument("TEXT", "The payload.")],
    to: Annotated[str, named("--to", "AGENT", "An agent of the host's.")],
    agent: Joined = None,
    tags: Tags = None,
    capability: Annotated[
        str | None, named("--cap", "ID", "The capability to present. Otherwise any that fits.")
    ] = None,
    performative: Annotated[
        str, named("--performative", "KIND", "Such as inform, query, propose or commit.", options.performative)
    ] = "inform",
    in_reply_to: Annotated[str | None, named("--in-reply-to", "ID", "The whole id of an envelope.")] = None,
    idempotency_key: IdempotencyKey = None,
    as_json: Json = False,
) -> None:
    """Send an envelope straight to the host's gate."""
    with _opened(agent) as remote:
        sending = remote.send(
            to,
            text,
            tags=tags or (),
            capability=capability,
            performative=performative,
            in_reply_to=in_reply_to and in_reply_to.lower(),
            idempotency_key=idempotency_key,
        )
        envelope = asyncio.run(sending)
    Output(as_json).result({"id": envelope}, f"Sent {short(envelope)} from {remote.name} to {to} at {remote.url}.")


def inbox(
    agent: Joined = None,
    wait: Annotated[str, named("--wait", "DURATION", "Wait this long for mail.", options.duration)] = "0s",
    acknowledge: Annotated[bool, typer.Option("--ack", help="Acknowledge it, so that it is not given again.")] = False,
    as_json: Json = False,
) -> None:
    """List the mail that waits at the host, oldest first."""
    with _opened(agent) as remote:
        mail = asyncio.run(remote.receive(timeout=wait))
        Output(as_json).listing(
            mail,
            ("ENVELOPE", "TIME", "FROM", "KIND", "PAYLOAD"),
            [(m.id, when(m.time), m.sender or "(the swarm)", m.performative, as_text(m.payload)) for m in mail],
            f"No mail waits for {remote.name}.",
        )
        if acknowledge:
            asyncio.run(remote.acknowledge(*mail))


def rotate(agent: Joined = None, as_json: Json = False) -> None:
    """Replace a joined agent's key. The old one signs its successor."""
    with _opened(agent) as remote:
        new = asyncio.run(remote.rotate_key())
    Output(as_json).result({"id": new}, f"{remote.name} now signs for {remote.url} with the key {short(new)}.")


def erase(
    agent: Joined = None,
    receipt: Annotated[str | None, named("--receipt", "ID", "The payload of this receipt.")] = None,
    older_than: Annotated[
        str | None, named("--older-than", "DURATION", "All that are older, such as 90d.", options.duration)
    ] = None,
    as_json: Json = False,
) -> None:
    """Erase the payloads that are kept here as evidence. The host keeps its own."""
    from pinfold.model.times import EPOCH, parse_duration

    if (receipt is None) == (older_than is None):
        raise typer.BadParameter("give exactly one of --receipt and --older-than")
    out, now = Output(as_json), datetime.now(UTC)
    with _up_to_date(out, agent) as remote:
        if receipt is not None:
            matching = [each.id for each in remote.receipts() if each.id.startswith(receipt.strip().lower())]
            if len(matching) != 1:
                how_many = f"{counted(len(matching), 'receipt')} here start with {receipt[:64]!r}"
                raise pinfold.Invalid(how_many, "`pinfold host receipts` lists them.")
            (receipt,) = matching
        before = None if older_than is None else now - min(parse_duration(older_than), now - EPOCH)
        erased = remote._link.archive.erase(receipt, before)
    out.result({"erased": erased}, f"Erased {counted(erased, 'payload')}. Receipts stay, and still verify.")


def dismiss(agent: Joined = None, as_json: Json = False) -> None:
    """After a fork, set the old history aside as evidence and accept the host's new one."""
    with _opened(agent) as remote:
        folder = remote._link.archive.set_aside()
    Output(as_json).result(
        {"evidence": str(folder)},
        f"The evidence, with a bundle of the old history, is in {folder}.",
        "`pinfold host sync` fetches the host's present history.",
    )


def joined_here() -> list[str]:
    from pinfold.model.settings import Settings
    from pinfold.remote.folders import joined_names

    return joined_names(Settings.load().home)


def joined_remotes(agent: str | None = None) -> list["Remote"]:
    """They hold nothing open until they are used."""
    return [pinfold.Remote.open(name) for name in joined_here() if agent in (None, name)]


def point_to_host(out: Output, command: str, agent: str | None = None) -> None:
    """For a command that shows this home's own swarm, where its user may have meant the host's."""
    if (names := joined_here()) and agent in (None, *names):
        out.note(f"This is of your own swarm. For the host that you joined, run `pinfold host {command}`.")


@contextmanager
def _opened(agent: str | None) -> Iterator["Remote"]:
    with closing(pinfold.Remote.open(agent)) as remote:
        yield remote


@contextmanager
def _up_to_date(out: Output, agent: str | None) -> Iterator["Remote"]:
    with _opened(agent) as remote:
        try:
            asyncio.run(remote.sync())
        except pinfold.PinfoldError as error:
            out.warn(f"this is only what was kept before: {error}")
        yield remote


def _in_words(kept: "Kept") -> str:
    return f"{kept.agent} has {kept.receipts:,} of the {kept.size:,} receipts in the log of {kept.url}."
