"""Replacing keys. The new key is on disk before the store names it, and the old one goes only afterwards."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pinfold.model import files
from pinfold.model.base import Frozen
from pinfold.model.documents import LOG, OPERATOR, Author, agent_signer
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.identity import Standing
from pinfold.model.keys import PrivateKey, key_id
from pinfold.model.rotation import KeyRotation, hand_over
from pinfold.store import signers
from pinfold.swarm import orders
from pinfold.swarm.core import Core
from pinfold.swarm.keyring import Keyring, load_or_create_key, next_file, prepared_key

Folder = str | os.PathLike[str]


class NewKey(Frozen):
    id: str
    whose: str
    """`log`, `operator` or `agent:NAME`."""
    public_key: str
    file: Path
    in_force: bool
    """False if it was only prepared."""
    made_now: bool
    """False if it lay ready, from `prepare` or from a rotation that was cut short."""
    move_to: Path | None = None
    """Where it belongs, if the folder is read-only. It works where it is, but must move before the next rotation."""


class Rotation:
    """The part of `Swarm` that is about replacing keys.

    Each method needs the operator's key and the one that it replaces, and is durable on return. With `prepare` it only
    writes the successor into that folder, to be handed to other machines or mounted. A later call puts it in force.
    """

    _core: Core

    def rotate_agent_key(self, name: str, *, prepare: Folder | None = None) -> NewKey:
        """The agent keeps its passport, standing, capabilities, runs and approvals."""
        agent = self._core.agent(name)
        if agent.outside:
            advice = "It runs `pinfold host rotate` there. If its key is lost or stolen, revoke it."
            raise Invalid(f"the key of {name} is on its own machine", advice)
        if (standing := agent.standing(self._core.gate.now())) not in (Standing.ACTIVE, Standing.QUARANTINED):
            raise Invalid(f"{name} is {standing}, so its key signs nothing", "Readmitting it gives it a new one.")
        return _rotate(self._core, agent_signer(name), prepare)

    def rotate_operator_key(self, *, prepare: Folder | None = None) -> NewKey:
        """What the old key issued, admitted and activated stays in force."""
        return _rotate(self._core, OPERATOR, prepare)

    def rotate_log_key(self, *, prepare: Folder | None = None) -> NewKey:
        """Earlier verifier keys and checkpoints stay good. Every webhook's secret changes."""
        return _rotate(self._core, LOG, prepare)


def _rotate(core: Core, signer: str, prepare: Folder | None) -> NewKey:
    for needed in (signer,) if prepare is not None else (signer, OPERATOR, LOG):
        core.authors.current(needed)  # Says which key is missing, before anything is written.
    # Otherwise one rotation could move the successor that another has just written over the key in force.
    with files.locked(core.keyring.folder):
        old = core.authors.current(signer)
        target = core.keyring if prepare is None else Keyring(Path(prepare).expanduser().resolve())
        if (unmoved := _tidy(core, signer)) is not None:
            home = core.keyring.file_of(signer, old.header["key_id"])
            raise Invalid(f"the key in force is still in {unmoved}", f"Move it to {home}, then rotate.")
        file = next_file(target.file_of(signer, old.header["key_id"]))
        made_now, new = not file.exists(), _successor_in(file)
        facts: dict[str, Any] = {"id": key_id(new.public_key), "whose": signer, "public_key": new.public_key}
        if prepare is not None:
            return NewKey(**facts, file=file, in_force=False, made_now=made_now)
        _put_in_force(core, old, new)
        home = core.keyring.file_of(signer, facts["id"])
        unmoved = _tidy(core, signer)
        return NewKey(
            **facts, file=unmoved or home, in_force=True, made_now=made_now, move_to=home if unmoved else None
        )


def _successor_in(file: Path) -> PrivateKey:
    try:
        return load_or_create_key(file, "the successor")
    except Invalid as error:
        if file.exists():
            raise Invalid(error.message, "It is not in force, so it can be deleted.") from None
        advice = (
            "If the keys are mounted, make the successor elsewhere with --prepare FOLDER, and mount it beside them."
        )
        raise Invalid(error.message, advice) from None


def _put_in_force(core: Core, old: Author, new: PrivateKey) -> None:
    try:
        core.gate.submit(orders.order(core, KeyRotation, succession=hand_over(old, new, core.gate.now())))
    except Unavailable as error:
        advice = "Both keys are kept, and the right one is used. Try again; a backup that is under way holds this up."
        raise Unavailable(error.message, advice) from error


def _tidy(core: Core, signer: str) -> Path | None:
    """Moves the key in force to its own place and deletes the one before. Returns where it is, if it cannot move."""
    line = core.database.read(lambda tx: signers.successions(tx, signer))
    if not line:
        return None
    before, home = (core.keyring.file_of(signer, key) for key in (line[-1].key_id, key_id(line[-1].successor)))
    staged = next_file(before)
    if (key := prepared_key(staged)) and key.public_key == line[-1].successor:
        try:
            staged.replace(home)
        except OSError:
            return staged
    with suppress(OSError):
        if before != home:
            before.unlink(missing_ok=True)
        files.sync_folder(home.parent)
    return None
