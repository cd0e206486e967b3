"""The parts of CrewAI that would act unseen by the gate, or could not be picked up after a crash."""

from collections.abc import Mapping
from typing import Any

from crewai import Agent, BaseLLM, Crew
from crewai.agents.agent_executor import AgentExecutor

from pinfold.adapters.crewai.sources import Subject, agents_of, name_of, role_of
from pinfold.app.provider_tools import refuse_provider_tools
from pinfold.model.errors import Invalid

_KNOWLEDGE = "Search the sources from a tool."
_FILES = "Read and write files from a tool."
_SHARED = {
    "memory": "Turn it off, and save and recall from tools.",
    "knowledge_sources": _KNOWLEDGE,
    "knowledge": _KNOWLEDGE,
    "skills": "Put the instructions in a backstory, or return them from a tool.",
    "artifacts": _FILES,
    "checkpoint": "Remove it: a run resumes by itself.",
}
_AGENT = {
    **_SHARED,
    "allow_code_execution": "Run code from a tool.",
    "multimodal": "Look at images from a tool.",
    "mcps": "Pass the server's tools in `tools`.",
    "apps": "Pass the platform's tools in `tools`.",
    "a2a": "Reach the other agent from a tool, or with `pinfold.ask`.",
    "reasoning": "Use `Crew(planning=True)`, or make planning a task.",
    "planning": "Use `Crew(planning=True)`, or make planning a task.",
    "planning_config": "Use `Crew(planning=True)`, or make planning a task.",
}
_TASK = {"input_files": _FILES, "artifact": "Use `output_file`, or save it from a tool."}
_MODEL = {
    "builtin_tools": "Use tools of your own, which run only once the gate allows them.",
    "tool_search": "Turn it off: it is a tool that the provider runs.",
    "auto_chain": "Turn it off: each call carries the whole conversation.",
    "auto_chain_reasoning": "Turn it off: each call carries the whole conversation.",
}


def check_governable(subject: Subject) -> None:
    if isinstance(subject, Crew):
        where = f"the crew {name!r}" if (name := name_of(subject)) else "the crew"
        _check(where, subject, _SHARED)
        _check_models(where, subject)
        for task in subject.tasks:
            _check(f"the task {(task.name or task.description).strip()[:60]!r}", task, _TASK)
    for agent in agents_of(subject):
        where = f"the agent {role_of(agent)!r}"
        if not isinstance(agent, Agent) or agent.executor_class is not AgentExecutor:
            raise Invalid(
                f"{where} has a loop of its own, which Pinfold cannot govern",
                "Use a `crewai.Agent` with the usual executor, or list the other framework's agent in the app.",
            )
        _check(where, agent, _AGENT)
        _check_models(where, agent)


def check_model(where: str, model: BaseLLM, options: Mapping[str, Any]) -> None:
    """For a call that the user's code makes."""
    _check_model(where, model)
    if options.get("available_functions"):
        raise Invalid(
            f"a call of {where} has `available_functions`, which would run unseen by the gate",
            "Give them to an `Agent` as tools.",
        )


def _check_models(where: str, owner: Subject) -> None:
    for field in ("llm", "function_calling_llm", "manager_llm", "planning_llm"):
        _check_model(f"the {field} of {where}", vars(owner).get(field))


def _check_model(where: str, model: Any) -> None:
    """Refuses on loading what would be refused on its way out."""
    _check(where, model, _MODEL)
    # A class of the user's own may take any keyword, and need not send it.
    if isinstance(model, BaseLLM) and type(model).__module__.startswith("crewai."):
        refuse_provider_tools(where, {"model": model.model, **model.additional_params})


def _check(where: str, owner: Any, ways_out: Mapping[str, str]) -> None:
    fields = getattr(owner, "__dict__", {})  # Reading a deprecated field as an attribute would warn.
    for field, way_out in ways_out.items():
        if fields.get(field):
            raise Invalid(f"{where} has `{field}`, which Pinfold cannot govern or make durable", way_out)
