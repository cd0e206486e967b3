"""Follows labels. Each is stored in the transaction that lets its content through, so before anyone can read that."""

import json
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from pinfold.gate.ledger import Ledger
from pinfold.model.calls import ToolCall
from pinfold.model.canonical import fingerprint
from pinfold.model.envelope import Envelope, Purpose
from pinfold.model.errors import LimitExceeded
from pinfold.model.facts import Informed
from pinfold.model.guests import host_execution
from pinfold.model.labels import NO_GIVERS, Givers
from pinfold.store import labels, tables
from pinfold.store.records import DeliveryRow, RunRow

if TYPE_CHECKING:
    from pinfold.gate.procedure import Procedure


def givers(ledger: Ledger) -> Givers:
    constitution = ledger.constitution
    return constitution.engine.givers if constitution else NO_GIVERS


def is_on(ledger: Ledger) -> bool:
    """From the first constitution that declares a label. A later one that declares none must not wash them off."""
    return bool(ledger.swarm.labelled)


def labels_of(procedure: "Procedure[Any]") -> tuple[str, ...]:
    """What a request is judged by, and what its envelope carries."""
    ledger, agent = procedure.ledger, procedure.actor
    if agent is None or not is_on(ledger):
        return ()
    carried = givers(ledger).of_agent(agent.name, agent.roles)
    if holder := holder_of(procedure):
        carried |= labels.of(ledger.tx, holder)
    return within_limit(ledger, carried.union(_of_parent(procedure)))


def note_call(procedure: "Procedure[Any]", tool: str, is_done: bool = False) -> dict[str, Any]:
    """Before the tool starts, since its errors and whatever it sends are content too. Returns the receipt's evidence.

    Also for each repeat, which hands the content over anew. If the call `is_done`, that is no new content to a holder
    that still has its labels.
    """
    ledger, call = procedure.ledger, call_id(procedure)
    if not is_on(ledger):
        return {}
    earlier = {row.label for row in labels.readings.all(ledger.tx, call=call)}
    given = givers(ledger).of_tool(tool) | earlier
    for label in given - earlier:
        labels.readings.insert(ledger.tx, labels.ReadingRow(call, label, holder_of(procedure)))
    if is_done and (holder := holder_of(procedure)):
        given = given - labels.of(ledger.tx, holder)
    return note_read(procedure, given)


def note_read(procedure: "Procedure[Any]", given: Collection[str]) -> dict[str, Any]:
    return gain(procedure.ledger, holder_of(procedure), given)


def note_delivery(procedure: "Procedure[Any]", delivery: DeliveryRow, answered: DeliveryRow | None) -> None:
    """`answered` is the envelope that this one replies to."""
    ledger, tx, purpose = procedure.ledger, procedure.tx, delivery.heading.purpose
    if not is_on(ledger):
        return
    if purpose is Purpose.HANDOFF:
        # Whatever either of them says is read by the rest of the run, and passes no gate.
        note_read(procedure, {*procedure.labels, *_own(ledger, delivery.agent)})
    elif delivery.answers and answered:
        gain(ledger, _asker(ledger, answered), procedure.labels)
    if purpose is Purpose.QUESTION and not procedure.run and (holder := holder_of(procedure)):
        labels.askers.insert(tx, labels.AskerRow(delivery.envelope_id, holder))


def note_start(ledger: Ledger, run: RunRow, of_envelope: Collection[str]) -> None:
    """In a user's workflow, the other agents read what this one's activities return."""
    own = _own(ledger, run.agent) if host_execution(run.execution) and is_on(ledger) else ()
    gain(ledger, labels.holder_of(run), {*of_envelope, *own})


def note_end(ledger: Ledger, run: RunRow) -> None:
    """A turn leaves its agent's own words in the session, and the next turn may be another's."""
    if run.session and is_on(ledger):
        labels.gain(ledger.tx, labels.holder_of(run), _own(ledger, run.agent))


def gain(ledger: Ledger, holder: str | None, given: Collection[str]) -> dict[str, Any]:
    """Raises `LimitExceeded`, so that nothing is handed over whose labels could not be kept."""
    if not (holder and given):
        return {}
    within_limit(ledger, labels.of(ledger.tx, holder).union(given))
    labels.gain(ledger.tx, holder, given)
    return {"adds_labels": sorted(given)}


def within_limit(ledger: Ledger, carried: Iterable[str]) -> tuple[str, ...]:
    ordered, limit = tuple(sorted(carried)), ledger.settings.max_label_bytes
    if (size := len(json.dumps(ordered, ensure_ascii=False, separators=(",", ":")).encode())) > limit:
        raise LimitExceeded.of(f"the run's {len(ordered):,} labels would have {size:,} bytes", "max_label_bytes", limit)
    return ordered


def call_id(procedure: "Procedure[Any]") -> str:
    return call_id_of(procedure.request.signer, procedure.request.request_id)


def call_id_of(signer: str, request_id: str) -> str:
    return fingerprint("call", signer, request_id)


def holder_of(procedure: "Procedure[Any]") -> str | None:
    """Outside a run, a call stands in for one, for all that its tool does."""
    if procedure.run:
        return labels.holder_of(procedure.run)
    request = procedure.request
    outermost = request.within if isinstance(request, Informed) else None
    if outermost is None and isinstance(request, ToolCall):
        outermost = call_id(procedure)
    return fingerprint("within", request.signer, outermost) if outermost else None


def _own(ledger: Ledger, name: str) -> set[str]:
    return givers(ledger).of_agent(name, tables.agents.get(ledger.tx, name=name).roles)


def _asker(ledger: Ledger, question: DeliveryRow) -> str | None:
    if question.sender_run:
        return labels.holder_of(tables.runs.get(ledger.tx, id=question.sender_run))
    row = labels.askers.find(ledger.tx, envelope_id=question.envelope_id)
    return row.holder if row else None


def _of_parent(procedure: "Procedure[Any]") -> Collection[str]:
    """Whoever replies to an envelope has read it, if only in an inbox. A run that was given it has its labels."""
    request, run = procedure.request, procedure.run
    if not (isinstance(request, Envelope) and request.in_reply_to):
        return ()
    parent = tables.deliveries.get(procedure.tx, envelope_id=request.in_reply_to, agent=procedure.agent.name)
    if run and parent.run == run.id:
        return ()
    question = tables.deliveries.find(procedure.tx, envelope_id=parent.answers) if run and parent.answers else None
    return () if run and question and question.sender_run == run.id else parent.heading.labels
