"""Every way to set CrewAI to work. While an agent is acting each is governed or refused, and otherwise left alone."""

import inspect
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from typing import Any

from crewai import Agent, Crew
from crewai.agent.spreadsheet_inputs import no_spreadsheet_urls
from crewai.agents.agent_executor import AgentExecutor
from crewai.core.providers.human_input import set_provider
from crewai.events.listeners.tracing.utils import set_suppress_tracing_messages
from crewai.flow.runtime import Flow
from crewai.lite_agent import LiteAgent
from crewai.utilities.agent_utils import is_inside_event_loop
from pydantic_core import to_jsonable_python

from pinfold.adapters.crewai.copying import Copier
from pinfold.adapters.crewai.governed import GovernedAgent, GovernedCrew
from pinfold.adapters.crewai.models import SteppedLLM
from pinfold.adapters.crewai.patching import hook
from pinfold.adapters.crewai.people import DurableFeedback
from pinfold.adapters.crewai.refusals import check_governable
from pinfold.adapters.crewai.roster import roster_of
from pinfold.adapters.crewai.sources import DELEGATION_TOOLS, Subject, flow_refusal, name_of
from pinfold.adapters.crewai.tools import GatedTool
from pinfold.adapters.crewai.work import Seat, handed, kicked_off, now, on_thread
from pinfold.app.acting import Steps
from pinfold.app.stepping import Stepping, stepping
from pinfold.app.strays import stepping_for
from pinfold.app.threads import blocking
from pinfold.model.errors import Invalid

_FILE_OPTIONS = ("input_files", "from_checkpoint", "artifact")


def guard() -> None:
    """On the classes, since code may kick off any crew, and CrewAI's hooks let the work go on if they fail."""
    for kind in (Crew, Agent):
        hook(kind, "kickoff", _kickoff)
        hook(kind, "kickoff_async", _kickoff_async)
        hook(kind, "akickoff", _kickoff_async)
    _checking(AgentExecutor, ("invoke", "invoke_async"), _check_executor)
    _checking(Flow, ("kickoff", "kickoff_async"), _check_flow)
    _checking(LiteAgent, ("kickoff",), _refuse_lite_agent)


def kick_off(subject: Subject, given: Any) -> Any:
    """Runs the run's own crew with its inputs, or its one agent on a message. It blocks."""
    caller = now()
    first = caller.note("the run's crew", caller.steps.name("within", *_kickoff_intent(_wording(subject), given)))
    return _on_copy(replace(caller, steps=Steps(first)), subject, lambda copy: copy.kickoff(given))


def _kick_off_in_code(subject: Subject, given: Any, start: Callable[[Any], Any]) -> Any:
    caller, wording = now(), _wording(subject)
    if label := roster_of(caller).label_of(subject, caller):
        wording = caller.note(f"the crew {label}", wording)
    return _on_copy(caller.within(*_kickoff_intent(wording, given)), subject, start)


def _wording(subject: Subject) -> list[str | None]:
    return [name_of(subject), subject.key]


def _kickoff_intent(wording: list[str | None], given: Any) -> tuple[Any, ...]:
    return "kickoff", *wording, to_jsonable_python(given, fallback=repr)


def _on_copy(agent: Stepping, subject: Subject, start: Callable[[Any], Any]) -> Any:
    check_governable(subject)
    roster = roster_of(agent)
    # Starting a crew or an agent that has a passport of its own is a handoff to it, however it is started.
    if (passport := roster.passport_of(subject)) and passport != agent.caller.agent:
        agent = blocking(handed(agent, agent.caller.agent, Seat.of_passport(passport), ""))
    set_provider(DurableFeedback())
    set_suppress_tracing_messages(True)
    # CrewAI would download any spreadsheet that a task links to.
    with kicked_off(agent, guarded=isinstance(subject, Agent) and bool(subject.guardrail)), no_spreadsheet_urls():
        copier = Copier(roster, subject)
        return start(copier.crew(subject) if isinstance(subject, Crew) else copier.lone_agent(subject))


def _is_ours(subject: Any) -> bool:
    """A governed copy, or an agent that CrewAI has built around one's model to plan or to check a guardrail."""
    return isinstance(subject, GovernedCrew | GovernedAgent) or isinstance(getattr(subject, "llm", None), SteppedLLM)


def _kickoff(native: Callable[..., Any], subject: Subject, /, *args: Any, **kwargs: Any) -> Any:
    if not stepping_for("`kickoff`") or _is_ours(subject):
        return native(subject, *args, **kwargs)
    if is_inside_event_loop():
        if isinstance(subject, Agent):
            return on_thread(_kickoff, native, subject, *args, **kwargs)  # As in CrewAI, it is then awaited.
        raise Invalid("a crew was kicked off from async code without waiting", "Use `await crew.akickoff(...)`.")
    options = inspect.signature(native).bind(subject, *args, **kwargs).arguments
    if refused := next(filter(options.get, _FILE_OPTIONS), None):
        raise Invalid(f"a kickoff has `{refused}`, which Pinfold cannot govern or make durable", "Use a tool.")
    if isinstance(subject, Crew) and subject.stream:
        raise Invalid(
            "the crew has `stream`, and code that kicks it off cannot be given its chunks durably",
            "Turn it off, and start the run with `stream=True`.",
        )
    given = options.get("inputs" if isinstance(subject, Crew) else "messages")
    return copy_context().run(_kick_off_in_code, subject, given, lambda copy: native(copy, *args, **kwargs))


async def _kickoff_async(native: Callable[..., Any], subject: Subject, /, *args: Any, **kwargs: Any) -> Any:
    if not stepping_for("`kickoff`"):
        return await native(subject, *args, **kwargs)
    return await on_thread((Crew if isinstance(subject, Crew) else Agent).kickoff, subject, *args, **kwargs)


def _checking(kind: type, methods: tuple[str, ...], check: Callable[[Any], None]) -> None:
    def checked(native: Callable[..., Any], target: Any, /, *args: Any, **kwargs: Any) -> Any:
        if stepping():
            check(target)
        return native(target, *args, **kwargs)

    for method in methods:
        hook(kind, method, checked)


def _check_executor(executor: AgentExecutor) -> None:
    """The last line: whatever led here, an agent's loop starts only if its model and all its tools are governed."""
    tools = [tool for tool in executor.original_tools if type(tool) not in (GatedTool, *DELEGATION_TOOLS)]
    if tools or not isinstance(executor.llm, SteppedLLM):
        raise Invalid(
            f"the agent {executor.agent and name_of(executor.agent)!r} would work ungoverned",
            "Start it with `crew.kickoff` or `agent.kickoff`.",
        )


def _check_flow(flow: Any) -> None:
    if not getattr(flow, "is_crewai_internal", False):
        raise flow_refusal(type(flow))


def _refuse_lite_agent(agent: LiteAgent) -> None:
    raise Invalid(f"{agent.role!r} is a LiteAgent, which Pinfold cannot govern", "Use `Agent.kickoff`.")
