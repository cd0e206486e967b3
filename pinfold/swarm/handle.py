"""Acting as an agent outside a run, in a program that holds its key."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

from pinfold.app import verbs
from pinfold.app.acting import Caller, Steps
from pinfold.app.grants import GrantOptions, terms
from pinfold.app.verbs import SendOptions
from pinfold.model.canonical import fingerprint
from pinfold.model.capability import (
    ActionDescriptor,
    Capability,
    CapabilityCheck,
    CapabilityRevocation,
    Scope,
    Terms,
    capability_fields,
)
from pinfold.model.content import Content, plain_json
from pinfold.model.documents import Request, fresh_id
from pinfold.model.envelope import Recipient
from pinfold.model.errors import Invalid
from pinfold.model.identifiers import refusing_bad_identifiers
from pinfold.model.identity import Countersignature, Revocation
from pinfold.model.tags import Attestation
from pinfold.rules.enforcement import awaits_countersign
from pinfold.store import cases
from pinfold.store.stalls import on_thread
from pinfold.swarm import views
from pinfold.swarm.core import Core
from pinfold.swarm.direct import Direct
from pinfold.swarm.inquiry import with_facts


class _OneStep(Steps):
    """Leaves the intent out of the name, so that the gate notices a key that is used for two different calls."""

    def name(self, *intent: Any) -> str:
        return self._root


@refusing_bad_identifiers
class AgentHandle:
    """Each method is one signed request. It returns once the verdict is on disk, and raises `Denied` for a refusal.

    A capability is named by its id, the start of its id, or its declared name. None is presented unless named.
    """

    def __init__(self, core: Core, name: str) -> None:
        self.name = name
        self._core = core
        self._actor = core.actor(name)

    async def send(
        self, to: str | Recipient, payload: Any, *, idempotency_key: str | None = None, **options: Unpack[SendOptions]
    ) -> str:
        """Returns the envelope's id. With the same `idempotency_key` it is sent once."""
        if reference := options.get("capability"):
            options["capability"] = await self._resolve(reference)
        draft = verbs.draft(to, payload, options, self._core.settings)
        step = _step(idempotency_key)
        send = partial(self._actor.send, draft, step, None, cannot_wait=None if step else True)
        verdict = await with_facts(send, None, self._core.settings, self._core.lane(self.name, may_leave=True))
        return cast(str, verdict.or_raise().id)

    async def call(self, tool: object, /, **arguments: Any) -> Any:
        """Calls a tool of an app that has been applied. It presents what `capability_required` names."""
        with replace(Direct.of(self._core, Caller(agent=self.name), fresh_id()), cannot_wait=True).entered():
            return await verbs.call(tool, **arguments)

    async def call_once(self, idempotency_key: str, tool: object, /, **arguments: Any) -> Any:
        """Like `call`, but the same key again gets the first result, and the tool does not run a second time."""
        direct = Direct.of(self._core, Caller(agent=self.name), "")
        with replace(direct, steps=_OneStep(fingerprint("key", idempotency_key))).entered():
            return await verbs.call(tool, **arguments)

    async def attest(self, content: Any, tag: str, *, idempotency_key: str | None = None) -> str:
        """Vouches that a reserved tag is true of exactly this text or JSON. Returns the receipt's id."""
        value, tag = verbs.attestation(content, tag, self._core.settings)
        held = Content.of(value, "the content")
        submit = partial(self._actor.submit, Attestation, _step(idempotency_key), held)
        verdict = await on_thread(partial(submit, tag=tag, payload_digest=held.digest))
        return cast(str, verdict.or_raise().id)

    async def check(self, capability: str, action: ActionDescriptor | str) -> str:
        """Asks whether a capability covers an action now, without using it. Returns the receipt's id."""
        fields = dict(ActionDescriptor.checked("the action", action=action) if isinstance(action, str) else action)
        content = None
        if (values := fields.pop("values")) is not None:
            content = Content.of(plain_json(values, "the values", self._core.settings), "the values")
        fields |= {"capability": await self._resolve(capability), "values_digest": content and content.digest}
        verdict = await on_thread(partial(self._actor.submit, CapabilityCheck, None, content, **fields))
        return verdict.or_raise().receipts[0].id

    async def issue(self, scope: Scope, **options: Unpack[GrantOptions]) -> str:
        """Issues itself a root capability, as an open swarm may allow. Returns its id."""
        return await self._issue(terms(self.name, scope, options), None)

    async def attenuate(
        self, capability: str, scope: Scope | None = None, *, to: str | None = None, **options: Unpack[GrantOptions]
    ) -> str:
        """Makes a narrower capability, for itself or for the agent `to`. Every limit of the parent still binds it."""
        parent = await self._find(capability)
        return await self._issue(terms(to or self.name, scope or parent.scope, options), parent.id)

    async def revoke(self, capability: str, reason: str | None = None) -> None:
        """Revokes a capability that it holds or delegated, and with it all that derives from that."""
        await self._submit(CapabilityRevocation, capability=(await self._find(capability)).id, reason=reason)

    async def countersign(self, offender: str, *, on_behalf_of: str | None = None) -> str:
        """Agrees, as a supervisor, to the eviction that a chain asks for. Returns the chain's id."""
        await on_thread(partial(self._core.agent, offender))
        end_user = self._core.end_user(on_behalf_of)
        chains = await self._core.database.aread(lambda tx: cases.open_chains(tx, offender, end_user))
        chains = [each for each in chains if end_user in (None, each.acting_for)]
        chain = min(filter(awaits_countersign, chains), key=lambda chain: chain.stage_at, default=None)
        if chain is None:
            raise Invalid(f"no eviction of {offender} is waiting for a countersignature")
        return await self._submit(Countersignature, agent=offender, chain=chain.id)

    async def resign(self, reason: str | None = None) -> None:
        """Revokes its own passport."""
        await self._submit(Revocation, agent=self.name, reason=reason)

    async def _issue(self, wanted: Terms, parent: str | None) -> str:
        return await self._submit(Capability, **capability_fields(wanted, self._core.gate.now()), parent=parent)

    async def _submit(self, kind: type[Request], /, **fields: Any) -> str:
        verdict = await on_thread(partial(self._actor.submit, kind, None, **fields))
        return cast(str, verdict.or_raise().id)

    async def _find(self, reference: str) -> views.CapabilityInfo:
        return await self._core.database.aread(lambda tx: views.capability(tx, reference, self.name))

    async def _resolve(self, reference: str) -> str:
        """A full id for the start of one. Anything else is for the gate to judge."""
        if len(reference) == 64:
            return reference
        return await self._core.database.aread(lambda tx: views.expand(tx, reference, self.name))


def _step(idempotency_key: str | None) -> str | None:
    return None if idempotency_key is None else fingerprint("key", idempotency_key)
