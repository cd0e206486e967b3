"""Tells whether an app's open runs could go on under new code, by replaying each from its journal."""

import asyncio
from collections.abc import Collection
from contextlib import AsyncExitStack

from pinfold.app.catalog import Catalog
from pinfold.model.base import Frozen
from pinfold.model.errors import Invalid, RunFailed
from pinfold.model.guests import host_execution
from pinfold.store import lines, tables
from pinfold.store.records import RunRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.pinning import review

# A run that has left its record is only known to have after `resume_timeout`, so most of these are waiting.
_AT_ONCE = 50


class FlaggedRun(Frozen):
    id: str
    agent: str
    why: str


class RunsChecked(Frozen):
    app: str
    going_on: int
    """How many open runs would go on."""
    stopping: tuple[FlaggedRun, ...]
    """Those that would stop. `why` names the step, and what differs."""
    unchecked: tuple[FlaggedRun, ...]
    """Those of which it cannot be told without taking a step."""


def open_runs(tx: Transaction, app: str) -> list[RunRow]:
    """The oldest first, without those in users' own workflows, whose code Temporal replays."""
    runs = (run for run in tables.open_runs.all(tx) if run.app == app and not host_execution(run.execution))
    return sorted(runs, key=lambda run: (run.started_at, run.id))


async def check_runs(core: Core, catalog: Catalog, accept: Collection[str] = ()) -> RunsChecked:
    """Takes no step and writes nothing. The app's resources are open meanwhile, as on a worker."""
    from pinfold.swarm.running import Undecided, rehearse  # The engine, which no other command needs.

    runs = await core.database.aread(lambda tx: open_runs(tx, catalog.app))
    stopping: dict[str, str] = {}
    unchecked: dict[str, str] = {}

    async def check(run: RunRow) -> None:
        if run.agent not in catalog.members:
            stopping[run.id] = f"the app no longer has the agent {run.agent}"
        elif run.resume == "format_1":
            unchecked[run.id] = "an earlier Pinfold began it, and no worker has carried it over yet"
        elif not await core.database.aread(lambda tx: lines.must_wait(tx, run.id)):  # Or its code has yet to begin.
            try:
                if why := await rehearse(core, catalog, run.id):
                    stopping[run.id] = why
            except (Undecided, Invalid, RunFailed) as error:
                unchecked[run.id] = str(error)

    async def check_some() -> None:
        for run in waiting:
            await check(run)

    if runs:
        catalog.pin((await asyncio.to_thread(review, core, catalog, accept)).offered)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(catalog.resources.opened())
            for adapter in catalog.adapters:
                await stack.enter_async_context(adapter.serving())
            waiting = iter(runs)
            for ended in await asyncio.gather(*(check_some() for _ in runs[:_AT_ONCE]), return_exceptions=True):
                if isinstance(ended, BaseException):
                    raise ended

    def flagged(reasons: dict[str, str]) -> tuple[FlaggedRun, ...]:
        return tuple(FlaggedRun(id=run.id, agent=run.agent, why=reasons[run.id]) for run in runs if run.id in reasons)

    going_on = len(runs) - len(stopping) - len(unchecked)
    return RunsChecked(app=catalog.app, going_on=going_on, stopping=flagged(stopping), unchecked=flagged(unchecked))
