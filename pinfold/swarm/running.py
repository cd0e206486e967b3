"""Runs an agent of any framework from its journal's opening: to go on with a run, or to see whether it could."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from pinfold.app.adapter import Finished
from pinfold.app.catalog import Catalog
from pinfold.app.threads import without_exit
from pinfold.model.canonical import fingerprint
from pinfold.model.content import plain_json
from pinfold.model.envelope import Draft, Message, Purpose, Recipient
from pinfold.model.errors import RunDiverged, RunFailed
from pinfold.model.raised import blame, full_text, steps_of
from pinfold.store import lines, tables
from pinfold.store.steps import OPENING
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.direct import Direct
from pinfold.swarm.divergence import diverged
from pinfold.swarm.in_run import InRun, StartingOver
from pinfold.swarm.journal import Opening, RunJournal
from pinfold.swarm.live import LiveRun
from pinfold.swarm.patience import patiently

Wrap = Callable[[InRun], InRun]
"""Gives what the agent's code acts through, once its replay has begun. A migration answers old steps so."""


async def start_agent(live: LiveRun, catalog: Catalog, wrap: Wrap = lambda now: now) -> Opening:
    """Any error from here on is the live run's outcome. Raises `RunFailed` for a journal that has no opening."""
    if (entry := await live.journal.find(OPENING)) is None:
        raise RunFailed(f"the run {live.journal.run.id[:12]} has no journal to go on from", "Start a new run.")
    opening = Opening(**entry.value)
    live.start(partial(_body, live, catalog, opening, wrap))
    return opening


def next_opening(opening: Opening, live: LiveRun, again: StartingOver) -> Opening:
    caller = opening.caller.model_copy(update={"context": again.context, "is_typed": False, "is_written": False})
    root, position = fingerprint(opening.root, "over"), live.replay.position + 1
    return opening.model_copy(update={"caller": caller, "input": again.input, "root": root, "position": position})


class Undecided(Exception):
    """Why a rehearsal cannot tell whether the run would go on."""


async def rehearse(core: Core, catalog: Catalog, run: str) -> str | None:
    """Replays an open run as far as its record goes. It takes no step and writes nothing.

    Returns why the run would stop, or None if it would go on. Raises `Undecided`.
    """
    live = LiveRun(core, await RunJournal.load(core, run, dry=True))
    await start_agent(live, catalog)
    undecided = await live.rehearse()
    if isinstance(error := live.outcome, Exception) and not live.cancellation:
        return error.message if isinstance(error, RunDiverged) else f"its code would end with {full_text(error)}"
    if undecided:
        raise Undecided(undecided)
    return None


async def _body(live: LiveRun, catalog: Catalog, opening: Opening, wrap: Wrap) -> Finished:
    core, caller, input = live.core, opening.caller, opening.input
    if heading := caller.message:
        message = await patiently(partial(core.database.read, partial(_whole, heading)))
        caller, input = caller.model_copy(update={"message": message}), input if opening.position else message.payload
    now = InRun.of(Direct.of(core, caller, opening.root, catalog), live)
    live.begin_replay(now, opening.position)
    now = wrap(now)
    if opening.continues_with_last_agent:
        last = await patiently(
            partial(core.database.read, lambda tx: lines.last(tx, live.journal.run.session_key or ""))
        )
        now = now.with_caller(last=now.note("last agent", last))

    adapter = catalog.adapter(caller.agent)
    try:
        with (
            now.entered(),
            now.own_code(),
            without_exit(),
            live.own_timers.watched() if adapter.framework == "python" else nullcontext(),
        ):
            try:
                finished = await adapter.run(caller.agent, input)
            except BaseExceptionGroup as group:
                if starting_over := _starting_over_in(group):
                    raise starting_over from None
                raise
        output = plain_json(finished.output, "the output", core.settings)
        await _answer(now, output)
    except StartingOver:
        await _check_all_reached(live)
        raise
    except Exception as error:
        if not steps_of(blame(error, None, live.replay.led_to_no_effect)):
            await _check_all_reached(live, error)
        raise
    await _check_all_reached(live)
    if caller.session and not live.journal.is_dry:
        # The next turn must not repeat a call of whose end this one never heard.
        await now.direct.block_abandoned()
    return replace(finished, output=output, context=now.snapshot())


def _whole(heading: Message, tx: Transaction) -> Message:
    return tables.message(tx, tables.deliveries.get(tx, envelope_id=heading.id, agent=heading.recipient))


async def _answer(now: InRun, output: Any) -> None:
    """A run that a question started answers it, unless the agent already has."""
    asked = now.caller.message
    if asked and asked.sender and asked.purpose is Purpose.QUESTION:
        to = Recipient.for_agent(asked.sender)
        await now.send(Draft(recipient=to, payload=output, in_reply_to=asked.id, purpose=Purpose.ANSWER))


def _starting_over_in(error: BaseException) -> StartingOver | None:
    """A `TaskGroup` wraps it. Any other error in the group goes first."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error if isinstance(error, StartingOver) else None


async def _check_all_reached(live: LiveRun, error: Exception | None = None) -> None:
    debt = live.replay.debt
    if (recorded := debt.first()) and live.outcome is None and not live.cancellation:
        raise await patiently(partial(diverged, live.core, recorded, len(debt.owed), error=error)) from error
