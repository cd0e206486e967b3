"""The adapter itself: which crews and agents an app has, and how one is run."""

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from crewai import Crew

from pinfold.adapters.crewai import entrances, privacy, results, sources, tools
from pinfold.adapters.crewai.refusals import check_governable
from pinfold.adapters.crewai.roster import Roster
from pinfold.app.acting import Acting
from pinfold.app.adapter import Finished
from pinfold.app.stand_in import StandIn
from pinfold.app.threads import invoke
from pinfold.app.tools import Tool
from pinfold.workflows.paced import PacedAdapter


class CrewAIAdapter(PacedAdapter):
    framework = "crewai"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        self._subjects = {name: sources.subject_of(source) for name, source in members.items()}
        listed = [*self._subjects.values(), *map(sources.subject_of, helpers)]
        for subject in listed:
            check_governable(subject)
        self.roster = Roster(self._subjects, listed, model)
        self.tools = [tools.tool_of(tool) for subject in listed for tool in sources.tools_of(subject)]

    @staticmethod
    def name_of(agent: Any) -> str | None:
        return sources.name_of(sources.subject_of(agent))

    @staticmethod
    def part_of(source: Any, name: str) -> Any:
        return sources.member_of(source, name)

    @staticmethod
    def tool_of(source: Any) -> Tool:
        return tools.tool_of(source)

    @staticmethod
    def identity_of(tool: Any) -> Hashable:
        return tools.identity_of(tool)

    async def body(self, name: str, input: Any) -> Finished:
        subject = self._subjects[name]
        if isinstance(subject, Crew):
            given: Any = _inputs(input)
        else:
            given = input if isinstance(input, str) else json.dumps(input, ensure_ascii=False)
        return results.finished(name, await invoke(entrances.kick_off, subject, given))

    def restore(self, name: str, finished: Finished) -> Any:
        return results.restore(self._subjects[name], finished)


def _inputs(input: Any) -> dict[str, Any] | None:
    if input is None or isinstance(input, dict):
        return input
    with suppress(TypeError, ValueError, RecursionError):
        # The command line gives every input as text.
        if isinstance(parsed := json.loads(input), dict):
            return {"input": input, **parsed}
    return {"input": input}


def _roster_for(now: Acting) -> Roster:
    adapters = now.catalog.adapters if now.catalog else []
    ours = (adapter.roster for adapter in adapters if isinstance(adapter, CrewAIAdapter))
    return next(ours, None) or Roster({}, [], adapters[0].model if adapters else None)


privacy.opt_out()
entrances.guard(_roster_for)
