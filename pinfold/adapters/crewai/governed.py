"""How a governed crew, task and agent differ from CrewAI's own. Only a kickoff's copies are of these classes."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import chain
from types import SimpleNamespace
from typing import Any

from crewai import Agent, Crew, LLMGuardrail, Task, TaskOutput
from crewai.agents.tools_handler import ToolsHandler
from crewai.tools import BaseTool
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.utilities.converter import Converter
from pydantic import BaseModel, PrivateAttr

from pinfold.adapters.crewai import callbacks
from pinfold.adapters.crewai.cloning import copy_as
from pinfold.adapters.crewai.patching import hook, overriding
from pinfold.adapters.crewai.people import pass_unreviewed
from pinfold.adapters.crewai.sources import DELEGATION_TOOLS
from pinfold.adapters.crewai.timing import within_time
from pinfold.adapters.crewai.tools import GatedTool
from pinfold.adapters.crewai.work import Conversation, Seat, Voice, Work, current_work, handed, now, settle, working
from pinfold.app.stepping import Stepping
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Denied, LimitExceeded


@overriding
class GovernedConverter(Converter):
    def _create_instructor(self) -> Any:
        """CrewAI's would build a client of its own, and go round the agent's model."""

        def to_json() -> str:
            answer = self.llm.call(self._build_messages(), response_model=self.model)
            return self._coerce_response_to_pydantic(answer).model_dump_json()

        return SimpleNamespace(to_json=to_json)


@overriding
class GovernedAgent(Agent):
    _seat: Seat = PrivateAttr()
    _busy: bool = PrivateAttr()
    """This copy serves one execution."""

    def execute_task(self, task: Task, context: str | None = None, tools: list[BaseTool] | None = None) -> Any:
        if self._busy:
            return super().execute_task(task, context, tools)
        work = current_work()
        if isinstance(task, GovernedTask):
            work.begin_attempt(context)
            result = _execute_afresh(self, task, context, tools)
            if not task.human_input:
                pass_unreviewed()
            return result
        request = {"task": task.description, "context": context}
        result = coworker = settle(_take_on(self._seat, now(), work.speaker, request))
        if not isinstance(coworker, str):
            own = Conversation(coworker.steps.name("conversation"))
            with working(replace(work, speaker=self._seat.name, voice=None, conversation=own), coworker):
                result = _execute_afresh(self, task, context, tools)
        work.conversation.tell("coworker", self._seat.first_name, request, str(result))
        return result

    def create_agent_executor(self, tools: list[BaseTool] | None = None, task: Task | None = None) -> None:
        if self._busy:
            super().create_agent_executor(tools, task)

    @staticmethod
    def get_output_converter(llm: Any, text: str, model: type[BaseModel], instructions: str) -> Converter:
        return GovernedConverter(llm=llm, text=text, model=model, instructions=instructions)

    def _execute_and_build_output(self, *args: Any, **kwargs: Any) -> Any:
        current_work().begin_attempt()
        return super()._execute_and_build_output(*args, **kwargs)

    def _guard_kickoff_output(self, output: Any, *args: Any, **kwargs: Any) -> Any:
        own: Any = self.guardrail
        functions = [LLMGuardrail(own, self.llm) if isinstance(own, str) else own] if own else []  # type: ignore[arg-type]
        for guardrail in callbacks.Guardrail.all_due(functions, self.guardrail_max_retries):
            self.guardrail = guardrail.of_agent
            try:
                output = super()._guard_kickoff_output(output, *args, **kwargs)
            except ValueError as refused:
                guardrail.blamed(refused)
                raise
        return output

    def _check_execution_error(self, e: Exception, task: Task) -> None:
        if current_work().calls.made:
            raise e  # Starting over, the model would not know what it has done.
        super()._check_execution_error(e, task)

    def _execute_with_timeout(self, task_prompt: str, task: Task, timeout: int) -> Any:
        late = TimeoutError(f"the task of {self._seat.name} timed out after {timeout} seconds (`max_execution_time`)")
        work = partial(self._execute_without_timeout, task_prompt, task)
        return within_time(timeout, work, late)


@overriding
class GovernedTask(Task):
    _guarded: bool = PrivateAttr()
    _label: str = PrivateAttr()
    """By which the run first knew it."""
    _due: Iterator[callbacks.Guardrail] = PrivateAttr()

    def execute_sync(self, agent: Any = None, context: str | None = None, tools: Any = None) -> TaskOutput:
        with _turn_of(self, agent):
            return super().execute_sync(agent, context, tools)

    def execute_async(self, agent: Any = None, context: str | None = None, tools: Any = None) -> Future[TaskOutput]:
        with _turn_of(self, agent):
            return super().execute_async(agent, context, tools)

    def _execute_task_async(self, agent: Any, context: str | None, tools: Any, future: Future[TaskOutput]) -> None:
        try:
            super()._execute_task_async(agent, context, tools, future)
        except BaseException as error:  # CrewAI would wait for this task for ever.
            future.set_exception(error)

    def _post_agent_execution(self, agent: Any) -> None:
        """Leaves CrewAI one guardrail if any is due, and in its place runs them all."""
        super()._post_agent_execution(agent)
        rest = callbacks.Guardrail.all_due(
            filter(None, [*self._guardrails, self._guardrail]), self.guardrail_max_retries
        )
        first = next(rest, None)
        self._due = chain([first], rest) if first else rest
        self._guardrails, self._guardrail = [], first.of_task if first else None

    def _invoke_guardrail_function(
        self, task_output: TaskOutput, agent: Any, tools: Any, guardrail: Any, guardrail_index: int | None = None
    ) -> TaskOutput:
        for index, each in enumerate(self._due):
            place = index if index or self.guardrails else None
            task_output = super()._invoke_guardrail_function(task_output, agent, tools, each.of_task, place)
        return task_output


@overriding
class GovernedCrew(Crew):
    _govern: Callable[[Any], GovernedAgent] = PrivateAttr()

    def _create_manager_agent(self) -> None:
        super()._create_manager_agent()
        self.manager_agent = self._govern(self.manager_agent)


def guard() -> None:
    hook(BaseAgentTool, "_execute", _delegate)


def gated(tools: list[BaseTool] | None) -> list[BaseTool]:
    """Delegation is gated where the coworker takes it on."""
    return [tool if type(tool) in DELEGATION_TOOLS else GatedTool.of(tool) for tool in tools or ()]


def _delegate(native: Callable[..., str], tool: BaseAgentTool, /, agent_name: Any, *args: Any, **kwargs: Any) -> str:
    """A model's recorded answer names a coworker by the role that it had then."""
    if isinstance(agent_name, str) and tool.agents and all(isinstance(each, GovernedAgent) for each in tool.agents):
        roles = {each._seat.first_name: each.role for each in reversed(tool.agents) if isinstance(each, GovernedAgent)}
        wanted = tool.sanitize_agent_name(agent_name)
        found = next((name for name, role in roles.items() if tool.sanitize_agent_name(role) == wanted), None)
        meant = now().note(fingerprint("coworker", current_work().conversation.last_turn, wanted), found)
        if meant != found:
            agent_name = roles.get(meant, "")
    return native(tool, agent_name, *args, **kwargs)


async def _take_on(seat: Seat, giver: Stepping, source: str, request: dict[str, Any]) -> Stepping | str:
    """Delegated work, or a question. A refusal is the answer."""
    scope = giver.within("delegation", seat.first_name, request)
    try:
        return await handed(scope, source, seat, json.dumps(request, ensure_ascii=False))
    except (Denied, LimitExceeded) as refusal:
        return str(refusal)


def _execute_afresh(agent: GovernedAgent, task: Task, context: str | None, tools: list[BaseTool] | None) -> Any:
    """On a copy. An agent's second task at once would fail by the luck of timing, which no restart could repeat."""
    own = {"tools": gated(agent.tools), "tools_handler": ToolsHandler(), "tools_results": []}
    fresh = copy_as(GovernedAgent, agent, id=agent.id, **own)
    fresh._busy, fresh.step_callback = True, partial(callbacks.after_step, agent.step_callback)
    result = fresh.execute_task(task, context, gated(tools))
    agent._last_messages = fresh.last_messages
    return result


def _turn_of(task: GovernedTask, agent: GovernedAgent) -> AbstractContextManager[None]:
    """Tasks start in order, on the crew's own thread. Each takes the work over from those that it follows."""
    kickoff, scope = current_work().kickoff, now().within("task")
    seat = replace(agent._seat, passport=agent._seat.passport or kickoff.passport)
    if task.async_execution:
        givers = kickoff.holders
        kickoff.in_background.append(seat)
    else:
        givers, kickoff.holders, kickoff.in_background = kickoff.in_background or kickoff.holders, [seat], []
    request = json.dumps({"task": task.description}, ensure_ascii=False)
    for giver in dict.fromkeys(givers):
        if giver.passport != seat.passport:
            settle(handed(_under(scope, giver), giver.name, seat, request, task._label))
    conversation = Conversation(scope.steps.name("conversation", task._label, seat.first_name))
    voice = Voice(task._guarded) if kickoff.heard else None
    return working(Work(kickoff, seat.name, voice, conversation), _under(scope, seat))


def _under(agent: Stepping, seat: Seat) -> Stepping:
    return agent.as_agent(seat.passport) if seat.passport and seat.passport != agent.caller.agent else agent
