"""An app: the agents, tools and capabilities that a module declares."""

import inspect
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack, overload

from pinfold.app.adapter import Adapter, adapter_for
from pinfold.app.catalog import DECLARED_HERE, Catalog, Declarations, DeclaredTool, Member
from pinfold.app.contexts import is_context_class
from pinfold.app.facts import DeclaredFact
from pinfold.app.grants import GrantOptions, terms
from pinfold.app.late_imports import refuse_late_imports
from pinfold.app.resources import Factories
from pinfold.app.stand_in import StandIn
from pinfold.model.capability import Scope, Terms
from pinfold.model.constitution import Manifest
from pinfold.model.errors import Invalid

T = TypeVar("T")
_SEVERAL = (list, tuple, set)


class AgentOptions(TypedDict, total=False):
    name: str
    """Of its passport. By default the agent's own name, or the app's if it has none."""
    listens: bool
    """Each envelope in its inbox starts a run."""
    tier: str
    roles: Iterable[str]
    require_capability: bool


class ToolOptions(TypedDict, total=False):
    read_only: bool
    """It changes nothing, so its outcome is never unknown. `False` says that it does have effects."""
    idempotent: bool
    """Running it twice with one `current().idempotency_key` does no harm, so it may run again after a crash."""
    timeout: str | timedelta
    tags: Iterable[str]


class FactOptions(TypedDict, total=False):
    name: str
    """What rules call it, under `context.facts`. By default the function's own name."""
    timeout: str | timedelta


class App:
    def __init__(
        self,
        name: str,
        agents: Iterable[object] = (),
        *,
        tools: Iterable[object] = (),
        helpers: Iterable[object] = (),
        facts: Iterable[Callable[..., Any]] = (),
        constitution: str | Path | None = None,
        engine: str | Path | None = None,
        model: str | StandIn | None = None,
        context: type[Any] | None = None,
        resources: Factories | None = None,
        sessions: Callable[[str], Any] | None = None,
    ) -> None:
        """Declares an app. Its name is also its Temporal task queue.

        Each of `agents` gets a passport. An agent that one of them hands off to, or uses as a tool, acts under that
        one's passport unless it is listed too. `helpers` are further such agents, which code starts by itself.

        Each of `facts` looks up something that rules can then read, such as who owns an order.

        `constitution` and `engine` default to `constitution.cedar` and `engine.yaml`, beside the calling module.
        `model` replaces every agent's own.

        `context` is the class of a run's context, where the agents' definitions do not say. Each worker opens
        `resources` once. `sessions` takes a session's name, and gives a store of your own for its history.
        """
        if context is not None and not is_context_class(context):
            raise Invalid(f"{context!r} cannot be the class of a context", "Give a dataclass or a pydantic model.")
        if sessions is not None and not callable(sessions):
            raise Invalid("`sessions` is not a function", "Give one that takes a session's name, and gives its store.")
        self.name = Manifest.checked("the app", app=name, agents=(), listeners=(), tools=()).app
        folder = _callers_folder()
        self.constitution = _beside(folder, constitution, "constitution.cedar")
        self.engine = _beside(folder, engine, "engine.yaml")
        self.grants: dict[tuple[str, str], Terms] = {}
        self._members: dict[str, Member] = {}
        self._tools: list[DeclaredTool] = []
        self._facts = [DeclaredFact(source=each) for each in facts]
        self._helpers = list(helpers)
        self._model = model
        self._context = context
        self._resources = dict(resources or {})
        self._sessions = sessions
        for agent in agents:
            self.agent(agent)
        for tool in tools:
            self.tool(tool)

    @overload
    def agent(self, agent: T, /, **options: Unpack[AgentOptions]) -> T: ...
    @overload
    def agent(self, /, **options: Unpack[AgentOptions]) -> Callable[[T], T]: ...
    def agent(self, agent: Any = None, /, **options: Unpack[AgentOptions]) -> Any:
        """Gives an agent a passport, or sets its options. Also a decorator, for an `async def`."""
        if agent is None:
            return lambda decorated: self.agent(decorated, **options)
        earlier_name = self._name_of(agent)
        name, earlier = options.get("name", earlier_name), self._members.get(earlier_name)
        if name in self._members and self._members[name].source is not agent:
            raise Invalid(
                f"the app {self.name} has two different agents named {name!r}",
                'Rename one, or declare it with `app.agent(AGENT, name="NAME")`.',
            )
        kept = dict(self._members.pop(earlier_name)) if earlier and earlier.source is agent else {}
        self._members[name] = Member.checked(
            f"the agent {name!r}", **{**kept, **options, "name": name, "source": agent}
        )
        return agent

    def member(self, crew: object, role: str, /, **options: Unpack[AgentOptions]) -> Any:
        """Gives one member of a crew a passport of its own. The others act under the crew's."""
        return self.agent(adapter_for(crew).part_of(crew, role), **options)

    def action(self, owner: object, name: str | list[str], /, **options: Unpack[ToolOptions]) -> Any:
        """Makes a graph's node a gated tool that does not run twice, or sets the options of an MCP server's tool.

        Takes one name, or a list.
        """
        if isinstance(name, _SEVERAL):
            return [self.action(owner, each, **options) for each in name]
        return self.tool(adapter_for(owner).part_of(owner, name), **options)

    @overload
    def tool(self, tool: T, /, **options: Unpack[ToolOptions]) -> T: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[T], T]: ...
    def tool(self, tool: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Declares a function as a tool, or sets the options of a framework's tool. Also a decorator.

        Takes one tool, or a list. Declaring a tool again keeps the options that are not given.
        """
        if tool is None:
            return lambda decorated: self.tool(decorated, **options)
        for source in tool if isinstance(tool, _SEVERAL) else [tool]:
            self._tools.append(declared := DeclaredTool.checked("the tool", source=source, **options))
            identity = Adapter.identity_of(source)
            DECLARED_HERE[identity] = DECLARED_HERE.get(identity, declared).then(declared)
        return tool

    @overload
    def fact(self, provider: T, /, **options: Unpack[FactOptions]) -> T: ...
    @overload
    def fact(self, /, **options: Unpack[FactOptions]) -> Callable[[T], T]: ...
    def fact(self, provider: Any = None, /, **options: Unpack[FactOptions]) -> Any:
        """Declares a function whose answer rules can read, or sets its options. Also a decorator."""
        if provider is None:
            return lambda decorated: self.fact(decorated, **options)
        self._facts.append(DeclaredFact.checked("the fact", source=provider, **options))
        return provider

    def grant(self, agent: object, name: str, scope: Scope, **options: Unpack[GrantOptions]) -> None:
        """Declares a capability for one of the app's agents. Applying a change supersedes the one of the same name."""
        subject = agent if isinstance(agent, str) else self._name_of(agent)
        if (subject, name) in self.grants:
            raise Invalid(f"{subject} is granted two capabilities named {name!r}", "Rename one.")
        self.grants[subject, name] = terms(subject, scope, options, name)

    def catalog(self, model: str | StandIn | None = None) -> Catalog:
        """Resolves what has been declared so far. Raises `Invalid` for anything that cannot be governed."""
        refuse_late_imports()
        declared = Declarations(
            members=dict(self._members),
            helpers=self._helpers,
            tools=self._tools,
            facts=self._facts,
            model=model or self._model,
            context=self._context,
            resources=self._resources,
            sessions=self._sessions,
        )
        catalog = Catalog(self.name, declared)
        for subject, _ in self.grants:
            catalog.name_of(subject)
        return catalog

    def _name_of(self, agent: object) -> str:
        own = adapter_for(agent).name_of(agent)
        return next((name for name, member in self._members.items() if member.source is agent), own or self.name)


def _callers_folder() -> Path:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    file = frame and frame.f_globals.get("__file__")
    return Path(file).resolve().parent if file else Path.cwd()


def _beside(folder: Path, given: str | Path | None, usual_name: str) -> Path | None:
    if given is not None:
        return folder / given
    return folder / usual_name if (folder / usual_name).exists() else None
