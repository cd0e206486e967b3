"""What a user may hand to `App`: a crew, a `@CrewBase` project, or one agent."""

from functools import cache
from typing import Any

from crewai import Agent, Crew, Flow, Task
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.tools import BaseTool
from crewai.tools.agent_tools.ask_question_tool import AskQuestionTool
from crewai.tools.agent_tools.delegate_work_tool import DelegateWorkTool

from pinfold.model.errors import Invalid, nearest

Subject = Crew | Agent
DELEGATION_TOOLS = (DelegateWorkTool, AskQuestionTool)


def subject_of(source: Any) -> Subject:
    if isinstance(source, Subject):
        return source
    if issubclass(kind := source if isinstance(source, type) else type(source), Flow):
        raise flow_refusal(kind)
    if project := _project(source):
        if not callable(getattr(project, "crew", None)):
            raise Invalid(f"{type(project).__name__} has no method `crew`", "Give the `Crew` that it builds.")
        return subject_of(project.crew())  # CrewAI gives the same crew each time.
    raise Invalid(f"a {type(source).__name__} cannot be an agent", "Give a `Crew`, a `@CrewBase` class or an `Agent`.")


def flow_refusal(flow: type) -> Invalid:
    return Invalid(
        f"{flow.__name__} is a CrewAI Flow, whose steps Pinfold cannot make durable",
        "List its crews in the app, and kick them off from a plain agent or from the nodes of a LangGraph graph.",
    )


def name_of(subject: BaseAgent | Crew) -> str | None:
    if isinstance(subject, Crew):
        return subject.name if "name" in subject.model_fields_set else None
    return role_of(subject)


def role_of(agent: BaseAgent) -> str:
    """As it was written, before any inputs were filled in. YAML leaves a line break at its end."""
    return " ".join((agent._original_role or agent.role).split())


def member_of(source: Any, name: str) -> BaseAgent:
    """By its role, or in a project also by the name of its `@agent` method."""
    crew, project = subject_of(source), _project(source)
    if not isinstance(crew, Crew):
        raise Invalid(f"{role_of(crew)} is one agent, and has no members", "Declare it with `app.agent`.")
    methods = project.__crew_metadata__["original_agents"] if project else {}
    if name in methods:
        return getattr(project, name)()  # type: ignore[no-any-return]
    found = [agent for agent in agents_of(crew) if role_of(agent) == " ".join(str(name).split())]
    if len(found) > 1:
        raise Invalid(f"the crew has two members with the role {name!r}", "Give the one that you mean to `app.agent`.")
    if not found:
        known = [*methods, *map(role_of, agents_of(crew))]
        raise Invalid(f"the crew has no member with the role {name!r}", nearest(str(name), known))
    return found[0]


def agents_of(subject: Subject) -> list[BaseAgent]:
    """Every agent that work can reach."""
    found: dict[int, BaseAgent] = {}
    waiting: list[BaseAgent | None] = [subject] if isinstance(subject, Agent) else []
    if isinstance(subject, Crew):
        waiting = [*subject.agents, subject.manager_agent, *(task.agent for task in subject.tasks)]
        waiting += _coworkers([tool for task in subject.tasks for tool in task.tools or ()])
    while waiting:
        if (agent := waiting.pop(0)) and id(agent) not in found:
            found[id(agent)] = agent
            waiting += _coworkers(agent.tools or [])
    return list(found.values())


def tools_of(subject: Subject) -> list[BaseTool]:
    owners: list[Any] = [*agents_of(subject), *(subject.tasks if isinstance(subject, Crew) else ())]
    return [tool for owner in owners for tool in tools_in(owner)]


def tools_in(owner: BaseAgent | Task) -> list[BaseTool]:
    return [tool for tool in owner.tools or () if type(tool) not in DELEGATION_TOOLS]


def _coworkers(tools: list[Any]) -> list[BaseAgent]:
    return [agent for tool in tools if type(tool) in DELEGATION_TOOLS for agent in tool.agents]


def _project(source: Any) -> Any:
    if not getattr(source, "is_crew_class", False):
        return None
    return _only_instance(source) if isinstance(source, type) else source


@cache
def _only_instance(project: type) -> Any:
    """Each instance has agents of its own, and registers the project's hooks once more."""
    try:
        return project()
    except TypeError as error:
        raise Invalid(f"{project.__name__} cannot be built: {error}", "Give an instance of it.") from error
