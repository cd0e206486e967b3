"""Every way to set CrewAI to work. While an agent is acting each is governed or refused, and otherwise left alone."""

import asyncio
import contextvars
import functools
from collections.abc import Callable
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
from pinfold.adapters.crewai.people import DurableFeedback
from pinfold.adapters.crewai.refusals import check_governable
from pinfold.adapters.crewai.roster import Roster
from pinfold.adapters.crewai.sources import DELEGATION_TOOLS, Subject, flow_refusal, name_of
from pinfold.adapters.crewai.tools import GatedTool
from pinfold.adapters.crewai.work import Abandoned, Kickoff, Seat, Work, handed, now, working
from pinfold.app.acting import Acting
from pinfold.app.stepping import Stepping, stepping
from pinfold.app.threads import blocking, invoke
from pinfold.model.errors import Invalid, RunFailed

_roster_for: Callable[[Acting], Roster]


def guard(roster_for: Callable[[Acting], Roster]) -> None:
    """On the classes, since code may kick off any crew, and CrewAI's hooks let the work go on if they fail."""
    global _roster_for
    _roster_for = roster_for
    for kind in (Crew, Agent):
        _governing(kind)
    _checking(AgentExecutor, ("invoke", "invoke_async"), _check_executor)
    _checking(Flow, ("kickoff", "kickoff_async"), _check_flow)
    _checking(LiteAgent, ("kickoff",), _refuse_lite_agent)


def kick_off(subject: Subject, given: Any) -> Any:
    """Runs a crew with its inputs, or one agent on a message, as the agent that is acting. It blocks."""
    return _on_copy(subject, given, lambda copy: copy.kickoff(given))


def _on_copy(subject: Subject, given: Any, start: Callable[[Any], Any]) -> Any:
    try:
        return contextvars.copy_context().run(_run, subject, given, start)
    except Abandoned as abandoned:
        raise abandoned.error from None
    except SystemExit as exit:  # CrewAI's answer to a full context window, which would stop the worker.
        raise RunFailed(str(exit)) from None


def _run(subject: Subject, given: Any, start: Callable[[Any], Any]) -> Any:
    check_governable(subject)
    roster = _roster_for(now())
    agent = blocking(_enter(now(), subject, roster.passport_of(subject), given))
    passport = agent.caller.agent
    kickoff, copier = Kickoff(passport, [Seat(passport, passport)]), Copier(roster)
    set_provider(DurableFeedback())
    set_suppress_tracing_messages(True)
    try:
        # CrewAI would download any spreadsheet that a task links to.
        with working(Work(kickoff, passport), agent), no_spreadsheet_urls():
            return start(copier.crew(subject) if isinstance(subject, Crew) else copier.agent(subject))
    finally:
        kickoff.close()


async def _enter(caller: Stepping, subject: Subject, passport: str | None, given: Any) -> Stepping:
    """Starting a crew or an agent that has a passport of its own is a handoff to it, however it is started."""
    scope = caller.within("kickoff", name_of(subject), subject.key, to_jsonable_python(given, fallback=repr))
    if passport in (None, caller.caller.agent):
        return scope
    return await handed(scope, caller.caller.agent, Seat(str(passport), passport), "")


def _is_ours(subject: Any) -> bool:
    """A governed copy, or an agent that CrewAI has built around one's model to plan or to check a guardrail."""
    return isinstance(subject, GovernedCrew | GovernedAgent) or isinstance(getattr(subject, "llm", None), SteppedLLM)


def _governing(kind: Any) -> None:
    own_kickoff, first = kind.kickoff, "inputs" if kind is Crew else "messages"

    @functools.wraps(own_kickoff)
    def kickoff(self: Subject, *args: Any, **kwargs: Any) -> Any:
        if not stepping() or _is_ours(self):
            return own_kickoff(self, *args, **kwargs)
        if is_inside_event_loop():
            if kind is Agent:
                return invoke(kickoff, self, *args, **kwargs)  # As in CrewAI, it is then awaited.
            raise Invalid("a crew was kicked off from async code without waiting", "Use `await crew.akickoff(...)`.")
        later = (
            ("input_files", "from_checkpoint")
            if kind is Crew
            else ("response_format", "input_files", "from_checkpoint")
        )
        options = {**dict(zip(later, args[1:], strict=False)), **kwargs}
        if refused := next(
            (name for name in ("input_files", "from_checkpoint", "artifact") if options.get(name)), None
        ):
            raise Invalid(f"a kickoff has `{refused}`, which Pinfold cannot govern or make durable", "Use a tool.")
        return _on_copy(self, args[0] if args else kwargs.get(first), lambda copy: own_kickoff(copy, *args, **kwargs))

    def awaited(own: Any) -> Any:
        @functools.wraps(own)
        async def kickoff_async(self: Subject, *args: Any, **kwargs: Any) -> Any:
            if not stepping():
                return await own(self, *args, **kwargs)
            return await invoke(kickoff, self, *args, **kwargs)

        return kickoff_async

    kind.kickoff, kind.kickoff_async, kind.akickoff = kickoff, awaited(kind.kickoff_async), awaited(kind.akickoff)


def _checking(kind: type, methods: tuple[str, ...], check: Callable[[Any], None]) -> None:
    def checked(own: Any) -> Any:
        @functools.wraps(own)
        def when_sync(self: Any, *args: Any, **kwargs: Any) -> Any:
            if stepping():
                check(self)
            return own(self, *args, **kwargs)

        @functools.wraps(own)
        async def when_async(self: Any, *args: Any, **kwargs: Any) -> Any:
            return await when_sync(self, *args, **kwargs)

        return when_async if asyncio.iscoroutinefunction(own) else when_sync

    for method in methods:
        setattr(kind, method, checked(getattr(kind, method)))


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
