"""The activities of a paced run. Each moves this worker's copy of the framework's loop on, and says where it stands."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from temporalio import activity
from temporalio.service import RPCError

from pinfold.activities.failures import failing_clearly
from pinfold.activities.heartbeat import heartbeating
from pinfold.activities.runs import RunActivities
from pinfold.app.acting import Caller
from pinfold.app.adapter import Finished
from pinfold.app.catalog import Catalog
from pinfold.model.base import Frozen
from pinfold.model.changes import Changes
from pinfold.model.content import plain_json
from pinfold.model.errors import RunFailed, Unavailable, error_text
from pinfold.model.receipt import Stub
from pinfold.model.steps import Entry, Parked
from pinfold.swarm.core import Core
from pinfold.swarm.journal import Journal
from pinfold.swarm.paced import Paced
from pinfold.swarm.pacing import Dropped, Pacer

if TYPE_CHECKING:
    from pinfold.workflows.paced import PacedAdapter

OPENING = "opening"
# After this long with no activity, as in a long wait, the loop is let go. The journal can bring it back.
IDLE_SECONDS = 30.0


class Opening(Frozen):
    """A run's first entry, which spares every activity's input from holding all this."""

    caller: Caller
    input: Any
    root: str


class Keep(Frozen):
    run: str
    step: str
    entry: Entry


class Advance(Frozen):
    run: str
    step: str | None = None


class Advanced(Frozen):
    taken: bool = False
    """False if the framework no longer wanted the step."""
    receipts: tuple[Stub, ...] = ()
    next: tuple[Parked, ...] = ()
    finished: Finished | None = None
    changes: Changes = ()
    """All that a finished run did to its context."""


class _Session:
    """A run's loop in this worker, kept while activities come for it."""

    def __init__(self, journal: Journal, on_close: Callable[[], object]) -> None:
        self.pacer = Pacer(journal, self._wake_workflow)
        self.receipts: dict[str, dict[str, Stub]] = {}
        self.changes: Changes = ()
        self._workflow = activity.client().get_workflow_handle(cast(str, activity.info().workflow_id))
        self._on_close: Callable[[], object] | None = on_close
        self._activities = 0
        self._idle: asyncio.TimerHandle | None = None
        self._waking: asyncio.Task[None] | None = None
        self._shutdown = asyncio.create_task(activity.wait_for_worker_shutdown())
        self._shutdown.add_done_callback(lambda _: None if self._activities else self._close())

    @contextmanager
    def attended(self) -> Iterator[None]:
        self._activities += 1
        if self._idle:
            self._idle.cancel()
        try:
            with heartbeating():
                yield
        finally:
            self._activities -= 1
            # After a mere timeout the step goes on, and the activity's next attempt may find it here.
            called_off = (details := activity.cancellation_details()) and details.cancel_requested
            if self._activities == 0 and (called_off or self._shutdown.done() or self.pacer.outcome is not None):
                self._close()
            elif self._activities == 0:
                self._idle = self.pacer.loop.call_later(IDLE_SECONDS, self._close)

    def _close(self) -> None:
        if on_close := self._on_close:
            self._on_close = None
            on_close()
            self._shutdown.cancel()
            self.pacer.end(Dropped())

    def _wake_workflow(self) -> None:
        async def wake() -> None:
            with suppress(RPCError):  # It has ended, or will look by itself after its next step.
                await self._workflow.signal("wake")

        if self._on_close:
            self._waking = asyncio.create_task(wake())


class PacedActivities:
    def __init__(self, core: Core, catalog: Catalog) -> None:
        self._core = core
        self._catalog = catalog
        self._host = RunActivities(core, catalog)
        self._sessions: dict[tuple[str, str | None], _Session] = {}
        """By run and execution. After a reset, the old execution's loop may still be here, and it tells nobody."""

    def all(self) -> list[Callable[..., Any]]:
        return [self.keep, self.find_steps, self.take_step]

    @activity.defn(name="keep_step")
    @failing_clearly
    async def keep(self, keep: Keep) -> None:
        await Journal(self._core, keep.run).keep(keep.step, keep.entry)

    @activity.defn(name="find_steps")
    @failing_clearly
    async def find_steps(self, after: Advance) -> Advanced:
        """All that is parked, once the loop is past the step that ended last."""
        return await self._advance(after, lambda pacer: pacer.catch_up(after.step), everything=True)

    @activity.defn(name="take_step")
    @failing_clearly
    async def take_step(self, take: Advance) -> Advanced:
        return await self._advance(take, lambda pacer: pacer.permit(cast(str, take.step)), everything=False)

    async def _advance(
        self, advance: Advance, move: Callable[[Pacer], Awaitable[bool | None]], everything: bool
    ) -> Advanced:
        execution = activity.info().workflow_run_id
        session = self._sessions.get((advance.run, execution)) or self._open(advance.run, execution)
        pacer = session.pacer
        with session.attended():
            try:
                taken = await move(pacer)
                parked = await pacer.report(everything)
            except asyncio.CancelledError:
                with suppress(TimeoutError):
                    if cancellation := await asyncio.wait_for(pacer.journal.cancellation(), 5):
                        pacer.end(cancellation)
                raise
            outcome = pacer.outcome  # Read here, since leaving may close the session, which is no end of the run.
        if isinstance(outcome, Exception) and not isinstance(outcome, Unavailable):
            raise outcome
        if isinstance(outcome, BaseException):
            raise RunFailed(error_text(outcome))  # Another attempt would only be told the same.
        receipts = tuple(session.receipts.pop(advance.step or "", {}).values())
        advanced = Advanced(
            taken=bool(taken), receipts=receipts, next=tuple(parked), finished=outcome, changes=session.changes
        )
        advanced.model_dump_json()  # If Temporal were the first to find that it cannot, it would retry for ever.
        return advanced

    def _open(self, run: str, execution: str | None) -> _Session:
        journal = Journal(self._core, run)
        session = self._sessions[run, execution] = _Session(journal, lambda: self._sessions.pop((run, execution)))

        async def body() -> Finished:
            opening = Opening(**cast(Entry, await journal.find(OPENING)).value)
            agent = opening.caller.agent
            direct = await self._host.waited_for(opening.caller, opening.root)
            before = direct.snapshot()
            with Paced.of(direct, session.pacer, session.receipts).entered():
                finished = await cast("PacedAdapter", self._catalog.adapter(agent)).body(agent, opening.input)
            session.changes = direct.changes_since(before)
            return replace(finished, output=plain_json(finished.output, "the output", self._core.settings))

        session.pacer.start(body())
        return session
