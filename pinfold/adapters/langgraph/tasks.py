"""What takes the place of LangGraph's `run_with_retry` and `arun_with_retry`, through which every node runs.

A node is a step, and what it writes is journalled, with the route that its edges chose. A subgraph and the entry are no
steps, since they pass on state that need not be storable. They run again on a replay, and only their routes are noted.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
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
)
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.pregel._retry import _checkpoint_ns_for_parent_command
from langgraph.types import Command, PregelExecutableTask

from pinfold.adapters.langgraph.checkpoint_ids import moment_after
from pinfold.adapters.langgraph.context import with_present_fields
from pinfold.adapters.langgraph.deploys import follow_route, is_route
from pinfold.adapters.langgraph.edits import Edits, MessageEdits, apply_edits, apply_message_edits
from pinfold.adapters.langgraph.endings import COMMAND, INTERRUPT, answered, ending_of, kind_of, with_answers
from pinfold.adapters.langgraph.handoffs import follow, pass_on, take_grant
from pinfold.adapters.langgraph.message_ids import keep_ids, with_ids
from pinfold.adapters.langgraph.nodes import has_own_code, is_entry_or_subgraph, is_plain_task, runnable_for
from pinfold.adapters.langgraph.places import (
    INVOCATION,
    PLACE,
    Invocation,
    Place,
    WatchedSteps,
    first_value,
    in_graph,
    named,
)
from pinfold.adapters.langgraph.resuming import join_thread
from pinfold.adapters.langgraph.timeouts import leaving_out_waits
from pinfold.adapters.langgraph.tries import Tries
from pinfold.adapters.langgraph.values import read, written
from pinfold.app.acting import holding
from pinfold.app.stepping import Stepping, stepping
from pinfold.app.threads import blocking, invoke
from pinfold.model.canonical import fingerprint
from pinfold.swarm.in_run import InRun

Native = Callable[[PregelExecutableTask], Awaitable[Any]]
CALLS_STAND_ALONE = "calls stand alone"
"""A note, which is true in a run from format 1. Its record has no step around the calls of a tool node or an action."""


def run_with_retry(native: Callable[..., Any], task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
    if (now := stepping()) is None or (invocation := INVOCATION.get()) is None:
        return native(task, *args, **kwargs)
    return blocking(_Task(now, invocation, task, lambda task: invoke(native, task, *args, **kwargs)).run())


async def arun_with_retry(native: Callable[..., Any], task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
    if (now := stepping()) is None or (invocation := INVOCATION.get()) is None:
        return await native(task, *args, **kwargs)
    return await _Task(now, invocation, task, lambda task: native(task, *args, **kwargs)).run()


class _Task:
    def __init__(self, now: Stepping, invocation: Invocation, task: PregelExecutableTask, native: Native) -> None:
        self._task = task
        self._native = native
        self._name = now.steps.name("task", task.name, _position(task))
        tries = Tries(outer.tries if (outer := PLACE.get()) else None)
        self._renewals = tries.renewals[self._name]
        self._now = named(now, self._name, "try", self._renewals)
        is_plain = is_plain_task(now, invocation.graph, task)
        self._place = Place(invocation, task, is_plain, take_grant(invocation, task.name), tries)
        self._is_step = is_plain or not (is_entry_or_subgraph(invocation.graph, task) or now.noted(CALLS_STAND_ALONE))
        self._ran_here = self._is_retry = False
        self._retries = 0
        join_thread(self._place)

    async def run(self) -> Any:
        task, place = self._task, self._place
        with leaving_out_waits():
            entry = await (self._as_step() if self._is_step else self._as_calls())
        follow_route(self._now, place.invocation, task)
        if place.invocation.clock is not None and task.name != START:
            # So that the next checkpoint comes after those of the task's subgraphs.
            moment = await first_value(self._now, self._now.steps.name("ended"), moment_after())
            place.invocation.clock = max(place.invocation.clock, moment)
        ending = entry["ending"]
        if place.pauses:
            await place.pauses.settle(ending, entry["pauses"])
        if kind_of(ending) != COMMAND:
            pass_on(place.invocation, place.handed)
            return next((value for channel, value in task.writes if channel == RETURN), None)
        command = read(ending["value"])
        if not any(outward for outward, _, _ in place.handed):
            await follow(self._now, place, replace(command, graph=Command.PARENT))
        pass_on(place.invocation, place.handed)
        address = _checkpoint_ns_for_parent_command(task.config[CONF][CONFIG_KEY_CHECKPOINT_NS])
        raise ParentCommand(replace(command, graph=address))

    async def _as_step(self) -> Any:
        now, place = self._now, self._place
        earlier = [
            named(now, self._name, "try", each).steps.name(now.caller.agent, "step") for each in range(self._renewals)
        ]
        # A commit of its own is for code that may have effects of its own. In a thread, the checkpoint brings one.
        is_durable = (
            place.is_plain and place.invocation.clock is None and has_own_code(place.invocation.graph, self._task)
        )
        what = f"{place.invocation.speaker} runs {self._task.name}"
        try:
            with place.tries.taking_over(now, earlier):
                entry = await now.step(what, (), self._work, is_durable=is_durable)
        except Exception:
            place.tries.fail(self._name)
            raise
        self._task.writes.clear()
        self._task.writes.extend((channel, value) for channel, value in read(entry["writes"]))
        self._place.handed = [(outward, node, passport) for outward, node, passport in entry["handed"]]
        if not self._ran_here:
            apply_message_edits(self._task.input, read(entry.get("messages", [])))
            apply_edits(self._task.input, read(entry["edits"]))
        return entry

    async def _as_calls(self) -> Any:
        now, writes = self._now, self._task.writes
        entry = await self._ending(now, self._attempt)
        if kind_of(entry["ending"]) == INTERRUPT:  # Of calls that ask at once, any may be the first.
            return await first_value(now, now.steps.name("asked"), entry)
        # An edge may read a clock, and a deploy may add a node. A replay must go the way that the run went.
        route = written([list(write) for write in writes if is_route(write[0])], f"the route after {self._task.name}")
        others = [write for write in writes if not is_route(write[0])]
        first = read(await first_value(now, self._name, route))
        writes.clear()
        writes.extend([*others, *((channel, value) for channel, value in first)])
        if self._task.name != START:  # The input's ids have been kept already.
            await keep_ids(now, [value for _, value in others])
        return entry

    async def _ending(self, now: Stepping, attempt: Callable[[list[Any]], Awaitable[Any]]) -> dict[str, Any]:
        if (pauses := self._place.pauses) is None:
            return {"ending": await answered(now, attempt)}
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
        message_edits = MessageEdits(self._task.input)
        # A tool's changes would be lost, since it does not run again.
        undo = edits.undo if self._place.is_plain else lambda: None

        async def attempt(answers: list[Any]) -> Any:
            if answers:
                undo()
            return await self._attempt(answers)

        try:
            entry = await self._ending(in_graph(), attempt)
            entry |= {
                "writes": written([list(write) for write in self._task.writes], what),
                "edits": written(edits.made(), what),
                "messages": written(message_edits.made(), what),
                "handed": [list(each) for each in self._place.handed],
            }
        except BaseException:
            undo()
            raise
        self._ran_here = True
        return entry

    async def _attempt(self, answers: list[Any]) -> Any:
        now, self._is_retry = in_graph() if self._is_step else self._now, False
        proc = _EachTry(runnable_for(now, self._place), partial(self._one_try, now, answers))

        async def run() -> None:
            await self._native(replace(self._task, proc=proc))

        return await ending_of(run(), in_thread=self._place.pauses is not None)

    @contextmanager
    def _one_try(self, now: Stepping, answers: list[Any], config: RunnableConfig) -> Iterator[RunnableConfig]:
        """Every try, after an answer or under a `RetryPolicy`, names its calls alike, and owes those of the last."""
        steps, place, send = WatchedSteps(self._name), self._place, config[CONF][CONFIG_KEY_SEND]
        config, scope, command = self._begin_try(answers, config), replace(now, steps=steps), None

        def send_with_ids(writes: list[tuple[str, Any]]) -> None:
            graph = place.invocation.graph
            send([(key, with_ids(scope, graph, key, value)) for key, value in writes if key != RESUME])

        with ExitStack() as stack:
            for visit in (place.tries.visit, *([place.deeds.visit] if place.deeds else ())):
                scope = stack.enter_context(scope.again(visit))
            with (
                scope.entered(),
                holding(PLACE, place),
                holding(INVOCATION, place.invocation),
                _watching_timers(now),
            ):
                try:
                    yield patch_configurable(with_present_fields(config), {CONFIG_KEY_SEND: send_with_ids})
                except ParentCommand as raised:  # An ending like any other, which must leave nothing owed.
                    command = raised
                except Exception as error:
                    # The answer may be what the node choked on, and nothing has acted on it.
                    if (
                        place.last_answer
                        and place.last_answer[1] == steps.latest
                        and not isinstance(error, GraphBubbleUp)
                    ):
                        place.tries.fail(place.last_answer[0])
                    raise
        if command:
            raise command

    def _begin_try(self, answers: list[Any], config: RunnableConfig) -> RunnableConfig:
        place = self._place
        if self._is_retry:
            self._retries += 1
            place.tries.retry(self._now, fingerprint(self._name, "retry", self._renewals, self._retries))
        else:
            place.tries.begin()
        self._is_retry, place.handed, place.last_answer, place.calls_met = True, [], None, Counter()
        if place.pauses and place.deeds:
            place.deeds.begin_try()
            return place.pauses.for_try(config)
        place.calls_before = self._task.config[CONF][CONFIG_KEY_SCRATCHPAD].call_counter()
        return with_answers(config, answers)


class _EachTry(Runnable[Any, Any]):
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


def _watching_timers(now: Stepping) -> AbstractContextManager[None]:
    """So that a run that waits still wakes for a node's `wait_for`."""
    return now.live.own_timers.watched(with_threads=False) if isinstance(now, InRun) else nullcontext()
