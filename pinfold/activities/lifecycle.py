"""How a run starts, waits for its turn, and ends."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic import Field
from temporalio import activity

from pinfold.activities.binding import confirm
from pinfold.activities.failures import explain, failing_clearly
from pinfold.app.acting import Caller, Steps
from pinfold.app.adapter import Finished
from pinfold.app.catalog import Catalog
from pinfold.app.resources import OutOfReach
from pinfold.model.base import Frozen
from pinfold.model.content import Content, plain_json
from pinfold.model.errors import Invalid, RunDiverged, RunFailed, Unavailable, error_text
from pinfold.model.kept_errors import KINDS, KeptError
from pinfold.model.raised import steps_of
from pinfold.model.receipt import Stub
from pinfold.model.runs import Ending, RunFinish, RunInput, RunOrigin, RunStart, RunStatus, run_id, session_key
from pinfold.model.steps import Entry
from pinfold.model.verdict import Verdict
from pinfold.store import chunks, lines, resumed, search, tables
from pinfold.store.records import PlaceRow, RunRow
from pinfold.store.stalls import on_thread
from pinfold.store.steps import OPENING
from pinfold.store.transaction import Transaction
from pinfold.swarm import run_inputs
from pinfold.swarm.core import Core
from pinfold.swarm.journal import Cargo, Encoded, Opening, RunJournal
from pinfold.swarm.live import LiveRun
from pinfold.swarm.patience import patiently
from pinfold.swarm.typed_values import is_typed


class Start(Frozen):
    run: RunInput
    workflow_id: str
    execution: str


class WorkerAddress(Frozen):
    """One worker, as a workflow needs to know it."""

    queue: str
    """A task queue that only this worker polls."""
    heartbeat_timeout: timedelta
    keeps_for: timedelta
    """How long it keeps a waiting run live."""


class Started(Frozen):
    receipts: tuple[Stub, ...] = ()
    worker: WorkerAddress
    is_due: bool = True
    """False while an earlier turn of the session has not ended."""


class Ended(Frozen):
    status: RunStatus
    agent: str
    """The agent that gave the output."""
    output: Any = None
    error: KeptError | None = None
    """Its words, like the output, are here only for a run that a plain Temporal client started."""
    receipts: tuple[Stub, ...] = ()
    counts: dict[str, int] = Field(default_factory=dict)


class LifecycleActivities:
    def __init__(self, core: Core, catalog: Catalog, worker: WorkerAddress) -> None:
        self._core = core
        self._database = core.database
        self._catalog = catalog
        self._worker = worker

    def all(self) -> list[Callable[..., Any]]:
        return [self.start, self.is_due, self.find_worker]

    @activity.defn(name="start_run")
    @failing_clearly
    async def start(self, start: Start) -> Started:
        # A worker goes on polling a server that was replaced under it, where the run may be another swarm's.
        await confirm(self._core, activity.client(), recently=True)
        return await on_thread(partial(self._resume if start.run.resume else self._start_or_leave, start))

    @activity.defn(name="look_for_turn")
    @failing_clearly
    async def is_due(self, run: str) -> bool:
        return await self._database.aread(lambda tx: _is_due(tx, tables.runs.get(tx, id=run)))

    @activity.defn(name="find_worker")
    async def find_worker(self, _: None) -> WorkerAddress:
        """A local activity, so the worker that answers is alive."""
        return self._worker

    def _resume(self, start: Start) -> Started:
        def take_up(tx: Transaction) -> bool:
            run = tables.runs.find(tx, id=start.run.resume)
            if run and run.finished_at and run.first_execution == start.execution:
                return True  # Its own workflow was reset, and is told the ending again.
            return _is_due(tx, resumed.take_up(tx, start.run.resume or "", start.workflow_id, start.execution))

        return Started(worker=self._worker, is_due=self._database.write(take_up))

    def _start_or_leave(self, start: Start) -> Started:
        """A run that never starts must not keep the place that its client took for it."""
        start = start.model_copy(update={"run": run_inputs.loaded(self._database, start.run, start.workflow_id)})
        key = start.run.session and session_key(self._catalog.app, start.run.session, start.run.on_behalf_of)

        def leave() -> None:
            if key:
                place = PlaceRow(key, run_id(start.execution), start.workflow_id)
                self._database.write(lambda tx: lines.leave(tx, place))

        try:
            with run_inputs.keeping_words_of_errors(self._database, start.run, start.workflow_id):
                self._check(start.run, key)
                context = self._context(start.run)
            return self._start(start, context)
        except Unavailable:
            raise
        except Exception:
            leave()
            raise

    def _check(self, run: RunInput, key: str | None) -> None:
        catalog, settings, session = self._catalog, self._core.settings, run.session
        adapter = catalog.adapter(run.agent)
        plain_json(run.input, "the input", settings)
        if run.context_had_types:
            catalog.contexts.check_has_class(run.agent)
        if key and session and adapter.has_own_history(run.agent, catalog):
            owner = self._database.read(lambda tx: lines.owner_of_name(tx, catalog.app, session))
            if (owner or self._database.write(lambda tx: lines.claim_name(tx, catalog.app, session, key))) != key:
                raise Invalid(
                    "the session belongs to another end user",
                    "Your own store knows a conversation by its name alone, so give each end user's a name of its own.",
                )

    def _context(self, run: RunInput) -> Any:
        """With the defaults of its class, which may be drawn only once. Raises `Invalid` if it does not fit that."""
        contexts, settings = self._catalog.contexts, self._core.settings
        given = plain_json(run.context, "the context", settings)
        whole = contexts.written(contexts.read(run.agent, given, OutOfReach), settings)
        return whole | given if isinstance(whole, dict) else given

    def _start(self, start: Start, context: Any) -> Started:
        """Raises `Denied`."""
        request, run, name = start.run, run_id(start.execution), start.run.agent
        origin = RunOrigin.checked(
            "the run",
            workflow_id=start.workflow_id,
            execution=start.execution,
            session=request.session,
            on_behalf_of=request.on_behalf_of,
            intent=request.intent(start.execution),
        )
        content = Content.of(origin.model_dump(exclude_none=True), "the run's origin")
        fields: dict[str, Any] = {"run": run, "app": self._catalog.app, "envelope": request.envelope}
        is_in_history = not (request.stored or request.envelope)
        fields |= {"origin_digest": content.digest, "content_in_store": None if is_in_history else True}
        has_types, is_due = is_typed(request, self._catalog.adapter(name)), [True]

        def open_journal(tx: Transaction, verdict: Verdict) -> None:
            row = tables.runs.find(tx, id=run)
            if not (verdict.allowed and row and row.finished_at is None):
                return
            delivery = request.envelope and tables.deliveries.get(tx, envelope_id=request.envelope, agent=name)
            caller = Caller(
                agent=name,
                run=run,
                context=context,
                context_class=name,
                session=request.session,
                on_behalf_of=row.on_behalf_of,
                message=delivery.heading if delivery else None,
                stream=request.stream,
                is_written=request.is_written and not delivery,
                is_typed=has_types,
            )
            opening = Opening(
                caller=caller,
                input=[request.input, request.typed] if has_types else request.input,
                root=start.execution,
                continues_with_last_agent=request.continue_with_last_agent,
                is_in_history=is_in_history,
            )
            if row.resume is None:
                entry = Entry(value=opening.model_dump(mode="json"))
                Encoded.of(run, OPENING, entry, self._core.settings.max_step_bytes).put(tx)
            is_due[0] = _is_due(tx, row)

        step = Steps(start.execution).name("start")
        verdict = self._core.actor(name).submit(RunStart, step, content, last=open_journal, **fields).or_raise()
        return Started(receipts=verdict.receipts, worker=self._worker, is_due=is_due[0])


async def finish(core: Core, live: LiveRun, opening: Opening, outcome: Finished | BaseException) -> Ended:
    """Ends the run at the gate. Raises `Dropped` if another worker has it by now."""
    cargo, run = await live.journal.cargo(), live.journal.run
    if isinstance(outcome, Finished):
        try:
            verdict = await patiently(partial(_complete, core, run, outcome, cargo))
        except Invalid as error:  # Such as a result that is too large to keep.
            outcome = error
    if not isinstance(outcome, Finished):
        verdict = await patiently(partial(_fail, core, run, outcome, cargo))
    return await ended(core, live.journal, opening, verdict.receipts)


async def ended(
    core: Core, journal: RunJournal, opening: Opening | None = None, receipts: tuple[Stub, ...] = ()
) -> Ended:
    """What the workflow may be told of a run that has ended."""
    if opening is None and (entry := await journal.find(OPENING)):
        opening = Opening(**entry.value)
    has_content = bool(opening and opening.is_in_history)

    def read(tx: Transaction) -> Ended:
        run = tables.runs.get(tx, id=journal.run.id)
        ending, output, error = run.ending or Ending(), None, None
        if run.status is not RunStatus.COMPLETED:
            kept = ending.error and KeptError(**tables.get_content(tx, ending.error).value)
            error = kept if kept and has_content else _without_words(run, kept or None)
        elif has_content:
            output = tables.get_content(tx, run.result_digest or "").value
        counts = search.counts(tx, search.ReceiptFilter(run=run.id))
        agent = ending.agent or run.agent
        return Ended(status=run.status, agent=agent, output=output, error=error, receipts=receipts, counts=counts)

    return await patiently(partial(core.database.read, read))


def _complete(core: Core, run: RunRow, finished: Finished, cargo: Cargo) -> Verdict:
    database, key, details = core.database, run.session_key, None
    if finished.details is not None or finished.context is not None:
        # In chunks, since they hold all that was said in the run's session.
        kept = Content.of([finished.details, finished.context], "the run's details").body
        details = chunks.keep(database, kept, key or run.id)

    def keep_last(tx: Transaction, verdict: Verdict) -> None:
        cargo(tx, verdict)
        if key and lines.last(tx, key) != finished.last:
            lines.keep_last(tx, key, finished.last)

    ending = Ending(agent=finished.agent, details=details)
    return _submit_finish(core, run, RunStatus.COMPLETED, finished.output, ending, keep_last)


def _fail(core: Core, run: RunRow, raised: BaseException, cargo: Cargo) -> Verdict:
    error = (
        RunFailed("CancelledError: the agent's own code cancelled its task")
        if isinstance(raised, asyncio.CancelledError)
        else explain(raised)
    )
    # A class that is not Pinfold's own cannot be made again by the reader.
    kept = KeptError.of(error if type(error).__name__ in KINDS else RunFailed(error_text(error))).content()
    digest = core.database.write(lambda tx: tables.put_content(tx, kept, run.id, tx.now))
    divergence = error.divergence if isinstance(error, RunDiverged) else None
    ending = Ending(error=digest, steps=None if divergence else steps_of(raised) or None, diverged=divergence)
    return _submit_finish(core, run, RunStatus.after(error), error_text(error), ending, cargo)


def _submit_finish(
    core: Core, run: RunRow, status: RunStatus, value: Any, ending: Ending, last: Callable[[Transaction, Verdict], None]
) -> Verdict:
    # Each workflow of a run ends it once. A retry gives it another.
    step = Steps(run.execution).name("finish", run.first_execution)
    result = Content.of(value, "the run's result")
    fields = {"run": run.id, "status": status, "result_digest": result.digest, "ending": ending}
    return core.actor(run.agent).submit(RunFinish, step, result, last=last, **fields)


def _without_words(run: RunRow, error: KeptError | None) -> KeptError:
    """An error's text may quote an argument or a result."""
    words = f"the run ended as {run.status}. For the cause, see `pinfold why {run.id[:12]}`"
    fields = error.fields if error and "message" in error.fields else {}
    return KeptError(
        kind=error.kind if error and fields else RunFailed.__name__,
        fields={**{name: fields[name] for name in ("deny_reason", "rule_ids") if name in fields}, "message": words},
    )


def _is_due(tx: Transaction, row: RunRow) -> bool:
    return row.session_key is None or row.finished_at is not None or not lines.must_wait(tx, row.id)
