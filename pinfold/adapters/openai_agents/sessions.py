"""A run's `session`: the SDK reads and adds to its history in memory, and a store gets one turn per run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

from agents import InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered, SessionABC
from pydantic_core import to_jsonable_python

from pinfold.adapters.openai_agents.stores import OwnStores, factory_of
from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.store import sessions
from pinfold.swarm.in_run import InRun, direct_of
from pinfold.swarm.patience import patiently


class RunSession(SessionABC):
    def __init__(self, name: str, history: list[Any]) -> None:
        self.session_id = name
        self.added: list[Any] = []
        self.compaction: dict[str, Any] | None = None
        self._history = history

    async def get_items(self, limit: int | None = None) -> list[Any]:
        items = [*self._history, *self.added]
        return items if limit is None else items[max(len(items) - limit, 0) :]

    async def add_items(self, items: list[Any]) -> None:
        self.added += items

    async def pop_item(self) -> Any:
        """The SDK takes back only what this run has added."""
        return self.added.pop() if self.added else None

    async def clear_session(self) -> None:
        self._history, self.added = [], []

    async def run_compaction(self, args: dict[str, Any] | None = None) -> None:
        self.compaction = args


@asynccontextmanager
async def session_of(now: InRun, own: OwnStores, input: str | list[Any]) -> AsyncIterator[RunSession | None]:
    """None for a run without one. The turn is durable on leaving, however the run ends."""
    if (name := now.caller.session) is None:
        yield None
        return
    run, database, is_own = cast(str, now.caller.run), now.direct.core.database, factory_of(now) is not None

    async def add(turn: list[Any], compaction: Any) -> None:
        if is_own:
            await own.add(direct_of(now).with_caller(stream=False), run, turn, compaction)
        else:
            write = partial(sessions.keep_turn, run_id=run, items=Content.of(turn, "the session's turn"))
            await patiently(partial(database.write, write))

    async def keep(items: list[Any], compaction: Any = None) -> None:
        turn = to_jsonable_python(items)
        intent = ("keep turn", fingerprint(turn))
        await _to_the_end(now.step("The session keeps this turn", intent, partial(add, turn, compaction)))

    now.note(sessions.GIVEN_HISTORY, True)
    if is_own:
        history = await own.read(now, run)
    else:
        # No other turn can come between this one's start and its end or retry, so a replay reads the same.
        turns = await patiently(partial(database.read, partial(sessions.earlier_turns, run_id=run)))
        history = [item for turn in turns for item in turn.value]
    session = RunSession(name, history)
    try:
        yield session
    except (Exception, asyncio.CancelledError) as error:
        inputs = 1 if isinstance(input, str) else len(input)
        done = _up_to_last_answer(session.added, inputs)
        if is_own and isinstance(error, OutputGuardrailTripwireTriggered):
            done = done or session.added[:inputs]
        elif is_own and not isinstance(error, InputGuardrailTripwireTriggered):
            done = session.added
        if done and not now.is_dropped:
            await keep(_without_refused_output(done, error))
        raise
    await keep(session.added, session.compaction)


async def _to_the_end(work: Awaitable[Any]) -> None:
    """Finishes `work` even if the run is cancelled meanwhile."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    task.result()


def _up_to_last_answer(items: list[Any], inputs: int) -> list[Any]:
    """Of a run that broke off, the next must hear what the tools did, and nothing that a guardrail refused.

    The SDK adds a model's calls only together with all their answers, so none is left dangling.
    """
    own = range(inputs, len(items))
    return items[: max((at + 1 for at in own if items[at].get("type") == "function_call_output"), default=0)]


def _without_refused_output(items: list[Any], error: BaseException) -> list[Any]:
    """An agent that stops at a tool has that tool's answer as its output."""
    if not (isinstance(error, OutputGuardrailTripwireTriggered) and error.run_data and error.run_data.raw_responses):
        return items
    last_calls = {getattr(item, "call_id", None) for item in error.run_data.raw_responses[-1].output}
    return [
        {**item, "output": "The tool answered, but a guardrail withheld its answer."}
        if item.get("type") == "function_call_output" and item["call_id"] in last_calls
        else item
        for item in items
    ]
