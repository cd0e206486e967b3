"""What is held since a restore, and letting it go on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, TypeVar

from pydantic import Field

from pinfold.model.base import Frozen
from pinfold.model.errors import Invalid
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import HoldEnd
from pinfold.model.showing import counted
from pinfold.store import holds, search, steps, tables
from pinfold.store.approvals import ApprovalRow
from pinfold.store.records import DeliveryRow, RunRow, StepRow
from pinfold.store.transaction import Transaction
from pinfold.swarm import orders, views
from pinfold.swarm.core import Core
from pinfold.swarm.journal import Opening
from pinfold.swarm.people import Approval, approval_info
from pinfold.swarm.views import Prompt, UnknownOutcome

T = TypeVar("T", UnknownOutcome, ApprovalRow)
_SHORTEST_PREFIX = 6
_DEEDS = (ReceiptKind.TOOL_CALL, ReceiptKind.ENVELOPE_SEND, ReceiptKind.ENVELOPE_FORWARD)


class Held(Frozen):
    """A run that was open, or mail that waited for its run, when the backup was made."""

    id: str
    """The run's, or for mail that of its `envelope.deliver` receipt."""
    kind: Literal["run", "mail"]
    agent: str
    known_until: datetime
    """When it last did something that is on record. It may have done anything since."""
    input: Any = None
    has_journal: bool = True
    """False for a plain or OpenAI run of format 1, which so can only be ended."""
    sender: str | None = None
    session: str | None = None
    """New turns of it wait behind this run."""
    on_behalf_of: str | None = None
    done: dict[str, int] = Field(default_factory=dict)
    """How often the run had called each tool, and sent (`send`). None of that is repeated."""
    unknown_outcomes: tuple[UnknownOutcome, ...] = ()
    """With the calls that were under way."""
    approvals: tuple[Approval, ...] = ()
    """Those that it had not used yet."""
    prompts: tuple[Prompt, ...] = ()


class Holds:
    """The part of `Swarm` that is about what a restore has held."""

    _core: Core

    def held(self) -> list[Held]:
        """The runs and then the mail that wait for `resume_held` or `cancel_held`, each oldest first."""

        def read(tx: Transaction) -> list[Held]:
            unknown, waiting = _by_run(views.unknown_outcomes(tx)), _by_run(holds.unused_approvals.all(tx))
            return [
                *(_run(tx, run, unknown.get(run.id, []), waiting.get(run.id, [])) for run in holds.runs.all(tx)),
                *(_mail(tx, delivery) for delivery in holds.mail.all(tx, now=tx.now)),
            ]

        return self._core.database.read(read)

    def resume_held(self, ids: str | Iterable[str]) -> list[str]:
        """Lets held runs go on and held mail start its runs. Whatever they did after the backup, they do again.

        Takes ids or their starts, and returns them whole. Raises `Invalid`, and changes nothing, if one is not held.
        """
        return self._end_holds(ids, resumed=True)

    def cancel_held(self, ids: str | Iterable[str]) -> list[str]:
        """Like `resume_held`, but the runs end as cancelled without another step, and the mail starts none."""
        return self._end_holds(ids, resumed=False)

    def _end_holds(self, ids: str | Iterable[str], resumed: bool) -> list[str]:
        core = self._core
        runs, mail = core.database.read(lambda tx: (holds.runs.all(tx), holds.mail.all(tx, now=tx.now)))
        fields = {run.id: {"agent": run.agent} for run in runs}
        fields |= {each.receipt_id: {"agent": each.agent, "envelope": each.envelope_id} for each in mail}
        chosen = list(dict.fromkeys(_whole_id(each, fields) for each in ([ids] if isinstance(ids, str) else ids)))
        for held in chosen:
            core.gate.submit(orders.order(core, HoldEnd, held=held, resumed=resumed, **fields[held]))
        return chosen


def in_words(tx: Transaction) -> str | None:
    """Such as "2 runs and 1 envelope". None if nothing is held."""
    counts = zip(holds.count(tx), ("run", "envelope"), strict=True)
    return " and ".join(counted(count, thing) for count, thing in counts if count) or None


def _whole_id(reference: str, held: dict[str, Any]) -> str:
    prefix = reference.strip().lower()
    found = [prefix] if prefix in held else [each for each in held if each.startswith(prefix)]
    if not found or len(prefix) < _SHORTEST_PREFIX:
        raise Invalid(f"{reference[:64]!r} is not held", "`pinfold held` lists what is.")
    if len(found) > 1:
        raise Invalid(f"more than one id starts with {prefix}", "Give more of it.")
    return found[0]


def _by_run(things: Iterable[T]) -> dict[str | None, list[T]]:
    grouped = defaultdict[str | None, list[T]](list)
    for each in things:
        grouped[each.run].append(each)
    return grouped


def _run(tx: Transaction, run: RunRow, unknown: list[UnknownOutcome], unused: list[ApprovalRow]) -> Held:
    receipts = search.of_run_backwards(tx, run.id)
    deeds = (each.evidence.get("tool", "send") for each in reversed(receipts) if each.kind in _DEEDS)
    envelope = tables.deliveries.find(tx, envelope_id=run.envelope_id, agent=run.agent)
    opening = tables.steps.find(tx, run=run.id, id=steps.OPENING)
    return Held(
        id=run.id,
        kind="run",
        agent=run.agent,
        known_until=receipts[0].time,
        input=tables.message(tx, envelope).payload if envelope else _input_of(tx, run, opening),
        has_journal=opening is not None,
        sender=envelope.heading.sender if envelope else None,
        session=run.session,
        on_behalf_of=run.on_behalf_of,
        done=Counter(deeds),
        unknown_outcomes=tuple(unknown),
        approvals=tuple(approval_info(tx, row) for row in unused),
        prompts=tuple(views.prompt(tx, row) for row in tables.open_prompts_of.all(tx, run=run.id)),
    )


def _input_of(tx: Transaction, run: RunRow, row: StepRow | None) -> Any:
    """None for a run of format 1."""
    if row is None or run.resume == "format_1":
        return None
    opening = Opening(**steps.entry_of(tx, row).value)
    if not opening.caller.is_typed:
        return opening.input
    as_json, with_types = opening.input
    return with_types if as_json is None else as_json


def _mail(tx: Transaction, delivery: DeliveryRow) -> Held:
    sender_run = tables.runs.find(tx, id=delivery.sender_run)
    return Held(
        id=delivery.receipt_id,
        kind="mail",
        agent=delivery.agent,
        known_until=delivery.heading.time,
        input=tables.message(tx, delivery).payload,
        sender=delivery.heading.sender,
        on_behalf_of=sender_run.on_behalf_of if sender_run else None,
    )
