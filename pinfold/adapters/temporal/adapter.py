"""The declaration of an agent that has no body: the user's own workflows decide which of its tools to call."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from pinfold.adapters.temporal.tools import GatedActivity, function_of
from pinfold.app.adapter import Adapter, Finished
from pinfold.app.catalog import Catalog
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import Invalid


class Activities:
    def __init__(self, agent: str, activities: Iterable[Callable[..., Any]]) -> None:
        """An agent, named `agent`, whose tools are Temporal activities. A method needs no instance here."""
        if not isinstance(agent, str) or not isinstance(activities, Iterable) or isinstance(activities, str):
            raise Invalid("`Activities` takes a name and a list", 'Write Activities("AGENT", [ACTIVITY, ...]).')
        self.agent = agent
        self.activities = tuple(activities)


class TemporalAdapter(Adapter):
    framework = "temporal"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        if helpers:
            raise Invalid("activities cannot be a helper", "List `Activities` among the app's agents.")
        self.gated: dict[str, tuple[str, GatedActivity]] = {}
        """Each activity with its agent, by the name that Temporal knows."""
        for agent, member in members.items():
            for activity in map(GatedActivity, member.activities):
                if (owner := self.gated.setdefault(activity.name, (agent, activity))[0]) != agent:
                    raise Invalid(
                        f"the activity {activity.name} is a tool of both {owner} and {agent}",
                        "A workflow names only the activity, so give it to one of them.",
                    )
                self.tools.append(activity.tool)

    @staticmethod
    def name_of(agent: Any) -> str:
        if not isinstance(agent, Activities):
            raise Invalid(
                f"the activity {GatedActivity(agent).name} cannot be an agent",
                'Make it the tool of one, with `pinfold.Activities("AGENT", [ACTIVITY])`.',
            )
        return agent.agent

    @staticmethod
    def tool_of(source: Any) -> Tool:
        return GatedActivity(source).tool

    @staticmethod
    def identity_of(tool: Any) -> Hashable:
        return Adapter.identity_of(function_of(tool))

    @staticmethod
    def variant_of(recorded: Tool, source: Any) -> Tool:
        return GatedActivity(source).tool

    def check(self, catalog: Catalog) -> None:
        if listener := next((name for name in self.members if catalog.members[name].listens), None):
            raise Invalid(f"{listener} is a set of activities, so mail can start no run of it", "Leave `listens` out.")

    def check_start(self, name: str) -> NoReturn:
        raise _has_no_body(name)

    async def run(self, name: str, input: Any) -> NoReturn:
        raise _has_no_body(name)

    def restore(self, name: str, finished: Finished) -> Any:
        return finished.output

    def notes(self, catalog: Catalog) -> list[str]:
        notes = [f"The activities of {agent} are gated only on a worker with `WorkerPlugin`." for agent in self.members]
        for name, (_, activity) in self.gated.items():
            notes += (f"Rules cannot read the argument {each} of {name}, given its type." for each in activity.opaque)
        return notes


def _has_no_body(name: str) -> Invalid:
    return Invalid(
        f"{name} is a set of activities, so there is nothing to run",
        "Start one of your own workflows, on a worker with `pinfold.WorkerPlugin`.",
    )
