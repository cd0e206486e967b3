"""What an adapter does for its framework, and which adapter an object needs."""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import Invalid
from pinfold.model.settings import Settings

if TYPE_CHECKING:
    from pinfold.app.acting import Acting, Caller

# By the package that defines an object's class. Frameworks are slow to import, so only those in use are.
_ADAPTERS = {"agents": ("pinfold.adapters.openai_agents", "openai-agents")}
# A module that only the framework has, since a user's own package may well be called `agents`.
_PROOF = {"agents": "run_context"}
_PLAIN = ("pinfold.adapters.plain", "")


@dataclass(frozen=True)
class Finished:
    agent: str
    """The agent that gave the output."""
    output: Any
    details: Any = None


@dataclass(frozen=True)
class WorkerParts:
    """What an adapter adds to the Temporal worker."""

    plugins: Sequence[Any] = ()
    activities: Sequence[Callable[..., Any]] = ()
    converters: Mapping[str, Any] = field(default_factory=dict)
    """Payload converters, by the name of the activity whose input and result need them."""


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
    def name_of(agent: Any) -> str: ...

    @staticmethod
    @abstractmethod
    def tool_of(source: Any) -> Tool: ...

    @abstractmethod
    async def run(self, name: str, input: Any) -> Finished:
        """Runs inside the workflow, as the agent."""

    @abstractmethod
    def restore(self, name: str, finished: Finished) -> Any:
        """A run's result in the framework's usual shape."""

    def worker_parts(self, host: "Host") -> WorkerParts:
        return WorkerParts()


class Host(Protocol):
    """What a worker lends to an adapter's activities."""

    @property
    def settings(self) -> Settings: ...

    async def advice(self, agent: str) -> list[str]:
        """What to tell the agent's model. Raises `Denied` if the agent is stopped."""

    async def acting(self, caller: "Caller", step: str) -> "Acting":
        """For user code that runs in an activity."""


def adapters_in_use() -> list[type[Adapter]]:
    """Of the frameworks that are imported, since an app's code could start their agents without listing them."""
    return [_load(*found) for package, found in _ADAPTERS.items() if f"{package}.{_PROOF[package]}" in sys.modules]


def adapter_for(source: object) -> type[Adapter]:
    packages = [kind.__module__.partition(".")[0] for kind in type(source).__mro__]
    return _load(*next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), _PLAIN))


def _load(module: str, extra: str) -> type[Adapter]:
    try:
        adapter: type[Adapter] = importlib.import_module(module).ADAPTER
    except ModuleNotFoundError as error:
        raise Invalid(f"{error.name} is not installed", f"Install Pinfold with its `{extra}` extra.") from None
    return adapter
