"""Erasing content: one signed order, carried out in short transactions."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, TypeVar

from pinfold.model.base import Frozen
from pinfold.model.erasure import ErasureOrder
from pinfold.model.errors import Invalid
from pinfold.model.receipt import Receipt
from pinfold.model.times import EPOCH, duration
from pinfold.store import erasable, erasure, inputs, tables
from pinfold.store.database import Database
from pinfold.store.records import RunRow
from pinfold.store.scrubbing import scrub
from pinfold.store.transaction import Transaction
from pinfold.swarm import orders, views
from pinfold.swarm.core import Core

T = TypeVar("T")


class Left(Frozen):
    """Content that is still in use. Erase again once it is not."""

    kind: Literal["run", "receipt"]
    id: str
    why: str


class ErasureReport(Frozen):
    id: str | None
    """Of the `content.erase` receipt. None for a dry run."""
    runs: int
    """How many had content, and lost it. Those that no worker had taken up count too, and will never start."""
    receipts: int
    """The same, for receipts outside runs."""
    left: tuple[Left, ...]
    workflows: tuple[str, ...]
    """Temporal's histories of these still hold content, since Pinfold's client did not start them."""
    sessions: tuple[str, ...]
    """Your own session store or checkpointer may still hold these. Their names are erased too."""


class Erasure:
    """The part of `Swarm` that is about erasing content."""

    _core: Core

    def erase(
        self,
        *,
        receipt: str | None = None,
        on_behalf_of: str | None = None,
        older_than: str | timedelta | None = None,
        dry_run: bool = False,
        vacuum: bool = False,
    ) -> ErasureReport:
        """Removes content, chosen in one of three ways. Durable on return, and one that was cut short can be run again.

        What is in use is `left`. With `vacuum` the database then rewrites its files, and decisions wait for that.
        """
        if [receipt, on_behalf_of, older_than].count(None) != 2:
            raise Invalid("erasing needs exactly one of receipt, on_behalf_of and older_than")
        core, database = self._core, self._core.database
        terms: dict[str, Any]
        if receipt is not None:
            found = database.read(partial(_find_receipt, reference=receipt))
            terms, choice = {"receipt": found.id}, database.read(partial(erasable.of_receipt, receipt=found))
        elif older_than is not None:
            before = database.read(partial(_ago, age=duration(older_than, "older_than")))
            terms, choice = {"before": before}, erasable.older_than(database, before)
        else:
            end_user = str(core.end_user(on_behalf_of))
            terms, choice = {"end_user": end_user}, erasable.of_end_user(database, end_user)

        order = None if dry_run else core.gate.submit(orders.order(core, ErasureOrder, **terms)).or_raise().id
        sweep = _Sweep(database, dry_run, by_age=older_than is not None)
        for run in choice.runs:
            sweep.take_run(run)
        for page in choice.pages:
            sweep.take_receipts(page)
        for request in choice.requests:
            sweep.take_request(request)
        if not dry_run:
            scrub(database, vacuum)
        return sweep.report(order)


class _Sweep:
    def __init__(self, database: Database, dry_run: bool, by_age: bool) -> None:
        self._by_age = by_age
        self._copies = erasable.Copies()
        self._taken: set[str] = set()
        self._in_use: set[str | None] = set()
        """The ids and the sessions of the runs that were left."""
        self._database = database
        self._dry_run = dry_run
        self._runs = self._receipts = 0
        self._left: list[Left] = []
        self._workflows: set[str] = set()
        self._seen: set[str] = set()
        """The workflows of the runs that were erased or left, and of the refused ones."""
        self._sessions: set[str] = set()

    def take_run(self, run: RunRow) -> None:
        """After the copies, so that an erasure which is cut short finds the rest again."""
        if run.id not in self._taken:
            holders = self._database.read(partial(self._copies.of_run, run=run))
            self._take_copies(holders)
            self._take(run, holders.whole)

    def _take_copies(self, holders: erasable.Holders) -> None:
        for turn in holders.of_history:
            self._name_workflow(turn)
            if not self._dry_run:
                self._write(partial(erasure.erase_history, run_id=turn.id))
        for run in reversed(holders.whole):
            self._take(run, [])

    def _take(self, run: RunRow, holders: list[RunRow]) -> None:
        self._taken.add(run.id)
        self._seen.add(run.workflow_id)
        try:
            # By age an erased run is not chosen again, and nothing else would lead to the copy.
            if self._by_age and self._in_use & {run.session_key, *(each.id for each in holders)}:
                raise erasure.InUse("a run that may hold a copy of it is in use")
            if self._database.read(partial(erasure.has_content, run=run)):
                if self._dry_run:
                    self._database.read(partial(erasure.check_run, run=run))
                else:
                    self._write(partial(erasure.erase_run, run_id=run.id))
                self._runs += 1
        except erasure.InUse as why:
            self._left.append(Left(kind="run", id=run.id, why=str(why)))
            self._in_use |= {run.id, run.session_key} - {None}
        else:
            self._name_workflow(run)
            self._sessions.update(filter(None, [run.session]))

    def take_receipts(self, page: list[Receipt]) -> None:
        read = self._database.read
        receipts = read(partial(erasure.with_content, receipts=page))
        self._take_copies(read(partial(self._copies.of_receipts, sent=receipts if self._by_age else page)))
        if not receipts:
            return
        refused = read(lambda tx: [(each, name) for each in receipts if (name := erasure.refused_workflow(tx, each))])
        self._seen.update(name for _, name in refused)
        self._workflows.update(name for each, name in refused if erasure.shows_content(each))
        if self._dry_run:
            left = read(partial(erasure.in_use, receipts=receipts))
        else:
            left = self._write(partial(erasure.erase_receipts, receipts=receipts))
        self._receipts += len(receipts) - len(left)
        self._left += [Left(kind="receipt", id=id, why=why) for id, why in left.items()]

    def take_request(self, owner: inputs.Owner) -> None:
        """After the runs and the receipts, which take their own requests with them."""
        if self._database.read(partial(erasure.is_unclaimed, owner=owner)):
            if not self._dry_run:
                self._write(partial(inputs.erase, owner=owner))
            self._runs += owner.workflow_id not in self._seen

    def report(self, order: str | None) -> ErasureReport:
        return ErasureReport(
            id=order,
            runs=self._runs,
            receipts=self._receipts,
            left=tuple(self._left),
            workflows=tuple(sorted(self._workflows)),
            sessions=tuple(sorted(self._sessions)),
        )

    def _name_workflow(self, run: RunRow) -> None:
        if self._database.read(partial(erasure.history_has_content, run=run)):
            self._workflows.add(run.workflow_id)

    def _write(self, work: Callable[[Transaction], T]) -> T:
        """Then rests for as long, since another process only polls for SQLite's one lock and could be starved."""
        began = time.monotonic()
        result = self._database.write(work)
        time.sleep(time.monotonic() - began)
        return result


def _find_receipt(tx: Transaction, reference: str) -> Receipt:
    if row := views.by_prefix(tx, tables.receipts, reference):
        return row.document
    raise Invalid(f"there is no receipt {reference[:64]!r}", "`pinfold receipts` lists them.")


def _ago(tx: Transaction, age: timedelta) -> datetime:
    return tx.now - min(age, tx.now - EPOCH)
