"""Sends a joined agent's envelopes to its host: first the gate at home judges each, and then the host's."""

import os
import weakref
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from pinfold.gate.presenting import find_capability
from pinfold.gate.procedure import standing_denial
from pinfold.gate.relaying import forward_id
from pinfold.model.documents import agent_signer, request_id_of
from pinfold.model.envelope import Draft, Purpose, Recipient
from pinfold.model.errors import Unavailable
from pinfold.model.events import Happening
from pinfold.model.relay import AT_HOST
from pinfold.model.verdict import Verdict
from pinfold.remote.folders import Folder
from pinfold.store import streams, tables
from pinfold.store.records import WakeupRow
from pinfold.store.relay import ForwardRow, ForwardState, forwards
from pinfold.store.transaction import Transaction

if TYPE_CHECKING:
    from pinfold.remote.link import Link
    from pinfold.swarm.core import Core


class HostUnavailable(Unavailable):
    """The host may or may not have the envelope. The same step again sends it once."""


class Forwarder:
    """One agent's way to its host, if it has one. Its methods block."""

    def __init__(self, core: "Core", name: str) -> None:
        self._core = core
        self._name = name
        self._membership = os.fsencode(Folder(core.home, name).membership_file)

    @property
    def is_joined(self) -> bool:
        return os.access(self._membership, os.F_OK)

    @cached_property
    def link(self) -> "Link":
        from pinfold.remote.link import Link

        link = Link.open(self._core.settings, self._name)
        weakref.finalize(self, link.close)
        return link

    def fields_if_leaving(self, draft: Draft, step: str | None) -> dict[str, Any] | None:
        """What makes a `Forward` of the draft. None if it stays at home. A step that has left once leaves again."""
        forward = step and forward_id(agent_signer(self._name), request_id_of(step))

        def read(tx: Transaction) -> dict[str, Any] | None:
            if _is_at_home(tx, self._name, draft.recipient) and not forwards.find(tx, id=forward):
                return None
            if draft.capability and find_capability(tx, self._name, draft.capability):
                return {"host_automatic": True}
            chosen = {"host_capability": draft.capability, "host_automatic": draft.automatic}
            return chosen | {"capability": None, "automatic": draft.automatic or draft.capability is not None}

        fields = None if draft.purpose is Purpose.HANDOFF else self._core.database.read(read)
        return fields and fields | {"host": self.link.swarm_id}

    def put(self, forward: str) -> Verdict:
        """The host's verdict, which is noted at home on return. Raises `HostUnavailable`."""
        database = self._core.database
        database.commit_so_far()
        row = database.read(lambda tx: forwards.get(tx, id=forward))
        if row.state is ForwardState.SENT:
            return Verdict(outcome="allow", id=row.envelope_id)
        payload = database.read(lambda tx: tables.get_content(tx, row.payload_digest)).value
        draft = row.heading.model_copy(update={"payload": payload})
        try:
            verdict = self.link.send(draft, row.id, cannot_wait=row.cannot_wait or None)
        except Unavailable as error:
            advice = "It may have the envelope all the same, so look before you send another."
            raise HostUnavailable(error.message, advice) from None
        if denial := verdict.denial:
            denial = denial.model_copy(update={"message": f"At the host: {denial.message}"})
            verdict = verdict.model_copy(update={"denial": denial})
        if verdict.outcome != "pending" or verdict.id != row.approval:
            database.write(partial(_note, row, verdict))
        return verdict

    def put_again(self, row: ForwardRow) -> None:
        """For a run that waits for a person at the host. It is woken once it has anything else to hear."""

        def is_stopped(tx: Transaction) -> bool:
            end_user = tables.runs.get(tx, id=row.run).end_user
            return standing_denial(tx, tables.agents.get(tx, name=row.agent), end_user) is not None

        if self._core.database.read(is_stopped):
            self.stop_waiting(row)
        else:
            self.put(row.id)

    def stop_waiting(self, row: ForwardRow) -> None:
        """The run then makes its request again, and learns why."""

        def write(tx: Transaction) -> None:
            forwards.update(tx, {"id": row.id}, approval=None)
            tables.wakeups.insert(tx, WakeupRow("reply", cast(str, row.run)))

        self._core.database.write(write)


def _is_at_home(tx: Transaction, sender: str, to: Recipient) -> bool:
    """Whatever their standing: what was meant for an evicted colleague must not go to the host instead."""
    if to.kind == "agent":
        return tables.agents.find(tx, name=to.name) is not None
    if to.name and to.name.endswith(AT_HOST):
        return False
    found = tables.agents_with_role.all(tx, role=to.name) if to.name else tables.agents.all(tx)
    return any(agent.name != sender for agent in found)


def _note(row: ForwardRow, verdict: Verdict, tx: Transaction) -> None:
    unsettled = {"id": row.id, "state": ForwardState.OPEN}
    if verdict.allowed:
        # Also if another attempt was stopped at home meanwhile, since replies name this id.
        is_news = forwards.update(tx, unsettled, state=ForwardState.SENT)
        forwards.update(tx, {"id": row.id}, state=ForwardState.SENT, approval=None, envelope_id=verdict.id)
    elif verdict.denial:
        is_news = forwards.update(tx, unsettled, state=ForwardState.REFUSED, approval=None)
    else:
        is_news = forwards.update(tx, unsettled, approval=verdict.id)
    if is_news and row.run:
        if row.approval:
            tables.wakeups.insert(tx, WakeupRow("reply", row.run))
        streams.append(tx, row.run, [streams.Told(each) for each in _events(row, verdict)])


def _events(row: ForwardRow, verdict: Verdict) -> list[Happening]:
    event, to = partial(Happening, agent=row.agent), {"to": str(row.heading.recipient)}
    if denial := verdict.denial:
        why = {"deny_reason": denial.deny_reason.value, "rule_ids": list(denial.rule_ids), "action": "envelope.send"}
        return [event(kind="denial", text=denial.message, data=why | to | {"purpose": row.heading.purpose.value})]
    if not verdict.allowed:
        return [event(kind="wait", data={"for": "host", **to})]
    about = {**to, "envelope": verdict.id}
    waits = [event(kind="wait", data={"for": "reply", **about})] if row.heading.purpose is Purpose.QUESTION else []
    return [event(kind="send", data=about), *waits]
