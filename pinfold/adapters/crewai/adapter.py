"""The adapter itself: which crews and agents an app has, and how one is run."""

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from crewai import Crew, Process

from pinfold.adapters import internals
from pinfold.adapters.crewai import direct_calls, entrances, governed, hooks, privacy, results, sources, tools, usage
from pinfold.adapters.crewai.refusals import check_governable
from pinfold.adapters.crewai.roster import Roster
from pinfold.app.acting import acting
from pinfold.app.adapter import Adapter, Finished
from pinfold.app.catalog import Catalog
from pinfold.app.context_values import unmarked
from pinfold.app.stand_in import StandIn
from pinfold.app.threads import invoke
from pinfold.app.tools import Tool
from pinfold.model.content import plain_json
from pinfold.swarm import typed_values


class CrewAIAdapter(Adapter, typed_values.TakesTypes):
    framework = "crewai"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        internals.check(internals.CREWAI)  # Again, for the providers that have been imported since.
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

    @staticmethod
    def variant_of(recorded: Tool, source: Any) -> Tool:
        return tools.tool_of(source)

    def notes(self, catalog: Catalog) -> list[str]:
        """CrewAI gives a task its member's tools, and the manager does the task."""
        notes = []
        for name, crew in self._subjects.items():
            if not (isinstance(crew, Crew) and crew.process is Process.hierarchical):
                continue
            manager = (crew.manager_agent and self.roster.passport_of(crew.manager_agent)) or name
            tasks = [task for task in crew.tasks if task.agent and self.roster.passport_of(task.agent)]
            if lent := sorted({tools.tool_of(tool).name for task in tasks for tool in sources.tools_in(task)}):
                notes.append(
                    f"{name}: its manager can call members' tools itself, under the passport {manager}: "
                    f"{', '.join(lent)}. Forbid that, or give those tasks no `agent`."
                )
        return notes

    async def run(self, name: str, input: Any) -> Finished:
        subject, carried = self._subjects[name], typed_values.given(input)
        input = carried.json
        if isinstance(subject, Crew):
            # Only `before_kickoff` computes with the inputs. CrewAI fills placeholders from JSON and nothing else.
            if subject.before_kickoff_callbacks:
                input = _with_types(input, carried.value())
            context = plain_json(unmarked(acting().snapshot()), "the context", acting().settings)
            given: Any = _with_context(_inputs(input), context)
        else:
            given = input if isinstance(input, str) else json.dumps(input, ensure_ascii=False)
        return results.finished(name, await invoke(entrances.kick_off, subject, given))

    def restore(self, name: str, finished: Finished) -> Any:
        return results.restore(self._subjects[name], finished)


def _with_types(plain: Any, value: Any) -> Any:
    """A model or a dataclass gives its fields as the inputs, as its JSON does."""
    if isinstance(plain, dict) and not isinstance(value, dict):
        return {name: getattr(value, name, part) for name, part in plain.items()}
    return value


def _inputs(input: Any) -> dict[str, Any] | None:
    if input is None or isinstance(input, dict):
        return input
    with suppress(TypeError, ValueError, RecursionError):
        # The command line gives every input as text.
        if isinstance(parsed := json.loads(input), dict):
            return {"input": input, **parsed}
    return {"input": input}


def _with_context(inputs: dict[str, Any] | None, context: Any) -> dict[str, Any] | None:
    """The context wins, since the application sets it, while an end user may have written the input."""
    return {**(inputs or {}), **context} if isinstance(context, dict) and context else inputs


privacy.opt_out()
entrances.guard()
direct_calls.guard()
governed.guard()
hooks.guard()
usage.guard()
