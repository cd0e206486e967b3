"""Governed copies of a crew, made for one kickoff. The user's own objects are never changed."""

import copy
from functools import partial
from types import SimpleNamespace
from typing import Any

from crewai import Agent, BaseLLM, Crew, LLMGuardrail, Task
from crewai.agents.agent_builder.utilities.base_token_process import TokenProcess
from crewai.agents.tools_handler import ToolsHandler
from crewai.tasks.conditional_task import ConditionalTask
from crewai.tools import BaseTool
from crewai.utilities.llm_utils import create_llm
from crewai.utilities.planning_handler import CrewPlanner
from crewai.utilities.rpm_controller import RPMController

from pinfold.adapters.crewai import callbacks
from pinfold.adapters.crewai.cloning import copy_as, mixed
from pinfold.adapters.crewai.deploys import first_labels
from pinfold.adapters.crewai.governed import GovernedAgent, GovernedConverter, GovernedCrew, GovernedTask, gated
from pinfold.adapters.crewai.models import SteppedLLM
from pinfold.adapters.crewai.roster import Roster
from pinfold.adapters.crewai.sources import DELEGATION_TOOLS, Subject, agents_of, role_of
from pinfold.adapters.crewai.stand_in import StandInLLM
from pinfold.adapters.crewai.work import Seat, now

# CrewAI keeps each task's output in one database in the user's home, and empties it at every kickoff.
_NO_REPLAY_LOG: Any = SimpleNamespace(reset=lambda: None, update=lambda *_: None)


class Copier:
    def __init__(self, roster: Roster, subject: Subject | None = None) -> None:
        self._roster = roster
        members = agents_of(subject) if subject else []
        roles = first_labels(now(), now().steps.name("roles"), list(map(role_of, members))) if members else []
        self._first_roles = dict(zip(map(id, members), roles, strict=True))
        self._agents: dict[int, GovernedAgent] = {}
        self._crew_model: Any = None

    def crew(self, source: Crew) -> GovernedCrew:
        self._crew_model = vars(source)["function_calling_llm"]
        labels = first_labels(now(), now().steps.name("tasks"), [task.name or task.key for task in source.tasks])
        tasks = {
            id(task): self._task(task, label, source.task_callback)
            for task, label in zip(source.tasks, labels, strict=True)
        }
        for task in tasks.values():
            if isinstance(task.context, list):
                task.context = [tasks.get(id(earlier), earlier) for earlier in task.context]
        guarded = False
        for each in reversed(source.tasks):  # A task's output flows into those after it.
            guarded = guarded or bool(each._guardrail or each._guardrails or each.human_input)
            tasks[id(each)]._guarded = guarded
        crew = copy_as(
            GovernedCrew,
            source,
            agents=[self.agent(agent) for agent in source.agents],
            tasks=[tasks[id(task)] for task in source.tasks],
            manager_agent=source.manager_agent and self.agent(source.manager_agent),
            manager_llm=source.manager_llm and self.model(source.manager_llm, "Crew Manager"),
            planning_llm=self._planning_model(source),
            function_calling_llm=None,
            task_callback=None,
            before_kickoff_callbacks=callbacks.before_kickoff(source),
            after_kickoff_callbacks=[partial(callbacks.after_kickoff, source.after_kickoff_callbacks)],
            stream=False,
            cache=False,
            max_rpm=None,
        )
        crew._govern, crew._task_output_handler = self.agent, _NO_REPLAY_LOG
        return crew

    def lone_agent(self, source: Agent) -> GovernedAgent:
        agent = self.agent(source)
        agent.step_callback = partial(callbacks.after_step, source.step_callback)
        return agent

    def agent(self, source: Any) -> GovernedAgent:
        if isinstance(source, GovernedAgent):
            return source
        if id(source) in self._agents:
            return self._agents[id(source)]
        passport, role = self._roster.passport_of(source), role_of(source)
        seat = Seat.of_passport(passport) if passport else Seat(role, None, self._first_roles.get(id(source), role))
        parser = vars(source)["function_calling_llm"] or self._crew_model
        agent = self._agents[id(source)] = copy_as(
            GovernedAgent,
            source,
            # The rate limit moves into the step, so that a restart does not wait again for calls that it skips.
            llm=self.model(source.llm, seat.name, source._rpm_controller, seat.first_name),
            function_calling_llm=parser and self.model(parser, seat.name, None, seat.first_name),
            max_rpm=None,
            # A cached result would reach the model without the gate's being asked.
            cache=False,
            cache_handler=None,
            tools_handler=ToolsHandler(),
            # Large results would go to temporary files, which a restart loses.
            use_better_compaction=False,
            agent_executor=None,
            tools_results=[],
            security_config=source.security_config.model_copy(),
        )
        agent._seat, agent._busy, agent._rpm_controller = seat, False, None
        agent._token_process, agent._tool_failures, agent._times_executed = TokenProcess(), [], 0
        agent.tools = self._tools(source.tools)
        return agent

    def _task(self, source: Task, label: str, crews_callback: Any) -> GovernedTask:
        task = copy_as(
            GovernedTask,
            source,
            agent=source.agent and self.agent(source.agent),
            tools=self._tools(source.tools),
            callback=partial(callbacks.after_task, source.callback, crews_callback),
            converter_cls=source.converter_cls and mixed(GovernedConverter, source.converter_cls),
            output=None,
            processed_by_agents=set(),
            retry_count=0,
        )
        if isinstance(task, ConditionalTask) and task.condition:
            task.condition = partial(callbacks.condition, task.condition, label)
        task.guardrail = task._guardrail = source._guardrail and self._guardrail(source._guardrail)
        task.guardrails = task._guardrails = [self._guardrail(each) for each in source._guardrails]
        task._guardrail_retry_counts, task._label = {}, label
        return task

    def _tools(self, tools: list[Any] | None) -> list[BaseTool]:
        return gated([self._delegation(tool) if type(tool) in DELEGATION_TOOLS else tool for tool in tools or ()])

    def _delegation(self, tool: Any) -> Any:
        return tool.model_copy(update={"agents": [self.agent(agent) for agent in tool.agents]})

    def _guardrail(self, source: Any) -> Any:
        if not isinstance(source, LLMGuardrail):
            return source
        guardrail = copy.copy(source)
        guardrail.llm = self.model(source.llm, "Guardrail Agent")
        return guardrail

    def _planning_model(self, source: Crew) -> SteppedLLM | None:
        planner = CrewPlanner([], source.planning_llm)
        return self.model(planner.planning_agent_llm, "Task Execution Planner") if source.planning else None

    def model(self, own: Any, speaker: str, limiter: RPMController | None = None, first_name: str = "") -> SteppedLLM:
        replacement = self._roster.model
        if replacement is None or isinstance(replacement, str):
            model = create_llm(replacement or own)
        else:
            model = StandInLLM.of(replacement, self._role_of)
        assert isinstance(model, BaseLLM), "CrewAI gives every agent a model"
        return SteppedLLM.of(model, speaker, first_name or speaker, limiter)

    def _role_of(self, name: str) -> str:
        return next((agent.role for agent in self._agents.values() if agent._seat.name == name), name)
