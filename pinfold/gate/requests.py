"""Each kind of request that the gate takes, with its procedure."""

from typing import Any

from pinfold.gate import (
    attesting,
    calling,
    enforcing,
    erasing,
    governing,
    granting,
    holds,
    inviting,
    membership,
    metering,
    offering,
    people,
    prompting,
    relaying,
    retrying,
    rotating,
    running,
    sending,
)
from pinfold.gate.procedure import Procedure
from pinfold.model import approvals, budgets, calls, capability, constitution, identity, runs, tags
from pinfold.model.documents import Request
from pinfold.model.envelope import Envelope
from pinfold.model.erasure import ErasureOrder
from pinfold.model.invitations import Invitation
from pinfold.model.relay import Arrival, Forward
from pinfold.model.rotation import KeyRotation

# Tool calls are absent: they come in by `Gate.call`, since their answer is a claim.
PROCEDURES: dict[type[Request], type[Procedure[Any]]] = {
    Envelope: sending.Send,
    calls.ToolResult: calling.RecordResult,
    calls.ToolOffer: offering.OfferTool,
    calls.HostedUse: offering.RecordHostedUse,
    calls.Resolution: calling.Resolve,
    capability.Capability: granting.Issue,
    capability.CapabilityRevocation: granting.RevokeCapability,
    capability.CapabilityCheck: granting.CheckCapability,
    constitution.Constitution: governing.Activate,
    constitution.Shadow: governing.SetShadow,
    constitution.Deployment: governing.Deploy,
    identity.Admission: membership.Admit,
    identity.Revocation: membership.Revoke,
    identity.Release: enforcing.ReleaseAgent,
    identity.Countersignature: enforcing.Countersign,
    runs.RunStart: running.StartRun,
    runs.RunFinish: running.FinishRun,
    runs.RunRetry: retrying.RetryRun,
    runs.HoldEnd: holds.EndHold,
    runs.GuardrailTrip: running.TripGuardrail,
    runs.InputRequest: prompting.RequestInput,
    runs.InputAnswer: prompting.AnswerInput,
    tags.Attestation: attesting.Attest,
    budgets.ModelUse: metering.RecordModelUse,
    approvals.Enrolment: people.Enrol,
    approvals.PersonRevocation: people.RevokePerson,
    approvals.ApprovalAnswer: people.AnswerApproval,
    Invitation: inviting.Invite,
    KeyRotation: rotating.Rotate,
    ErasureOrder: erasing.OrderErasure,
    Forward: relaying.LetOut,
    Arrival: relaying.LetIn,
}
