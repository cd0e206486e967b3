"""People and their approvals, for the command line and for a user's own application."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, cast

from pinfold.gate.people import find_person, no_such_approval
from pinfold.model.approvals import ApprovalAnswer, ApprovalState, Enrolment, PersonRevocation, Proposal
from pinfold.model.base import Frozen
from pinfold.model.content import Content
from pinfold.model.documents import Author, person_signer, request_id_of
from pinfold.model.errors import Invalid
from pinfold.model.keys import PrivateKey, Signer, key_id
from pinfold.model.times import Time
from pinfold.model.verdict import Verdict
from pinfold.rules.approvals import missing, seated
from pinfold.store import tables
from pinfold.store.approvals import ApprovalRow, PersonRow, approvals, approvers, awaited, people
from pinfold.store.transaction import Transaction
from pinfold.swarm import orders, views
from pinfold.swarm.core import Core
from pinfold.swarm.keyring import load_key, write_once


class PersonInfo(Frozen):
    name: str
    roles: tuple[str, ...]
    public_key: str
    revoked: bool
    enrolled_at: Time


class Approval(Proposal):
    id: str
    digest: str
    """Of the proposal. An answer is signed over it."""
    state: ApprovalState
    run: str | None
    rule_ids: tuple[str, ...]
    """The rules that ask. There are none if only a framework's own flag does."""
    needs: dict[str, int]
    """How many people of each role."""
    missing: dict[str, int]
    approved_by: tuple[str, ...]
    asked_at: Time
    expires_at: Time


class Person:
    """Signs one person's answers. Each is on disk on return, and one that cannot count raises `Invalid`."""

    def __init__(self, core: Core, name: str, key: Signer) -> None:
        self.name = name
        self._core = core
        self._author = Author(core.id, person_signer(name), key)

    def approve(self, approval: Approval | str) -> Approval:
        """Takes what the person was shown, its id, or the start of that. Returns it as it now stands."""
        return self._as_it_stands(self.answer(approval, "approve"))

    def reject(self, approval: Approval | str, reason: str | None = None) -> Approval:
        """One rejection is final. The agent's model is told `reason`."""
        return self._as_it_stands(self.answer(approval, "reject", reason))

    def answer(
        self,
        approval: Approval | str,
        verdict: Literal["approve", "reject"],
        reason: str | None = None,
        *,
        step: str | None = None,
    ) -> Verdict:
        """Returns the gate's verdict. Made again with the same `step`, it returns the first one and does nothing."""
        read, gate = self._core.database.read, self._core.gate
        shown = approval if isinstance(approval, Approval) else read(lambda tx: find_approval(tx, approval))
        content = Content.of(reason, "the reason") if reason else None
        answer = self._author.sign(
            ApprovalAnswer,
            request_id=request_id_of(step),
            time=gate.now(),
            approval=shown.id,
            verdict=verdict,
            proposal_digest=shown.digest,
            reason_digest=content and content.digest,
        )
        return gate.submit(answer, content)

    def _as_it_stands(self, answered: Verdict) -> Approval:
        return self._core.database.read(lambda tx: find_approval(tx, cast(str, answered.id)))


class People:
    """The part of `Swarm` that is about people."""

    _core: Core

    def add_person(self, name: str, roles: Iterable[str], *, public_key: str | None = None) -> PersonInfo:
        """Enrols a person, or replaces the roles of one who is enrolled.

        Without `public_key` a new person gets a key in the folder `people` of the swarm's home.
        """
        core = self._core
        fields: dict[str, Any] = {"person": name, "roles": [roles] if isinstance(roles, str) else roles}
        known = next((person for person in self.people() if person.name == name and not person.revoked), None)
        if known and public_key in (None, known.public_key):
            core.gate.submit(orders.order(core, Enrolment, **fields))
        elif public_key is not None:
            core.gate.submit(orders.order(core, Enrolment, **fields, public_key=public_key))
        else:
            self._enrol_with_new_key(fields)
        return core.database.read(lambda tx: _person_info(tx, find_person(tx, name)))

    def revoke_person(self, name: str) -> None:
        """Their approvals stop counting for whatever has not run yet."""
        self._core.gate.submit(orders.order(self._core, PersonRevocation, person=name))

    def people(self) -> list[PersonInfo]:
        return self._core.database.read(lambda tx: [_person_info(tx, person) for person in people.all(tx)])

    def person(self, name: str, *, key: str | os.PathLike[str] | Signer | None = None) -> Person:
        """Answers as a person. `key` is their key's file or a signer, unless `add_person` made the key here."""
        person = self._core.database.read(lambda tx: find_person(tx, name))
        if person.revoked:
            raise Invalid(f"{name} has been revoked", "Only the operator can enrol them again.")
        if key is None or isinstance(key, str | os.PathLike):
            file = self._key_file(person.key_id) if key is None else Path(key).expanduser()
            key = load_key(file, name, "Run this where that key is kept, or name its file with --key.")
        if key_id(key.public_key) != person.key_id:
            raise Invalid(f"that is not the key that {name} is enrolled with", "`pinfold person list` shows it.")
        return Person(self._core, name, key)

    def approvals(self) -> list[Approval]:
        """Those that wait for an answer, oldest first."""
        return self._core.database.read(lambda tx: [approval_info(tx, row) for row in awaited.all(tx, now=tx.now)])

    def approval(self, reference: str) -> Approval:
        """In whatever state, by its id or the start of it."""
        return self._core.database.read(lambda tx: find_approval(tx, reference))

    def _enrol_with_new_key(self, fields: dict[str, Any]) -> None:
        core, key = self._core, PrivateKey.generate()
        file = self._key_file(key_id(key.public_key))
        if file.is_relative_to(core.keyring.folder):
            raise Invalid(
                f"a person's key would lie in {core.keyring.folder}, which workers read",
                "Let them make their own with `pinfold person keygen`, and enrol its public key.",
            )
        enrolment = orders.order(core, Enrolment, **fields, public_key=key.public_key)
        write_once(file, key)
        try:
            core.gate.submit(enrolment)
        except Invalid:  # After `Unavailable` the key stays, since the person may have been enrolled.
            file.unlink()
            raise

    def _key_file(self, key: str) -> Path:
        return self._core.home / "people" / f"{key}.key"


def _person_info(tx: Transaction, person: PersonRow) -> PersonInfo:
    return PersonInfo(
        name=person.name,
        roles=person.roles,
        public_key=tables.keys.get(tx, id=person.key_id).public_key,
        revoked=person.revoked,
        enrolled_at=person.enrolled_at,
    )


def find_approval(tx: Transaction, reference: str) -> Approval:
    if (row := views.by_prefix(tx, approvals, reference)) is None:
        raise no_such_approval(reference)
    return approval_info(tx, row)


def _state(tx: Transaction, row: ApprovalRow) -> ApprovalState:
    """The stored one changes only when the request is made again, which it may never be."""
    if row.state not in (ApprovalState.PENDING, ApprovalState.GRANTED):
        return row.state
    ended_at = tables.runs.get(tx, id=row.run).finished_at if row.run else None
    if ended_at and ended_at < row.expires_at:
        return ApprovalState.WITHDRAWN
    return ApprovalState.EXPIRED if row.expires_at <= tx.now else row.state


def approval_info(tx: Transaction, row: ApprovalRow) -> Approval:
    shown, quorums = tables.get_content(tx, row.proposal_digest), row.needs.quorums
    approved = {person.name: person.roles for person in approvers.all(tx, approval=row.id)}
    return Approval(
        **shown.value,
        id=row.id,
        digest=shown.digest,
        state=_state(tx, row),
        run=row.run,
        rule_ids=row.needs.rule_ids,
        needs=dict(quorums),
        missing=missing(quorums, seated(quorums, approved)),
        approved_by=tuple(approved),
        asked_at=row.asked_at,
        expires_at=row.expires_at,
    )
