"""Pinfold runs teams of AI agents as durable Temporal workflows, under rules that they cannot talk their way around."""

from typing import TYPE_CHECKING, Any

from pinfold.model.importing import imported

if TYPE_CHECKING:
    from pinfold.activities.codec import encrypted
    from pinfold.adapters.temporal.adapter import Activities
    from pinfold.app.app import App
    from pinfold.app.verbs import (
        ask,
        attest,
        call,
        capability_required,
        current,
        once,
        resource,
        send,
        sleep,
        start_over,
    )
    from pinfold.audit.bundle import verify_bundle
    from pinfold.client.client import Client, RunHandle, RunOptions, connect
    from pinfold.client.shared import stream
    from pinfold.model.capability import ActionDescriptor, Capability, Scope
    from pinfold.model.envelope import Envelope, Message, Performative, Recipient
    from pinfold.model.erasure import Erased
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
        RunDiverged,
        RunFailed,
        ToolFailed,
        Unavailable,
    )
    from pinfold.model.events import Event
    from pinfold.model.identity import Passport
    from pinfold.model.outcomes import NoEffect, OutcomeUnknown
    from pinfold.model.receipt import Receipt
    from pinfold.remote.alarm import LogForked
    from pinfold.remote.remote import Remote, join
    from pinfold.swarm.handle import AgentHandle
    from pinfold.swarm.people import Approval, Person
    from pinfold.swarm.swarm import Swarm
    from pinfold.web.gateway.serving import serve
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
    "Erased",
    "Event",
    "GuardrailTripped",
    "Invalid",
    "LogForked",
    "Message",
    "NoEffect",
    "NoReply",
    "OutcomeUnknown",
    "Passport",
    "Performative",
    "Person",
    "PinfoldError",
    "Receipt",
    "Recipient",
    "Remote",
    "RunCancelled",
    "RunDiverged",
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
    "encrypted",
    "join",
    "once",
    "resource",
    "run",
    "send",
    "serve",
    "sleep",
    "start_over",
    "stream",
    "up",
    "verify_bundle",
]

# A name is imported when it is first used, so that none loads Temporal, the store or HTTP without need.
_MODULES = {
    "activities.codec": "encrypted",
    "adapters.temporal.adapter": "Activities",
    "app.app": "App",
    "app.verbs": "ask attest call capability_required current once resource send sleep start_over",
    "audit.bundle": "verify_bundle",
    "client.client": "Client RunHandle RunOptions connect",
    "client.shared": "stream",
    "model.capability": "ActionDescriptor Capability Scope",
    "model.envelope": "Envelope Message Performative Recipient",
    "model.erasure": "Erased",
    "model.errors": "ApprovalPending CapabilityDenied ConstitutionDenied Denied GuardrailTripped Invalid "
    "NoReply PinfoldError RunCancelled RunDiverged RunFailed ToolFailed Unavailable",
    "model.events": "Event",
    "model.identity": "Passport",
    "model.outcomes": "NoEffect OutcomeUnknown",
    "model.receipt": "Receipt",
    "remote.alarm": "LogForked",
    "remote.remote": "Remote join",
    "swarm.handle": "AgentHandle",
    "swarm.people": "Approval Person",
    "swarm.swarm": "Swarm",
    "web.gateway.serving": "serve",
    "worker.plugin": "WorkerPlugin",
    "worker.up": "run up",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            found = globals()[name] = getattr(imported(f"{__name__}.{module}"), name)
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
