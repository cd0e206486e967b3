"""A run's `session`: the SDK reads and adds to its history in memory, and a store gets one turn per run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from agents import InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered, SessionABC
from pydantic_core import to_jsonable_python
from temporalio import activity

from pinfold.activities.failures import failing_clearly
from pinfold.activities.heartbeat import heartbeating
from pinfold.activities.runs import Step
from pinfold.adapters.openai_agents.stores import OwnStores, factory_of
from pinfold.app.acting import Caller
from pinfold.app.adapter import Host
from pinfold.model.content import Content
from pinfold.store import sessions
from pinfold.swarm.direct import Direct
from pinfold.workflows.display import summary
from pinfold.workflows.durable import Durable, to_the_end


class Turn(Step):
    items: list[Any]
    compaction: dict[str, Any] | None = None
    """What the SDK would have asked of a store that compacts its history."""
    broke_off: bool = False


class SessionActivities:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._own = OwnStores()

    @activity.defn(name="read_session")
    @failing_clearly
    async def read(self, asked: Step) -> list[Any]:
        direct = await self._acting(asked)
        if factory_of(direct):
            return await self._own.read(direct, _run(asked))
        turns = await direct.core.database.aread(lambda tx: sessions.earlier_turns(tx, _run(asked)))
        return [item for turn in turns for item in turn.value]

    @activity.defn(name="keep_turn")
    @failing_clearly
    async def keep(self, turn: Turn) -> None:
        direct = await self._acting(turn)
        if factory_of(direct) is None:
            items = Content.of(turn.items, "the session's turn")
            await direct.core.database.awrite(lambda tx: sessions.keep_turn(tx, _run(turn), items))
            return
        with heartbeating():
            if turn.broke_off:
                await self._own.keep_for_a_retry(direct, _run(turn))
            await self._own.add(direct, _run(turn), turn.items, turn.compaction)

    async def _acting(self, step: Step) -> Direct:
        return cast(Direct, await self._host.acting(step.caller, step.step))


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
async def session_of(acting: Durable, input: str | list[Any]) -> AsyncIterator[RunSession | None]:
    """None for a run without one. The turn is durable on leaving, however the run ends."""
    name, progress = acting.caller.session, acting.progress
    if name is None:
        yield None
        return
    agent, is_own = acting.caller.agent, factory_of(acting) is not None

    def caller() -> Caller:
        return acting.with_caller(stream=False).packed() if is_own else Caller(agent=agent, run=acting.caller.run)

    async def keep(items: list[Any], **more: Any) -> None:
        step, what = acting.steps.name("keep turn"), summary("The session keeps this turn")
        turn = Turn(caller=caller(), step=step, items=to_jsonable_python(items), **more)
        method = SessionActivities.keep
        await to_the_end(acting.at_length(method, turn, step, what) if is_own else progress.at_gate(method, turn, what))

    asked = Step(caller=caller(), step=acting.steps.name("read session"))
    history = await progress.at_gate(SessionActivities.read, asked, summary("{} reads its session", agent))
    session = RunSession(name, history)
    try:
        yield session
    except BaseException as error:
        inputs = 1 if isinstance(input, str) else len(input)
        done = _up_to_last_answer(session.added, inputs)
        if is_own and isinstance(error, OutputGuardrailTripwireTriggered):
            done = done or session.added[:inputs]
        elif is_own and not isinstance(error, InputGuardrailTripwireTriggered):
            done = session.added
        if done and progress.is_current():
            await keep(_without_refused_output(done, error), broke_off=True)
        raise
    await keep(session.added, compaction=session.compaction)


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


def _run(step: Step) -> str:
    return cast(str, step.caller.run)
