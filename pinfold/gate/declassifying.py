"""Removes labels. A call of a `removed_by` tool vouches only for what had been read when it first reached the gate."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from pinfold.gate import provenance
from pinfold.model.calls import ONLY_ASKED
from pinfold.model.canonical import fingerprint
from pinfold.model.labels import family
from pinfold.model.receipt import ReceiptKind
from pinfold.store import labels
from pinfold.store.records import CallRow

if TYPE_CHECKING:
    from pinfold.gate.procedure import Procedure


def note_proposal(procedure: "Procedure[Any]", tool: str) -> None:
    """Before any wait for an approval, since the person answers for nothing that is read during it."""
    tx, run, call = procedure.tx, procedure.run, provenance.call_id(procedure)
    removable = provenance.givers(procedure.ledger).removed_by(tool)
    if not (run and removable) or labels.removals.find(tx, call=call):
        return
    # The stamps first: a read that starts between the two queries is then caught by one or the other.
    holder = labels.holder_of(run)
    rows = [row for row in labels.held.all(tx, holder=holder) if _covers(removable, row.label)]
    unfinished = labels.being_read(tx, holder)
    stamps: dict[str, str | None] = {row.label: row.stamp for row in rows if row.label not in unfinished}
    if asked := {row.label: row.stamp for row in labels.removals.all(tx, call=_question(procedure, holder, tool))}:
        stamps = {label: stamp for label, stamp in stamps.items() if asked.get(label) == stamp}
    for label, stamp in (stamps or {"": None}).items():
        labels.removals.insert(tx, labels.RemovalRow(call, label, stamp))


def note_return(procedure: "Procedure[Any]", call: CallRow) -> None:
    """For a call that has returned in time. The receipt also names what it might have removed, and did not."""
    tx, run, result = procedure.tx, procedure.run, procedure.submission.value
    removable = provenance.givers(procedure.ledger).removed_by(call.tool)
    if not (run and removable) or run.id != call.run:
        return
    holder = labels.holder_of(run)
    stamps = {row.label: row.stamp for row in labels.removals.all(tx, call=call.id)}
    question = _question(procedure, holder, call.tool)
    labels.removals.delete(tx, call=call.id)
    labels.removals.delete(tx, call=question)
    if isinstance(result, dict) and ONLY_ASKED in result:
        for label, stamp in stamps.items():
            labels.removals.insert(tx, labels.RemovalRow(question, label, stamp))
        return
    covered = {label for label in labels.of(tx, holder) if _covers(removable, label)}
    removed = [label for label in sorted(covered) if labels.remove(tx, holder, label, stamps.get(label))]
    if covered:
        kept = sorted(covered.difference(removed))
        evidence = {"tool": call.tool, "call": call.id, "removed": removed, "kept": kept or None}
        procedure.record(ReceiptKind.LABEL_REMOVE, evidence)


def _question(procedure: "Procedure[Any]", holder: str, tool: str) -> str:
    """Keeps the stamps of a call that stopped to ask, for the new call that gets the answer."""
    return fingerprint("question", procedure.agent.name, holder, tool)


def _covers(removable: Collection[str], label: str) -> bool:
    return label in removable or family(label) in removable
