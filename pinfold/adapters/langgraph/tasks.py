"""What takes the place of LangGraph's `run_with_retry` and `arun_with_retry`, through which every node runs.

A node is a step, and what it writes is journalled, with the route that its conditional edges chose. A tool node, a
subgraph, an action and the entry are no steps: they run again on a replay, and what they call is a step by itself.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINT_NS,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    RESUME,
    RETURN,
    TASKS,
)
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.pregel._retry import _checkpoint_ns_for_parent_command
from langgraph.pregel._write import ChannelWrite
from langgraph.types import Command, PregelExecutableTask

from pinfold.adapters.langgraph.checkpoint_ids import moment_after
from pinfold.adapters.langgraph.context import renewed
from pinfold.adapters.langgraph.edits import Edits, MessageEdits, apply_edits, apply_message_edits
from pinfold.adapters.langgraph.endings import COMMAND, INTERRUPT, answered, ending_of, kind_of, with_answers
from pinfold.adapters.langgraph.handoffs import follow, pass_on, take_grant
from pinfold.adapters.langgraph.message_ids import keep_ids, with_ids
from pinfold.adapters.langgraph.nodes import is_step, runnable_for
from pinfold.adapters.langgraph.places import PLACE, VISIT, Place, Visit, WatchedSteps, in_graph, named
from pinfold.adapters.langgraph.resuming import join_thread
from pinfold.adapters.langgraph.timeouts import leaving_out_waits
from pinfold.adapters.langgraph.values import read, written
from pinfold.app.acting import holding
from pinfold.app.stepping import Stepping, stepping
from pinfold.app.threads import blocking, invoke
from pinfold.model.changes import changes_between

Native = Callable[[PregelExecutableTask], Awaitable[Any]]


def run_with_retry(native: Callable[..., Any], task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
    if (now := stepping()) is None or (visit := VISIT.get()) is None:
        return native(task, *args, **kwargs)
    return blocking(_Task(now, visit, task, lambda task: invoke(native, task, *args, **kwargs)).run())


async def arun_with_retry(native: Callable[..., Any], task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
    if (now := stepping()) is None or (visit := VISIT.get()) is None:
        return await native(task, *args, **kwargs)
    return await _Task(now, visit, task, lambda task: native(task, *args, **kwargs)).run()


class _Task:
    def __init__(self, now: Stepping, visit: Visit, task: PregelExecutableTask, native: Native) -> None:
        self._task = task
        self._native = native
        self._name = now.steps.name("task", task.name, _position(task))
        self._failures = visit.outer.failures if visit.outer else Counter[str]()
        self._now = named(now, self._name, "try", self._failures[self._name])
        self._place = Place(visit, task, is_step(now, visit.graph, task), take_grant(visit, task.name), self._failures)
        self._interrupts: list[Any] = []
        self._ran_here = False
        self._message_edits: MessageEdits | None = None
        join_thread(self._place)

    async def run(self) -> Any:
        task, place = self._task, self._place
        with leaving_out_waits():
            entry = await (self._as_step() if place.is_step else self._as_calls())
        if place.visit.clock is not None and task.name != START:
            # So that the next checkpoint comes after those of the task's subgraphs.
            moment = await self._now.remember(self._now.steps.name("ended"), moment_after())
            place.visit.clock = max(place.visit.clock, moment)
        ending = entry["ending"]
        if place.pauses:
            await place.pauses.settle(ending, entry["pauses"])
        if kind_of(ending) != COMMAND:
            pass_on(place.visit, place.handed)
            return next((value for channel, value in task.writes if channel == RETURN), None)
        command = read(ending["value"])
        if not any(outward for outward, _, _ in place.handed):
            await follow(self._now, place, replace(command, graph=Command.PARENT))
        pass_on(place.visit, place.handed)
        address = _checkpoint_ns_for_parent_command(task.config[CONF][CONFIG_KEY_CHECKPOINT_NS])
        raise ParentCommand(replace(command, graph=address))

    async def _as_step(self) -> Any:
        try:
            entry = await self._now.step(f"{self._place.visit.speaker} runs {self._task.name}", (), self._work)
        except Exception:
            self._failures |= self._place.failures
            self._failures[self._name] += 1
            raise
        self._task.writes.clear()
        self._task.writes.extend((channel, value) for channel, value in read(entry["writes"]))
        self._place.handed = [(outward, node, passport) for outward, node, passport in entry["handed"]]
        if not self._ran_here:
            apply_message_edits(self._task.input, read(entry.get("messages", [])))
            apply_edits(self._task.input, read(entry["edits"]))
        return entry

    async def _as_calls(self) -> Any:
        entry = await self._ending(self._now, self._attempt)
        if kind_of(entry["ending"]) == INTERRUPT:  # Of calls that ask at once, any may be the first.
            return await self._now.remember(self._now.steps.name("asked"), entry)
        await self._keep_route()
        if self._task.name != START:  # The input's ids have been kept already.
            await keep_ids(self._now, [value for channel, value in self._task.writes if not _is_route(channel)])
        return entry

    async def _ending(self, now: Stepping, attempt: Callable[[list[Any]], Awaitable[Any]]) -> dict[str, Any]:
        if (pauses := self._place.pauses) is None:
            return {"ending": await answered(now, attempt, self._interrupts)}
        try:
            ending = await attempt([])
        except Exception:
            await self._let_calls_end()
            raise
        await self._let_calls_end()
        return {"ending": ending, "pauses": pauses.state(ending)}

    async def _let_calls_end(self) -> None:
        """The run may end with this task, and would leave the next turn a call whose outcome nobody knows."""
        while self._place.calls_under_way:
            await asyncio.sleep(0.01)

    async def _work(self) -> Any:
        edits, what = Edits(self._task.input), f"what the node {self._task.name} returned"
        message_edits = self._message_edits = self._message_edits or MessageEdits(self._task.input)
        now = in_graph()
        context = now.snapshot()

        async def attempt(answers: list[Any]) -> Any:
            edits.undo()
            # After a restart the answers are there already, so several attempts share this step's context.
            now.adopt(tuple(changes_between(now.snapshot(), context)))
            self._place.failures, self._place.calls_ended = self._failures.copy(), {}
            return await self._attempt(answers)

        try:
            entry = await self._ending(now, attempt)
            entry |= {
                "writes": written([list(write) for write in self._task.writes], what),
                "edits": written(edits.made(), what),
                "messages": written(message_edits.made(), what),
                "handed": [list(each) for each in self._place.handed],
            }
        except BaseException:
            edits.undo()
            raise
        self._ran_here = True
        return entry

    async def _attempt(self, answers: list[Any]) -> Any:
        now = in_graph() if self._place.is_step else self._now
        proc = _Tries(runnable_for(now, self._place), partial(self._one_try, now, answers))

        async def run() -> None:
            await self._native(replace(self._task, proc=proc))

        return await ending_of(run(), in_thread=self._place.pauses is not None)

    @contextmanager
    def _one_try(self, now: Stepping, answers: list[Any], config: RunnableConfig) -> Iterator[RunnableConfig]:
        """Every try, after an answer or under a `RetryPolicy`, names its calls alike, and so repeats none."""
        steps, place, send = WatchedSteps(self._name), self._place, config[CONF][CONFIG_KEY_SEND]
        scope = replace(now, steps=steps)
        place.handed, place.last_answer, place.calls_met = [], None, Counter()
        if place.pauses and place.deeds:
            place.deeds.begin_try()
            config = place.pauses.for_try(config)
        else:
            place.calls_before = self._task.config[CONF][CONFIG_KEY_SCRATCHPAD].call_counter()
            config = with_answers(config, answers)

        def send_with_ids(writes: list[tuple[str, Any]]) -> None:
            graph = place.visit.graph
            send([(key, with_ids(scope, graph, key, value)) for key, value in writes if key != RESUME])

        with scope.entered(), holding(PLACE, place), holding(VISIT, place.visit):
            try:
                yield patch_configurable(renewed(config), {CONFIG_KEY_SEND: send_with_ids})
            except Exception as error:
                # The answer may be what the node choked on, and nothing has acted on it.
                if place.last_answer and place.last_answer == steps.latest and not isinstance(error, GraphBubbleUp):
                    place.failures[place.last_answer] += 1
                raise

    async def _keep_route(self) -> None:
        """An edge may read a clock or throw dice. A replay must go the way that the run went."""
        if all(isinstance(writer, ChannelWrite) for writer in self._task.writers):
            return
        writes = self._task.writes
        route = [list(write) for write in writes if _is_route(write[0])]
        first = await self._now.remember(self._name, written(route, f"the route after {self._task.name}"))
        others = [write for write in writes if not _is_route(write[0])]
        writes.clear()
        writes.extend([*others, *((channel, value) for channel, value in read(first))])


class _Tries(Runnable[Any, Any]):
    """A task's runnable, with each invocation in a context that also gives its config."""

    def __init__(self, proc: Runnable[Any, Any], context: Callable[[Any], Any]) -> None:
        self._proc = proc
        self._context = context

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._context(config) as patched:
            return self._proc.invoke(input, patched, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._context(config) as patched:
            return await self._proc.ainvoke(input, patched, **kwargs)


def _position(task: PregelExecutableTask) -> Any:
    """LangGraph numbers the calls of `@task`s on through every try of their caller, and here each try starts anew."""
    if task.path[-1] is True and (caller := PLACE.get()):
        return cast(int, task.path[2]) - caller.calls_before
    return task.config["metadata"]["langgraph_step"], task.path


def _is_route(channel: str) -> bool:
    return channel == TASKS or channel.startswith("branch:to:")
