"""Provenance."""

from typing import TYPE_CHECKING, Any

from pinfold.store.records import DeliveryRow

if TYPE_CHECKING:
    from pinfold.gate.procedure import Procedure


def labels_of(procedure: "Procedure[Any]") -> tuple[str, ...]:
    return ()


def note_call(procedure: "Procedure[Any]", tool: str) -> dict[str, Any]:
    """Before the tool starts. Returns evidence for the call's receipt."""
    return {}


def note_delivery(procedure: "Procedure[Any]", delivery: DeliveryRow, answered: DeliveryRow | None) -> None:
    """`answered` is the envelope that this one replies to."""
