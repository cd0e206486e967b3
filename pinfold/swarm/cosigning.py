"""Gathers witnesses' cosignatures, beside the decisions and never in their way."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

from pinfold.audit.checkpoints import Checkpoint
from pinfold.audit.notes import Note
from pinfold.model.errors import PinfoldError
from pinfold.store import log, witnesses
from pinfold.store.transaction import Transaction
from pinfold.store.witnesses import WitnessRow
from pinfold.swarm import logged
from pinfold.swarm.core import Core

logger = logging.getLogger("pinfold")

FORK_ADVICE = "The store was rewritten or restored from a backup, or another store is signing with this log's key."
LOOK_SECONDS = 1.0
_LEASE = timedelta(seconds=10)
_LONGEST_PAUSE_SECONDS = 60
_ROUNDS = 3


async def keep_witnessed(core: Core) -> None:
    """A worker's loop. Each witness has a task of its own, so a slow one holds up no other."""
    under_way: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                due = await core.database.aread(_due)
            except Exception as error:
                logger.debug("The witnesses are waiting: %s", error)
                continue
            for row in due:
                if row.name not in under_way or under_way[row.name].done():
                    under_way[row.name] = tasks.create_task(_take_turn(core, row))


def cosigned_checkpoint(core: Core, only: str | None = None) -> Note:
    """A current checkpoint, kept on record, with the cosignature of each witness that gives one in time."""
    for _ in range(_ROUNDS):
        rows = [row for row in core.database.read(witnesses.rows.all) if only in (None, row.name)]
        note = logged.checkpoint(core, record=True)
        if not rows:
            return note
        with ThreadPoolExecutor(1) as thread:  # The caller's thread may have an event loop.
            settled = thread.submit(asyncio.run, _ask_all(core, rows, note)).result()
        if settled:
            break
    return leading_to(core, note)[-1]


def cosigned_checkpoints(core: Core) -> dict[int, Note]:
    """Each witness's newest, by size and in that order. Asks no witness."""
    found: dict[int, Note] = {}
    for row in sorted(core.database.read(witnesses.rows.all), key=lambda row: row.size):
        if row.note:
            note = Note.parse(row.note)
            found[row.size] = _merged(found.get(row.size, note), note)
    return found


def leading_to(core: Core, note: Note) -> list[Note]:
    """The cosigned checkpoints before `note`, and then `note` with its own cosignatures."""
    size, found = Checkpoint.of(note).size, cosigned_checkpoints(core)
    return [*(each for at, each in found.items() if at < size), _merged(note, found.get(size, note))]


def _merged(note: Note, other: Note) -> Note:
    return note.adding(*(each for each in other.signatures if other.text == note.text and each not in note.signatures))


def _due(tx: Transaction) -> list[WitnessRow]:
    rows = [row for row in witnesses.rows.all(tx) if row.due_at <= tx.now]
    size = log.size(tx) if rows else 0
    return [row for row in rows if row.note is None or row.error or row.size != size]


async def _take_turn(core: Core, row: WitnessRow) -> None:
    def lease(tx: Transaction) -> int:
        """So that of many workers, one asks."""
        return witnesses.rows.update(tx, {"name": row.name, "due_at": row.due_at}, due_at=tx.now + _LEASE)

    try:
        if await core.database.awrite(lease):
            await _ask(core, row, await asyncio.to_thread(logged.checkpoint, core))
    except Exception as error:
        logger.warning("The witness %s is waiting: %s", row.name, error)


async def _ask_all(core: Core, rows: list[WitnessRow], note: Note) -> bool:
    return all(await asyncio.gather(*(_ask(core, row, note) for row in rows)))


async def _ask(core: Core, row: WitnessRow, note: Note) -> bool:
    """False if the witness is already past `note`."""
    from pinfold.swarm import submitting  # httpx is slow to import, and most swarms have no witness.

    try:
        cosigned = await submitting.submit(core, row, note)
    except submitting.Overtaken:
        await core.database.awrite(lambda tx: witnesses.rows.update(tx, _key_of(row), due_at=tx.now))
        return False
    except PinfoldError as error:
        forked = isinstance(error, submitting.Forked)
        await core.database.awrite(partial(_note_failure, row, error.message, forked))
        if forked:
            logger.error("THE LOG HAS FORKED, says the witness %s: %s. %s", row.name, error.message, FORK_ADVICE)
        else:
            logger.warning("The witness %s has not cosigned: %s", row.name, error.message)
    else:
        await core.database.awrite(partial(_keep, row, cosigned))
    return True


def _keep(asked: WitnessRow, note: Note, tx: Transaction) -> None:
    size = Checkpoint.of(note).size
    # Answers to two processes can be stored in either order.
    while (row := witnesses.rows.find(tx, **_key_of(asked))) and row.size <= size:
        changes = {"size": size, "note": str(note), "failures": 0, "error": None, "forked": False, "due_at": tx.now}
        if witnesses.rows.update(tx, {**_key_of(row), "size": row.size}, **changes):
            return


def _note_failure(row: WitnessRow, error: str, forked: bool, tx: Transaction) -> None:
    pause = timedelta(seconds=min(2 ** min(row.failures, 10), _LONGEST_PAUSE_SECONDS))
    witnesses.rows.update(tx, _key_of(row), failures=row.failures + 1, due_at=tx.now + pause)
    # An outage must not hide a fork.
    witnesses.rows.update(tx, _key_of(row) | ({} if forked else {"forked": False}), error=error, forked=forked)


def _key_of(row: WitnessRow) -> dict[str, object]:
    return {"name": row.name, "verifier_key": row.verifier_key}
