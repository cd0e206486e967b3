"""The activities with which a run starts, waits for its turn, and ends."""

from collections.abc import Callable
from functools import partial
from typing import Any

from temporalio import activity

from pinfold.activities.binding import confirm
from pinfold.activities.failures import failing_clearly
from pinfold.activities.runs import Step
from pinfold.app.catalog import Catalog
from pinfold.app.resources import OutOfReach
from pinfold.model.base import Frozen
from pinfold.model.content import Content, plain_json
from pinfold.model.envelope import Message
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.kept_errors import KeptError
from pinfold.model.receipt import Stub
from pinfold.model.runs import Ending, RunFinish, RunInput, RunOrigin, RunStart, RunStatus, run_id, session_key
from pinfold.model.verdict import Verdict
from pinfold.store import chunks, lines, search, tables
from pinfold.store.records import PlaceRow, RunRow
from pinfold.store.stalls import on_thread
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.typed_values import check_seal


class Start(Frozen):
    run: RunInput
    workflow_id: str
    execution: str
    step: str


class Turn(Frozen):
    due: bool = True
    """False while an earlier turn of the session has not ended."""
    last: Any = None


class Started(Frozen):
    verdict: Verdict
    on_behalf_of: str | None = None
    message: Message | None = None
    turn: Turn = Turn()
    defaults: dict[str, Any] | None = None
    """Of the context's fields that were not given. Made here, since a replay could make others."""


class Finish(Step):
    status: RunStatus
    result: Any = None
    """The output, or the text of the error."""
    details: Any = None
    context: Any = None
    last: Any = None
    agent: str | None = None
    """The agent that gave the output."""
    error: KeptError | None = None


class Finished(Frozen):
    receipts: tuple[Stub, ...]
    counts: dict[str, int]
    details: str | None = None


class LifecycleActivities:
    def __init__(self, core: Core, catalog: Catalog) -> None:
        self._core = core
        self._database = core.database
        self._catalog = catalog

    def all(self) -> list[Callable[..., Any]]:
        return [self.start, self.look_for_turn, self.finish]

    @activity.defn(name="start_run")
    @failing_clearly
    async def start(self, start: Start) -> Started:
        # A worker goes on polling a server that was replaced under it, where the run may be another swarm's.
        await confirm(self._core, activity.client(), recently=True)
        return await on_thread(partial(self._start_or_leave, start))

    @activity.defn(name="look_for_turn")
    @failing_clearly
    async def look_for_turn(self, look: Step) -> Turn:
        return await self._database.aread(lambda tx: _turn(tx, tables.runs.get(tx, id=look.caller.run)))

    @activity.defn(name="finish_run")
    @failing_clearly
    async def finish(self, finish: Finish) -> Finished:
        return await on_thread(partial(self._finish, finish))

    def _start_or_leave(self, start: Start) -> Started:
        """A run that never starts must not keep the place that its client took for it."""
        key = start.run.session and session_key(self._catalog.app, start.run.session, start.run.on_behalf_of)

        def leave() -> None:
            if key:
                place = PlaceRow(key, run_id(start.execution), start.workflow_id)
                self._database.write(lambda tx: lines.leave(tx, place))

        try:
            self._check(start.run, key)
            defaults = self._defaults(start.run)
            started = self._start(start).model_copy(update={"defaults": defaults})
        except Unavailable:
            raise
        except Exception:
            leave()
            raise
        if not started.verdict.allowed:
            leave()
        return started

    def _check(self, run: RunInput, key: str | None) -> None:
        catalog, settings, session = self._catalog, self._core.settings, run.session
        adapter = catalog.adapter(run.agent)
        plain_json(run.input, "the input", settings)
        check_seal(self._database, run)
        if run.context_had_types:
            catalog.contexts.check_has_class(run.agent)
        if key and session and adapter.has_own_history(run.agent, catalog):
            owner = self._database.read(lambda tx: lines.owner_of_name(tx, catalog.app, session))
            if (owner or self._database.write(lambda tx: lines.claim_name(tx, catalog.app, session, key))) != key:
                raise Invalid(
                    "the session belongs to another end user",
                    "Your own store knows a conversation by its name alone, so give each end user's a name of its own.",
                )

    def _defaults(self, run: RunInput) -> dict[str, Any] | None:
        """Raises `Invalid` for a context that does not fit its class."""
        contexts, settings = self._catalog.contexts, self._core.settings
        given = plain_json(run.context, "the context", settings)
        whole = contexts.written(contexts.read(run.agent, given, OutOfReach), settings)
        return {name: part for name, part in whole.items() if name not in given} if isinstance(whole, dict) else None

    def _start(self, start: Start) -> Started:
        run, name = run_id(start.execution), start.run.agent
        origin = RunOrigin.checked(
            "the run",
            workflow_id=start.workflow_id,
            execution=start.execution,
            session=start.run.session,
            on_behalf_of=start.run.on_behalf_of,
            intent=start.run.intent(start.execution),
        )
        content = Content.of(origin.model_dump(exclude_none=True), "the run's origin")
        fields = {"run": run, "app": self._catalog.app, "envelope": start.run.envelope, "origin_digest": content.digest}
        verdict = self._core.actor(name).submit(RunStart, start.step, content, **fields)

        def read(tx: Transaction) -> Started:
            delivery = tables.deliveries.find(tx, envelope_id=start.run.envelope, agent=name)
            row = tables.runs.get(tx, id=run)
            return Started(
                verdict=verdict,
                on_behalf_of=row.on_behalf_of,
                message=delivery and tables.message(tx, delivery),
                turn=_turn(tx, row),
            )

        return self._database.read(read) if verdict.allowed else Started(verdict=verdict)

    def _finish(self, finish: Finish) -> Finished:
        database, run, details = self._database, finish.caller.run, None
        row = database.read(lambda tx: tables.runs.get(tx, id=run))
        if finish.details is not None or finish.context is not None:
            # In chunks, since they hold all that was said in the run's session.
            kept = Content.of([finish.details, finish.context], "the run's details").body
            details = chunks.keep(database, kept, row.session_key or run)
        # Before the next turn is let in, and never after.
        key, completes = row.session_key, finish.status is RunStatus.COMPLETED and row.status is RunStatus.RUNNING
        if key and completes and database.read(lambda tx: lines.last(tx, key)) != finish.last:
            database.write(lambda tx: lines.keep_last(tx, key, finish.last))
        result = Content.of(finish.result, "the run's result")
        ending = Ending(agent=finish.agent, details=details)
        if finish.error:
            error = finish.error.content()
            ending = Ending(error=database.write(lambda tx: tables.put_content(tx, error, run, tx.now)))
        fields = {"run": run, "status": finish.status, "result_digest": result.digest, "ending": ending}
        verdict = self._core.actor(finish.caller.agent).submit(RunFinish, finish.step, result, **fields)
        counts = database.read(lambda tx: search.counts(tx, search.ReceiptFilter(run=run)))
        return Finished(receipts=verdict.receipts, counts=counts, details=details)


def _turn(tx: Transaction, row: RunRow) -> Turn:
    if row.session_key is None:
        return Turn()
    return Turn(due=False) if lines.must_wait(tx, row.id) else Turn(last=lines.last(tx, row.session_key))
