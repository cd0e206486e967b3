"""Gives committed receipts their positions in the log, in batches and off the path of any decision."""

import asyncio
import atexit
import logging
import os
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from pinfold.audit.tree import CompactRange, receipt_leaf, subtrees
from pinfold.model.errors import Invalid, PinfoldError
from pinfold.store import backlog, log, tallies
from pinfold.store.database import Database
from pinfold.store.statements import Executor
from pinfold.store.transaction import Transaction

BATCH = 1000
DELAY_SECONDS = 0.25
_SWEEP_SECONDS = 0.5

logger = logging.getLogger("pinfold")
_owing: set["Sequencer"] = set()


class Sequencer:
    """Any number may run at once. A batch is read and hashed with no lock, and the first to write it wins."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turn = threading.RLock()
        self._working: int | None = None
        self._scheduling = threading.Lock()
        self._timer: threading.Timer | None = None
        self._trouble: str | None = None
        database.after_commit, database.before_close = self._committed, self._settle

    def catch_up(self) -> int:
        """Returns the log's size, once every receipt that was committed before the call has its position on disk."""
        queued_since = time.monotonic()
        with self._turn, self._database.reachable(queued_since):
            self._working = threading.get_ident()
            try:
                return self._catch_up()
            finally:
                self._working = None

    def _committed(self) -> None:
        """Sees to it that what this process has just committed is in the log soon, or at the latest when it exits."""
        if self._timer or self._working == threading.get_ident():
            return
        with self._scheduling:
            if self._timer is None:
                self._timer = threading.Timer(DELAY_SECONDS, self._settle)
                self._timer.name, self._timer.daemon = "pinfold-sequencer", True
                _owing.add(self)
                # The commit has happened, so it must not fail for want of a thread. Closing or exiting settles it.
                with suppress(RuntimeError):
                    self._timer.start()

    def _settle(self) -> None:
        """Catches up now, if this process has committed since it last did."""
        with self._turn:
            with self._scheduling:
                timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
                self._try()
            with self._scheduling:
                if self._timer is None:
                    _owing.discard(self)

    async def run(self) -> None:
        """A worker's loop, for the receipts of a process that died just after its commit."""
        while True:
            await asyncio.to_thread(self._try)
            await asyncio.sleep(_SWEEP_SECONDS)

    def _try(self) -> None:
        """The receipts are safe, and whoever next commits or reads the log gives them their positions."""
        try:
            self.catch_up()
            self._trouble = None
        except PinfoldError as error:
            if error.message != self._trouble:
                logger.warning("The log is behind its receipts: %s", error.message)
            self._trouble = error.message

    def _catch_up(self) -> int:
        in_order = self._database.is_sqlite
        while True:
            batch = self._database.read(partial(backlog.next_batch, limit=BATCH, in_order=in_order))
            if not batch.receipts:
                # Read again, since another may have taken them after `batch.start` was read.
                return self._database.read(log.size)
            tree = self._database.read(partial(tree_at, size=batch.start))
            receipts = list(map(_parsed, batch.receipts))
            hashes = [b"".join(tree.append(receipt_leaf(receipt))) for receipt in receipts]
            counted = tallies.count(receipts, batch.start)
            if self._database.write(partial(self._append, batch, hashes, counted)) and len(hashes) < BATCH:
                return tree.size

    def _append(self, batch: backlog.Batch, hashes: list[bytes], counted: list[tallies.Tally], tx: Transaction) -> bool:
        if won := backlog.append(tx, batch, hashes, self._database.is_sqlite):
            tallies.add(tx, counted)
        return won


def tree_at(tx: Executor, size: int) -> CompactRange:
    return CompactRange(size, log.hashes(tx, subtrees(0, size)))


def _parsed(receipt: backlog.Waiting) -> Any:
    try:
        return orjson.loads(receipt.document)
    except orjson.JSONDecodeError:
        raise Invalid(f"the stored receipt {receipt.id} is not JSON", "Restore the store from a backup.") from None


@atexit.register
def _settle_all() -> None:
    for sequencer in list(_owing):
        sequencer._settle()


# A child must leave its parent's connections alone.
os.register_at_fork(after_in_child=_owing.clear)
