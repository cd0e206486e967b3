"""Pinfold runs teams of AI agents as durable Temporal workflows, under rules that they cannot talk their way around."""

from typing import TYPE_CHECKING, Any

from pinfold.model.importing import imported

if TYPE_CHECKING:
    from pinfold.adapters.temporal.adapter import Activities
    from pinfold.app.app import App
    from pinfold.app.verbs import ask, attest, call, capability_required, current, resource, send, sleep
    from pinfold.client.client import Client, RunHandle, RunOptions, connect
    from pinfold.client.shared import stream
    from pinfold.model.capability import ActionDescriptor, Capability, Scope
    from pinfold.model.envelope import Envelope, Message, Performative, Recipient
    from pinfold.model.errors import (
        ApprovalPending,
        CapabilityDenied,
        ConstitutionDenied,
        Denied,
        GuardrailTripped,
        Invalid,
        NoReply,
        PinfoldError,
        RunCancelled,
        RunFailed,
        ToolFailed,
        Unavailable,
    )
    from pinfold.model.events import Event
    from pinfold.model.identity import Passport
    from pinfold.model.receipt import Receipt
    from pinfold.swarm.handle import AgentHandle
    from pinfold.swarm.people import Approval, Person
    from pinfold.swarm.swarm import Swarm
    from pinfold.worker.plugin import WorkerPlugin
    from pinfold.worker.up import run, up

__all__ = [
    "ActionDescriptor",
    "Activities",
    "AgentHandle",
    "App",
    "Approval",
    "ApprovalPending",
    "Capability",
    "CapabilityDenied",
    "Client",
    "ConstitutionDenied",
    "Denied",
    "Envelope",
    "Event",
    "GuardrailTripped",
    "Invalid",
    "Message",
    "NoReply",
    "Passport",
    "Performative",
    "Person",
    "PinfoldError",
    "Receipt",
    "Recipient",
    "RunCancelled",
    "RunFailed",
    "RunHandle",
    "RunOptions",
    "Scope",
    "Swarm",
    "ToolFailed",
    "Unavailable",
    "WorkerPlugin",
    "ask",
    "attest",
    "call",
    "capability_required",
    "connect",
    "current",
    "resource",
    "run",
    "send",
    "sleep",
    "stream",
    "up",
]

# Searched in order, lightest first: importing a name must not load Temporal unless that name needs it.
_MODULES = (
    "model.errors",
    "model.capability",
    "model.envelope",
    "model.events",
    "model.identity",
    "model.receipt",
    "app.verbs",
    "app.app",
    "swarm.swarm",
    "swarm.people",
    "adapters.temporal.adapter",
    "client.client",
    "client.shared",
    "worker.up",
    "worker.plugin",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := vars(imported(f"{__name__}.{module}")).get(name):
                globals()[name] = found
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
