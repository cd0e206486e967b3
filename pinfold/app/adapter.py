"""What an adapter does for its framework, and which adapter an object needs."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pinfold.app import mcp_clients
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import Invalid
from pinfold.model.importing import imported
from pinfold.model.pins import Definition, Listing

if TYPE_CHECKING:
    from pinfold.app.catalog import Catalog


@dataclass(frozen=True)
class _Framework:
    adapter: str
    extra: str
    packages: tuple[str, ...]
    proof: str
    """A module that only the framework has, since a user's own package may well be called `agents`."""


_TEMPORAL = _Framework("pinfold.adapters.temporal", "", (), "")
ACTIVITY_MARK = "__temporal_activity_definition"
"""Where `activity.defn` keeps the name of an activity, for which Temporal has no public accessor."""
# Frameworks are slow to import, so only those in use are.
_FRAMEWORKS = (
    _Framework("pinfold.adapters.openai_agents", "openai-agents", ("agents",), "agents.run_context"),
    _Framework(
        "pinfold.adapters.langgraph", "langgraph", ("langgraph", "langchain_core", "langchain"), "langgraph.pregel"
    ),
    _Framework("pinfold.adapters.crewai", "crewai", ("crewai",), "crewai.crew"),
    _TEMPORAL,
)
_PLAIN = _Framework("pinfold.adapters.plain", "", (), "")


@dataclass(frozen=True)
class Finished:
    agent: str
    """The agent that gave the output."""
    output: Any
    details: Any = None
    last: Any = None
    """A little JSON for the session's next turn, should that continue with the last agent."""
    context: Any = None
    """As the run left it. Set for `restore`, and not by an adapter."""


class Adapter(ABC):
    framework: ClassVar[str]

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        """Raises `Invalid` for whatever it cannot govern. `passports` names the app's agents of every framework."""
        self.members = members
        self.passports = passports
        self.model = model
        self.tools: list[Tool] = []
        """Those that its agents can reach."""

    @staticmethod
    @abstractmethod
    def name_of(agent: Any) -> str | None:
        """None for an agent that has no name of its own. Raises `Invalid` for what cannot be an agent."""

    @staticmethod
    @abstractmethod
    def tool_of(source: Any) -> Tool: ...

    @staticmethod
    def identity_of(tool: Any) -> Hashable:
        """Equal for objects that are one tool to the rules."""
        # A bound method is a new object each time that it is looked up.
        return id(getattr(tool, "__self__", None)), id(getattr(tool, "__func__", tool))

    @staticmethod
    def variant_of(recorded: Tool, source: Any) -> Tool:
        """What to run for an object that is the `recorded` tool to the rules, but may have settings of its own."""
        return recorded

    @abstractmethod
    async def run(self, name: str, input: Any) -> Finished:
        """Runs the agent on the worker. It runs again when the run resumes, and must then come to the same effects."""

    @abstractmethod
    def restore(self, name: str, finished: Finished) -> Any:
        """A run's result in the framework's usual shape."""

    @staticmethod
    def part_of(source: Any, name: str) -> Any:
        """A crew's member or a graph's node, as an object that can be declared an agent or a tool."""
        raise Invalid(f"a {type(source).__name__} has no members or nodes", "Give a crew, or a compiled graph.")

    def check(self, catalog: "Catalog") -> None:
        """Raises `Invalid` for what cannot be governed, given the rest of the app."""
        mcp_clients.refuse_own_retries(self.tools, catalog.is_idempotent)

    def context_type(self, name: str) -> type[Any] | None:
        """The class that the agent's own definition gives its context."""
        return None

    def has_own_history(self, name: str, catalog: "Catalog") -> bool:
        """Whether a store of the user's holds the agent's conversations, each under its session's bare name."""
        return False

    def check_start(self, name: str) -> None:
        """On the client. Raises `Invalid` for an agent of which no run can be started."""
        return

    def written_input(self, name: str, input: Any) -> Any:
        """On the client: a framework's own kind of input, in a form that can be written as JSON."""
        return input

    def listings(self) -> list[Listing]:
        """What each of its agents' servers lists now. It blocks."""
        return mcp_clients.listings_in(self.tools)

    def remote_tools(self, pinned: Mapping[str, Definition]) -> list[Tool]:
        """The listed tools that are in `pinned`, as they are there. It blocks."""
        return []

    def notes(self, catalog: "Catalog") -> list[str]:
        """What whoever applies the app should know, such as which of its code is not gated."""
        return []

    def serving(self) -> AbstractAsyncContextManager[None]:
        """Held for as long as a worker may run its agents."""
        return nullcontext()


def adapters_in_use() -> list[type[Adapter]]:
    """Of the frameworks that are imported, since an app's code could start their agents without listing them."""
    return [_load(framework) for framework in _FRAMEWORKS if framework.proof in sys.modules]


def framework_proved_by(module: str) -> str | None:
    return next((framework.packages[0] for framework in _FRAMEWORKS if framework.proof == module), None)


def adapter_for(source: object) -> type[Adapter]:
    """By the package that defines the object's class, or that class's own."""
    for kind in (*type(source).__mro__, type(type(source))):
        for framework in _FRAMEWORKS:
            if any(f"{kind.__module__}.".startswith(f"{each}.") for each in (*framework.packages, framework.adapter)):
                return _load(framework)
    return _load(_TEMPORAL if hasattr(source, ACTIVITY_MARK) else _PLAIN)


def _load(framework: _Framework) -> type[Adapter]:
    try:
        adapter: type[Adapter] = imported(framework.adapter).ADAPTER
    except ModuleNotFoundError as error:
        advice = f"Install Pinfold with its `{framework.extra}` extra."
        raise Invalid(f"{error.name} is not installed", advice) from None
    return adapter
