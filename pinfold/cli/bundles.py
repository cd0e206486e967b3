"""`pinfold export` and `pinfold verify`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pinfold
from pinfold.cli import joining, options
from pinfold.cli.bars import progress_bar
from pinfold.cli.failures import FAILED, report
from pinfold.cli.options import Json, named
from pinfold.cli.output import Output
from pinfold.model.showing import counted, when

if TYPE_CHECKING:
    from pinfold.audit.report import Report

_LONGEST_CHECKPOINT = 1 << 20


def _checkpoints(help: str) -> "typer.models.OptionInfo":
    return typer.Option("--checkpoint", metavar="OLDER", help=f"{help} Repeatable.")  # type: ignore[no-any-return]


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The bundle to write.", show_default=False)],
    agent: Annotated[str | None, named("--agent", "AGENT", "Only this agent's receipts, to hand to it.")] = None,
    older: Annotated[
        list[Path] | None, _checkpoints("A file with a checkpoint that the agent's bundle is to be checked against.")
    ] = None,
    no_content: Annotated[
        bool, typer.Option("--no-content", help="Leave out payloads, arguments and results.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the log to a bundle, which anyone can verify."""
    if agent in joining.joined_here():
        if older or no_content:
            raise typer.BadParameter(f"{agent} has joined a host, and its bundle is all that it keeps of that log")
        joining.export(file, agent, as_json)
        return
    out, checkpoints = Output(as_json), [_read_checkpoint(each) for each in older or ()]
    with pinfold.Swarm.open() as swarm, progress_bar("Exporting") as progress:
        written = swarm.export(file, agent=agent, checkpoints=checkpoints, content=not no_content, progress=progress)
    whose = f" of {agent}, from a log of {written.size:,}," if agent else ""
    out.result(
        {"file": str(file), "agent": agent, **written.model_dump()},
        f"Wrote {counted(written.receipts, 'receipt')}{whose} to {file}.",
    )
    joining.point_to_host(out, "export FILE", agent)


def verify(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A bundle. Without one, the live store.", show_default=False)
    ] = None,
    key: Annotated[str | None, named("--key", "KEY", "The text that `pinfold key` printed.", options.text)] = None,
    older: Annotated[list[Path] | None, _checkpoints("A file with a checkpoint that the log must extend.")] = None,
    agent_key: Annotated[
        list[str] | None,
        named("--agent-key", "NAME=KEY", "The agent's public key, as the agent gave it. Repeatable.", options.text),
    ] = None,
    witnesses: Annotated[
        list[str] | None, named("--witness", "KEY", "A witness that must have cosigned. Repeatable.", options.text)
    ] = None,
    quorum: Annotated[
        int | None, typer.Option("--quorum", metavar="N", help="How many of those are enough. The default is all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check every signature and the log's tree. A bundle needs no swarm and no network."""
    from pinfold.audit.bundle import verify_bundle
    from pinfold.audit.records import BadRecord

    if file and key is None:
        # A key from the bundle itself would prove only that somebody made it.
        raise typer.BadParameter("a bundle is checked against the text that `pinfold key` prints", param_hint="'--key'")
    out = Output(as_json)
    expected: dict[str, Any] = {
        "agent_keys": _agent_keys(agent_key or []),
        "checkpoints": [_read_checkpoint(each) for each in older or ()],
        "witnesses": witnesses or (),
        "quorum": quorum,
    }
    try:
        with progress_bar("Verifying") as progress:
            if file and key is not None:
                found = verify_bundle(file, key, **expected, progress=progress)
            else:
                with pinfold.Swarm.open() as swarm:
                    found = swarm.verify(key=key, **expected, progress=progress)
    except BadRecord as error:
        report(out, error, verified=False, line=error.line, position=error.position)
        raise typer.Exit(FAILED) from None
    out.result({"verified": True, **found.model_dump(mode="json")}, *_in_words(found))
    for warning in found.warnings:
        out.warn(warning)


def _in_words(found: "Report") -> list[str]:
    whose = f" in the view of {found.party}, from a log of {found.size:,}" if found.party else ", the whole log"
    lines = [f"Verified {counted(found.receipts, 'receipt')}{whose} of the swarm {found.swarm}."]
    if found.latest:
        lines.append(f"The last is from {found.latest}.")
    lines.append(f"{counted(sum(found.requests.values()), 'request')} checked against the signers' own keys.")
    if found.party:
        lines += [
            f"{found.party} has the key {key.public_key} from position {key.position}."
            for key in found.keys
            if key.signer == f"agent:{found.party}"
        ]
    lines += [f"It extends the checkpoint of size {size:,}." for size in found.extends]
    if found.witnessed_at:
        cosigners, time = ", ".join(found.witnesses), when(found.witnessed_at)
        lines.append(f"The first {found.witnessed_size:,} are cosigned by {cosigners}, with no more known at {time}.")
    elif not found.extends:
        lines.append("Only --checkpoint or --witness can show that the operator has not signed another history.")
    return lines


def _agent_keys(pairs: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs:
        if not (parts := re.fullmatch(r"(.+?)\s*=\s*([A-Za-z0-9+/]{43}=|[0-9a-fA-F]{32})", pair.strip())):
            raise typer.BadParameter(
                f"{pair[:60]!r} is not a name, `=` and a key or its id", param_hint="'--agent-key'"
            )
        found.setdefault(parts[1], []).append(parts[2])
    return found


def _read_checkpoint(file: Path) -> str:
    from pinfold.audit.checkpoints import Checkpoint
    from pinfold.audit.notes import Note
    from pinfold.model.errors import Invalid

    with file.open("rb") as stream:
        saved = stream.read(_LONGEST_CHECKPOINT)
    try:
        text = saved.decode("utf-8-sig")
        Checkpoint.of(Note.pasted(text))
    except UnicodeDecodeError:
        raise Invalid(f"{file} is not UTF-8 text", "Save it as UTF-8.") from None
    except Invalid as error:
        raise Invalid(f"{file}: {error.message}", error.advice) from None
    return text
