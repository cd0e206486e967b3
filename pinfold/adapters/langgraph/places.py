"""Where in which graph the running code is. LangGraph hands context variables on to its tasks and threads."""

from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from langgraph.pregel import Pregel
from langgraph.types import PregelExecutableTask

from pinfold.adapters.langgraph.tries import Tries
from pinfold.app.acting import Steps, acting
from pinfold.app.stepping import Stepping
from pinfold.model.canonical import fingerprint
from pinfold.swarm.in_run import InRun

if TYPE_CHECKING:
    from pinfold.adapters.langgraph.deeds import TaskDeeds
    from pinfold.adapters.langgraph.pauses import Pauses

Graph = Pregel[Any, Any, Any, Any]


@dataclass
class Invocation:
    """One invocation of a graph."""

    graph: Graph
    speaker: str
    """The name by which its model is known: the graph's own, or else that of the graph around it."""
    outer: "Place | None"
    known_as: str
    """To the task around it, in every turn of a thread."""
    handed: list[tuple[str, str]] = field(default_factory=list)
    """The node and passport of each handoff that was allowed, and has yet to be taken."""
    clock: int | None = None
    """If it has checkpoints in a thread: the time of the latest thing that it did, in microseconds."""
    sent_calls: tuple[int, dict[int, int]] | None = None
    """A step's number, and what `tool_nodes.twin_among_tasks` has worked out for it."""
    led_from: dict[str, str | None] = field(default_factory=dict)
    """For a node that a deploy has removed: the node whose only route led to it."""


@dataclass
class Place:
    """One task of a graph, which is mostly one run of a node."""

    invocation: Invocation
    task: PregelExecutableTask
    is_plain: bool
    """It is the user's own code, and not a tool node, an action, a subgraph or the entry."""
    granted: str | None
    """The passport to which a handoff to this node was allowed."""
    tries: Tries
    handed: list[tuple[bool, str, str]] = field(default_factory=list)
    """As in `Invocation`, after a flag that says whether the node is in the graph around this one."""
    last_answer: tuple[str, str | None] | None = None
    """The name of the latest model call, and the latest name that the task had taken by then."""
    calls_before: int = 0
    """How many `@task`s its earlier tries called."""
    deeds: "TaskDeeds | None" = None
    pauses: "Pauses | None" = None
    """Both only in a turn of a thread."""
    calls_under_way: list[str] = field(default_factory=list)
    given: dict[str, str] = field(default_factory=dict)
    """For a call that is named by its place: the digest of its arguments, by the text that stands for those."""
    calls_met: Counter[str] = field(default_factory=Counter)
    """In this try, by tool and intent."""
    flags: dict[str | None, bool] = field(default_factory=dict)
    """By the id of a call that middleware reviews: whether it needs an approval."""


INVOCATION: ContextVar[Invocation | None] = ContextVar("pinfold_invocation", default=None)
PLACE: ContextVar[Place | None] = ContextVar("pinfold_place", default=None)


class WatchedSteps(Steps):
    latest: str | None = None

    def number(self, *args: Any, **kwargs: Any) -> str:
        self.latest = name = super().number(*args, **kwargs)
        return name


def in_graph() -> Stepping:
    """For code that runs only under a governed graph."""
    return cast(Stepping, acting())


def named(now: Stepping, *name: Any) -> Stepping:
    """A scope that gives the same step names each time that it is made."""
    return replace(now, steps=Steps(fingerprint(*name)))


def renewals(name: str) -> int:
    """How often a `RetryPolicy` has had the step with this name taken anew."""
    return place.tries.renewals[name] if (place := PLACE.get()) else 0


async def first_value(now: Stepping, name: str, value: Any) -> Any:
    """The first value under this name. A run writes it with its next step, while a tool has to write it at once."""
    return now.note(name, value) if isinstance(now, InRun) else await now.remember(name, value)
