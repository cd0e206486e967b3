"""Where in which graph the running code is. LangGraph hands context variables on to its tasks and threads."""

from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from langgraph.pregel import Pregel
from langgraph.types import PregelExecutableTask

from pinfold.app.acting import Steps, acting
from pinfold.app.stepping import Stepping
from pinfold.model.canonical import fingerprint

if TYPE_CHECKING:
    from pinfold.adapters.langgraph.deeds import TaskDeeds
    from pinfold.adapters.langgraph.pauses import Pauses

Graph = Pregel[Any, Any, Any, Any]


@dataclass
class Visit:
    """One invocation of a graph."""

    graph: Graph
    speaker: str
    """The name by which its model is known: the graph's own, or else that of the graph around it."""
    outer: "Place | None"
    handed: list[tuple[str, str]] = field(default_factory=list)
    """The node and passport of each handoff that was allowed, and has yet to be taken."""
    clock: int | None = None
    """If it has checkpoints in a thread: the time of the latest thing that it did, in microseconds."""
    sent_calls: tuple[int, dict[int, int]] | None = None
    """A step's number, and what `tool_nodes.twin_among_tasks` has worked out for it."""


@dataclass
class Place:
    """One task of a graph, which is mostly one run of a node."""

    visit: Visit
    task: PregelExecutableTask
    is_step: bool
    """If not, it runs again on every replay, and its calls are steps by themselves."""
    granted: str | None
    """The passport to which a handoff to this node was allowed."""
    failures: Counter[str]
    """By the name of a call. A retry of the node takes the same names, and only a call that failed is made anew."""
    handed: list[tuple[bool, str, str]] = field(default_factory=list)
    """As in `Visit`, after a flag that says whether the node is in the graph around this one."""
    last_answer: str | None = None
    """The name of the latest model call."""
    calls_before: int = 0
    """How many `@task`s its earlier tries called."""
    deeds: "TaskDeeds | None" = None
    pauses: "Pauses | None" = None
    """Both only in a turn of a thread."""
    calls_under_way: list[str] = field(default_factory=list)
    calls_ended: dict[str, Any] = field(default_factory=dict)
    """By name, the context that has the call's changes, and must not get them again in a later try."""
    calls_met: Counter[str] = field(default_factory=Counter)
    """In this try, by tool and intent."""
    flags: dict[str | None, bool] = field(default_factory=dict)
    """By the id of a call that middleware reviews: whether it needs an approval."""


VISIT: ContextVar[Visit | None] = ContextVar("pinfold_visit", default=None)
PLACE: ContextVar[Place | None] = ContextVar("pinfold_place", default=None)


class WatchedSteps(Steps):
    latest: str | None = None

    def name(self, *intent: Any) -> str:
        self.latest = name = super().name(*intent)
        return name


def in_graph() -> Stepping:
    """For code that runs only under a governed graph."""
    return cast(Stepping, acting())


def named(now: Stepping, *name: Any) -> Stepping:
    """A scope that gives the same step names each time that it is made."""
    return replace(now, steps=Steps(fingerprint(*name)))


def failures() -> Counter[str]:
    return place.failures if (place := PLACE.get()) else Counter()
