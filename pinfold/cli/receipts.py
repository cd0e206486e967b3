"""`pinfold receipts`."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.options import Json, named
from pinfold.cli.output import Output, as_text
from pinfold.model.showing import short, when

if TYPE_CHECKING:
    from pinfold.model.receipt import Receipt

_KIND_WIDTH = len("constitution.evaluate.deny")
_AGENT_WIDTH = 12
_ID = re.compile("[0-9a-f]{32}|[0-9a-f]{64}")
# These are for verifiers, and would crowd out what happened.
_ONLY_IN_JSON = ("advice_digest", "constitution_version", "input_digest", "permitted_by", "request", "signed")


def receipts(
    kind: Annotated[
        str | None, named("--kind", "KIND", "Only this kind, such as tool.call.", options.receipt_kind)
    ] = None,
    agent: Annotated[str | None, named("--agent", "AGENT", "Only those about this agent.")] = None,
    run: Annotated[str | None, named("--run", "ID", "Only those of this run or workflow.")] = None,
    on_behalf_of: Annotated[
        str | None, named("--on-behalf-of", "USER", "Only those of this end user: an id or pseudonym.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new ones, until Ctrl-C.")] = False,
    count: Annotated[bool, typer.Option("--count", help="Print how many there are of each kind.")] = False,
    as_json: Json = False,
) -> None:
    """List the signed record of every decision, oldest first."""
    from pinfold.swarm.listing import listing, receipt_filter
    from pinfold.swarm.swarm import core_of

    if follow and count:
        raise typer.BadParameter("--follow and --count do not go together")
    out, nothing = Output(as_json), "There are no such receipts."
    with pinfold.Swarm.open() as swarm:
        if count:
            counts = swarm.receipt_counts(kind=kind, agent=agent, run=run, on_behalf_of=on_behalf_of)
            if as_json:
                out.json(counts)
            else:
                out.table(("KIND", "COUNT"), [(name, str(number)) for name, number in counts.items()], nothing)
            return
        receipt, core = None, core_of(swarm)
        for position, receipt in listing(core, receipt_filter(core, kind, agent, run, on_behalf_of), follow):
            if as_json:
                out.json({"position": position, "id": receipt.id, **receipt.to_json()})
            else:
                for_whom = f" for={receipt.end_user}" if receipt.end_user else ""
                in_run = f" run={short(receipt.run)}" if receipt.run else ""
                out.say(f"{short(receipt.id)}  {when(receipt.time)}  {in_words(receipt)}{for_whom}{in_run}")
        if receipt is None and not as_json:
            out.note(nothing)


def in_words(receipt: "Receipt") -> str:
    facts = (f"{name}={_brief(value)}" for name, value in receipt.evidence.items() if _worth_reading(name, value))
    return f"{receipt.kind:<{_KIND_WIDTH}}  {receipt.agent or '-':<{_AGENT_WIDTH}}  {' '.join(facts)}".rstrip()


def _worth_reading(name: str, value: Any) -> bool:
    return name not in _ONLY_IN_JSON and value != []


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_brief, value))
    return short(value) if isinstance(value, str) and _ID.fullmatch(value) else as_text(value)
