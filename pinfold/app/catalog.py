"""An app's declarations, resolved: every agent with its adapter, and every tool that one can reach."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pinfold.app.adapter import Adapter, adapter_for, adapters_in_use
from pinfold.app.contexts import Contexts, is_context_class
from pinfold.app.facts import DeclaredFact, providers
from pinfold.app.resources import Factories, Resources
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.base import Frozen, Name, Names, Tags
from pinfold.model.calls import Safety
from pinfold.model.constitution import ToolRecord
from pinfold.model.errors import Invalid, nearest
from pinfold.model.identity import Tier
from pinfold.model.pins import Definition, Listing
from pinfold.model.times import Duration


class Member(Frozen):
    """An agent with a passport. What is None is left as the operator set it."""

    name: Name
    source: Any
    listens: bool = False
    tier: Tier | None = None
    roles: Names | None = None
    require_capability: bool | None = None


class DeclaredTool(Frozen):
    source: Any
    idempotent: bool | None = None
    read_only: bool | None = None
    timeout: Duration | None = None
    tags: Tags = ()

    def then(self, later: "DeclaredTool") -> "DeclaredTool":
        """A second declaration changes only the options that it gives."""
        return self.model_copy(update={name: getattr(later, name) for name in later.model_fields_set})

    @property
    def says_if_repeatable(self) -> bool:
        return self.idempotent is not None or self.read_only is not None


DECLARED_HERE: dict[Hashable, DeclaredTool] = {}
"""What the apps in this process say of their tools, for a call outside any run, which has no catalog."""


def safety_of(tool: Tool, catalog: "Catalog | None") -> Safety | None:
    """Whether this very code may be called again, whatever the swarm's record of its name says."""
    declared = catalog.declaration(tool) if catalog else DECLARED_HERE.get(Adapter.identity_of(tool.source))
    said = declared if declared and declared.says_if_repeatable else tool
    return "read_only" if said.read_only else "idempotent" if said.idempotent else None


@dataclass(frozen=True)
class Declarations:
    members: Mapping[str, Member]
    helpers: Sequence[object]
    tools: Sequence[DeclaredTool]
    facts: Sequence[DeclaredFact]
    model: str | StandIn | None
    context: type[Any] | None
    resources: Factories
    sessions: Callable[[str], Any] | None


class Catalog:
    def __init__(self, app: str, declared: Declarations) -> None:
        self.app = app
        self.members = declared.members
        self.resources = Resources(declared.resources)
        self.facts = providers(declared.facts, self.resources.names)
        self.sessions = declared.sessions
        self.pinned: Mapping[str, Definition] | None = None
        sources = [*(member.source for member in self.members.values()), *declared.helpers]
        self._adapters = {
            kind: kind(
                {name: member.source for name, member in self.members.items() if adapter_for(member.source) is kind},
                [helper for helper in declared.helpers if adapter_for(helper) is kind],
                list(self.members),
                declared.model,
            )
            for kind in dict.fromkeys([*map(adapter_for, sources), *adapters_in_use()])
        }
        self._made = [(adapter_for(each.source).tool_of(each.source), each) for each in declared.tools]
        self._declared: dict[Hashable, DeclaredTool] = {}
        for tool, each in self._made:
            self._declared[_identity(tool.source)] = (self.declaration(tool) or each).then(each)
        self._by_name([tool for adapter in self.adapters for tool in adapter.tools])
        classes = {
            name: _context_class(self.adapter(name).context_type(name), declared.context) for name in self.members
        }
        self.contexts = Contexts({name: kind for name, kind in classes.items() if kind}, self.resources.names)
        for adapter in self.adapters:
            adapter.check(self)

    @cached_property
    def listings(self) -> list[Listing]:
        """Read when first needed, since a client has no reason to ask servers for their tools."""
        return [listing for adapter in self.adapters for listing in adapter.listings()]

    def pin(self, definitions: Mapping[str, Definition]) -> None:
        """Of its servers' tools, the app now has only these, as they are defined here."""
        self.pinned = definitions
        for cached in ("tools", "_by_source"):
            vars(self).pop(cached, None)

    @cached_property
    def tools(self) -> dict[str, Tool]:
        """Until `pin` is called, servers' tools are as they list them, and no hint is trusted."""
        if (pinned := self.pinned) is None:
            pinned = {name: tool.without_annotations() for each in self.listings for name, tool in each.tools.items()}
        return self._by_name([tool for each in self.adapters for tool in (*each.tools, *each.remote_tools(pinned))])

    @cached_property
    def _by_source(self) -> dict[Hashable, Tool]:
        return {_identity(tool.source): tool for tool in self.tools.values()}

    def _by_name(self, reachable: Sequence[Tool]) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        # Declaring a function that a framework has made a tool of only sets that tool's options.
        found = {(tool.name, _identity(tool.source)) for tool in reachable}
        for tool in [*reachable, *(tool for tool, _ in self._made if (tool.name, _identity(tool.source)) not in found)]:
            first = tools.setdefault(tool.name, tool)
            if _identity(first.source) != _identity(tool.source) or first.parameters != tool.parameters:
                raise Invalid(
                    f"the app {self.app} has two different tools named {tool.name!r}",
                    "Rules know a tool by its name alone, so rename one.",
                )
        return tools

    @property
    def adapters(self) -> list[Adapter]:
        return list(self._adapters.values())

    def adapter(self, agent: str) -> Adapter:
        if agent not in self.members:
            raise Invalid(f"the app {self.app} has no agent named {agent!r}", nearest(agent, self.members))
        return self._adapters[adapter_for(self.members[agent].source)]

    def name_of(self, agent: object) -> str:
        """Takes one of the app's agents, or its name."""
        if isinstance(agent, str):
            self.adapter(agent)
            return agent
        for member in self.members.values():
            if member.source is agent:
                return member.name
        name = adapter_for(agent).name_of(agent) or f"this {type(agent).__name__}"
        raise Invalid(f"{name} is not an agent of the app {self.app}", "List it in `App`.")

    def tool(self, source: object) -> Tool:
        """Takes one of the app's tools, or its name."""
        if isinstance(source, Tool):
            return source
        if isinstance(source, str):
            if source not in self.tools:
                raise Invalid(f"the app {self.app} has no tool named {source[:128]!r}", nearest(source, self.tools))
            return self.tools[source]
        if tool := self._by_source.get(_identity(source)):
            return tool if tool.source is source else adapter_for(source).variant_of(tool, source)
        name = adapter_for(source).tool_of(source).name
        raise Invalid(
            f"{name} is not a tool of the app {self.app}",
            "Declare it with `app.tool`, or list its agent in `App(helpers=...)`.",
        )

    def declaration(self, tool: Tool) -> DeclaredTool | None:
        return self._declared.get(_identity(tool.source))

    def is_idempotent(self, tool: Tool) -> bool:
        """True of a read-only tool too."""
        return safety_of(tool, self) is not None

    def undeclared(self) -> list[str]:
        """The tools of which nobody has said whether they have effects. After a timeout, each is blocked."""
        return [
            name
            for name, tool in sorted(self.tools.items())
            if tool.is_run_by_worker
            and not self.is_idempotent(tool)
            and not ((declared := self.declaration(tool)) and declared.says_if_repeatable)
        ]

    def records(self) -> tuple[ToolRecord, ...]:
        records = []
        for name, tool in sorted(self.tools.items()):
            declared, safety = self.declaration(tool) or DeclaredTool(source=tool.source), safety_of(tool, self)
            record = ToolRecord.checked(
                f"the tool {name!r}",
                name=name,
                parameters=tool.parameters,
                idempotent=safety == "idempotent",
                read_only=safety == "read_only" or None,
                timeout=declared.timeout or tool.timeout,
                tags=declared.tags,
            )
            records.append(record)
        return tuple(records)


def _context_class(own: Any, declared: type[Any] | None) -> type[Any] | None:
    """An agent's own, unless the app declares a subclass of that."""
    return own if is_context_class(own) and not (declared and issubclass(declared, own)) else declared


def _identity(source: object) -> Hashable:
    return adapter_for(source).identity_of(source)
