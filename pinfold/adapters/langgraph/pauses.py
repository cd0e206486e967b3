"""`interrupt()` in a turn of a thread, where it ends the run, and a later run brings the answer.

LangGraph hands out a task's answers in the order of asking. Here a tool that has acted is not run again, and tools run
in any order, so each answer is kept for whoever asked for it: a call, or else the node itself.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINT_NS,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SCRATCHPAD,
    RESUME,
)
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.errors import GraphInterrupt, _mark_invalid_resume
from langgraph.pregel._loop import PregelLoop
from langgraph.types import PregelExecutableTask, _interrupt_id

from pinfold.adapters.langgraph.deeds import TaskDeeds
from pinfold.adapters.langgraph.endings import BAD_ANSWER, INTERRUPT, Asked, kind_of
from pinfold.adapters.langgraph.places import INVOCATION, PLACE
from pinfold.adapters.langgraph.values import read, written
from pinfold.model.errors import Invalid

# The graphs of one call are numbered apart from those of the next, which may run without it.
_GRAPHS_PER_CALL = 1000


def raise_if_asking(ending: Any, asker: str | None = None) -> None:
    if kind_of(ending) == INTERRUPT:
        asked = Asked(tuple(read(ending["interrupts"])))
        asked.asker = asker
        raise asked
    if kind_of(ending) == BAD_ANSWER:
        _mark_invalid_resume(error := Invalid(f"the answer does not fit: {ending['value']}", "Resume with another."))
        raise error


class Pauses:
    def __init__(self, task: PregelExecutableTask, deeds: TaskDeeds, taken: dict[str, Any]) -> None:
        self._task = task
        self._deeds = deeds
        self._taken = taken
        self._pad: PregelScratchpad = task.config[CONF][CONFIG_KEY_SCRATCHPAD]
        self._own: PregelScratchpad = self._pad
        self._given = list(self._pad.resume)
        last = deeds.pauses[-1].details if deeds.pauses else {"askers": []}
        self._askers: list[str | None] = last["askers"]
        """Who asked each of the task's questions. None is the node itself."""
        # Where the thread was paused outside Pinfold, only the order of asking tells.
        self._by_order = not self._askers or len(self._given) > len(self._askers)
        self._drawn: dict[int, str | None] = {}
        self._lists: list[tuple[str | None, list[Any], int]] = []
        slot = len(self._given)
        # A call's answer is taken at once, since a replay skips the call that would take it.
        is_for_a_call = slot < len(self._askers) and self._askers[slot] is not None and self._take() is not None
        self._is_spent = is_for_a_call and (last["is_direct"] or slot + 1 < len(self._askers))
        self._given += [taken[task.id]] if self._is_spent else []
        self._is_left = not self._is_spent

    def for_try(self, config: RunnableConfig) -> RunnableConfig:
        """Every try finds the task as the turn found it, and so gives its `@task`s and subgraphs the same ids."""
        self._lists, self._drawn, self._is_left = [], {}, not self._is_spent
        object.__setattr__(self._pad, "call_counter", itertools.count().__next__)
        self._own = self._pad_for(None, 0)
        resuming = self._task.config[CONF].get(CONFIG_KEY_RESUMING)
        config = patch_configurable(config, {CONFIG_KEY_SCRATCHPAD: self._own, CONFIG_KEY_RESUMING: resuming})
        if resuming is None:
            del config[CONF][CONFIG_KEY_RESUMING]
        return config

    def for_call(self, config: RunnableConfig, asker: str, number: int) -> RunnableConfig:
        if self._own is not config.get(CONF, {}).get(CONFIG_KEY_SCRATCHPAD):
            return config  # A call inside a call asks as that one.

        def draw() -> int:
            self._drawn[slot := self._own.interrupt_counter()] = asker
            return slot

        first_graph = number * _GRAPHS_PER_CALL
        if self._by_order:
            pad = replace(self._own, interrupt_counter=draw, subgraph_counter=itertools.count(first_graph).__next__)
        else:
            pad = self._pad_for(asker, first_graph)
        return patch_configurable(config, {CONFIG_KEY_SCRATCHPAD: pad})

    def state(self, ending: Any) -> dict[str, Any]:
        """For the journal, from which `settle` takes it."""
        new = [(asker, each) for asker, answers, before in self._lists for each in answers[before:]]
        given = [*self._given, *(each for _, each in new)]
        askers = [*self._askers[: len(self._given)], *(asker for asker, _ in new)]
        return {
            "given": written(given, "the answer"),
            "askers": [self._drawn.get(slot) for slot in range(len(given))] if self._by_order else askers,
            "took": self._task.id in self._taken,
            "answers": self._deeds.answers if kind_of(ending) == INTERRUPT else {},
        }

    async def settle(self, ending: Any, state: dict[str, Any]) -> None:
        """Leaves the loop as the task did when it ran, and raises if the task asked."""
        if state["took"]:
            self._take()
        if (given := read(state["given"])) and kind_of(ending) != BAD_ANSWER:
            self._task.writes.append((RESUME, given))
        if kind_of(ending) == INTERRUPT:
            namespace, interrupts = self._task.config[CONF][CONFIG_KEY_CHECKPOINT_NS], read(ending["interrupts"])
            own_ids = [_interrupt_id(namespace, slot) for slot in range(len(given) + 1)]
            direct = [each for each in interrupts if each.id in own_ids]
            for each in direct:
                each.id = own_ids[-1]
            asked = {"askers": [*state["askers"], ending["asker"]], "is_direct": bool(direct)}
            await self._deeds.keep_pause(asked | {"answers": state["answers"]})
            raise GraphInterrupt(tuple(interrupts))
        raise_if_asking(ending)

    def _pad_for(self, asker: str | None, first_graph: int) -> PregelScratchpad:
        def is_its(slot: int) -> bool:
            return self._by_order or slot >= len(self._askers) or self._askers[slot] == asker

        def get_null_resume(consume: bool = False) -> Any:
            if not (self._is_left and is_its(len(self._pad.resume))):
                return None
            if not consume:
                return self._taken.get(self._task.id, self._pad.get_null_resume(False))
            self._is_left = False
            return self._take()

        answers = [each for slot, each in enumerate(self._given) if is_its(slot)]
        self._lists.append((asker, answers, len(answers)))
        return replace(
            self._pad,
            resume=answers,
            get_null_resume=get_null_resume,
            interrupt_counter=itertools.count().__next__,
            subgraph_counter=itertools.count(first_graph).__next__,
        )

    def _take(self) -> Any:
        """LangGraph gives the turn's answer only once, and the task that got it may run again."""
        if (answer := self._pad.get_null_resume(True)) is not None:
            self._taken.setdefault(self._task.id, answer)
        return self._taken.get(self._task.id)


def task_known_as(task: PregelExecutableTask) -> str:
    """A `@task`, to its caller."""
    return f"task {task.path[2]} {task.name}"


def accept_push(native: Callable[..., Any], loop: PregelLoop, *args: Any, **kwargs: Any) -> Any:
    """A `@task` that ended in an earlier try gets its result from the journal, which also knows what it did."""
    pushed, invocation = native(loop, *args, **kwargs), INVOCATION.get()
    if pushed and invocation and invocation.clock is not None and pushed.id in loop._written_task_ids:
        pushed.writes.clear()
    if pushed and (caller := PLACE.get()) and caller.deeds:
        caller.deeds.come_to(task_known_as(pushed))
    return pushed
