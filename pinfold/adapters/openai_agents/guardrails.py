"""An agent's input and output guardrails run as activities, since they often call a model or a service."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar

from agents import Agent, GuardrailFunctionOutput, InputGuardrail, OutputGuardrail, RunContextWrapper
from pydantic_core import to_jsonable_python
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from pinfold.activities.failures import to_failure
from pinfold.activities.heartbeat import heartbeating
from pinfold.adapters.openai_agents.edits import edited
from pinfold.adapters.openai_agents.results import output_schema, typed_output
from pinfold.app.acting import Acting, Caller
from pinfold.app.adapter import Host
from pinfold.app.threads import invoke
from pinfold.model.base import Frozen
from pinfold.model.changes import Changes
from pinfold.model.errors import Invalid, PinfoldError, error_text
from pinfold.workflows.display import summary

G = TypeVar("G", InputGuardrail[Any], OutputGuardrail[Any])
Stage = Literal["input", "output"]
logger = logging.getLogger("pinfold")


class GuardrailUse(Frozen):
    agent: str
    stage: Stage
    index: int
    value: Any
    text: str | None = None
    """What the model wrote, if the value is a structured output that was read from it."""
    caller: Caller
    step: str


class GuardrailAnswer(Frozen):
    tripped: bool
    info: Any = None
    changes: Changes = ()
    edit: tuple[Any, Any] | None = None
    """The value before and after, if the guardrail changed it in place."""


class _Lent(InputGuardrail[Any]):
    """Another agent's, which already runs as an activity."""


class GuardrailActivities:
    def __init__(self, agents: Mapping[str, Agent[Any]], host: Host) -> None:
        self._agents = agents
        self._host = host

    @activity.defn(name="check_guardrail")
    async def check(self, use: GuardrailUse) -> GuardrailAnswer:
        agent = self._agents[use.agent]
        function = _of(agent, use.stage)[use.index].guardrail_function
        value = typed_output(agent, use.value, use.text) if use.stage == "output" else use.value
        try:
            inside = await self._host.acting(use.caller, use.step)
            before, judged = inside.snapshot(), to_jsonable_python(value, by_alias=True)
            with heartbeating(), inside.entered():
                answer = await invoke(function, RunContextWrapper(inside.caller.context), agent, value)
            changes = inside.changes_since(before)
        except PinfoldError as error:
            raise to_failure(error) from None
        except Exception as error:  # It may be a passing fault of a service, and is tried again.
            if activity.info().attempt == 1:
                logger.warning("A guardrail of %s raised an error", use.agent, exc_info=error)
            raise ApplicationError(error_text(error), category=ApplicationErrorCategory.BENIGN) from None
        info = to_jsonable_python(answer.output_info, fallback=str)
        left = to_jsonable_python(value, by_alias=True)
        edit = None if left == judged else (judged, left)
        return GuardrailAnswer(tripped=answer.tripwire_triggered, info=info, changes=changes, edit=edit)


def make_durable(governed: Agent[Any], agent: Agent[Any], known: Mapping[str, Agent[Any]], caller: Acting) -> None:
    """Gives the governed copy of an agent guardrails that run as activities."""
    read: list[tuple[Any, str]] = []
    if agent.output_guardrails and (schema := output_schema(agent)):

        def validate_json(json_str: str) -> Any:
            read[:] = [(schema.validate_json(json_str), json_str)]
            return read[0][0]

        governed.output_type = noting = copy.copy(schema)
        noting.validate_json = validate_json  # type: ignore[method-assign]
    where = (known, agent.name, caller, read)
    governed.input_guardrails = [_durable(each, "input", *where) for each in agent.input_guardrails]
    governed.output_guardrails = [_durable(each, "output", *where) for each in agent.output_guardrails]


def guarded_as(named: Agent[Any], agent: Agent[Any], known: Mapping[str, Agent[Any]], caller: Acting) -> Agent[Any]:
    """For an agent that takes a turn in the place of `named`, whose input guardrails then come before its own."""
    lent = [each for each in named.input_guardrails if each not in agent.input_guardrails]
    durable = [_Lent(**vars(_durable(each, "input", known, named.name, caller, []))) for each in lent]
    guarded = copy.copy(agent)
    guarded.input_guardrails = [*durable, *agent.input_guardrails]
    return guarded


def _durable(
    guardrail: G,
    stage: Stage,
    agents: Mapping[str, Agent[Any]],
    owner: str,
    caller: Acting,
    read: list[tuple[Any, str]],
) -> G:
    if isinstance(guardrail, _Lent):
        return guardrail
    name, settings = guardrail.get_name(), caller.settings
    known = _of(agents[owner], stage) if owner in agents else []
    index = next((index for index, each in enumerate(known) if each is guardrail), None)
    if index is None:
        raise Invalid(
            f"the worker does not know the guardrail {name} of {owner}", "List the agent in `App(helpers=...)`."
        )

    async def check(context: RunContextWrapper[Any], _: Agent[Any], value: Any) -> GuardrailFunctionOutput:
        plain, now = to_jsonable_python(value, by_alias=True), caller.with_context(context.context)
        step = caller.steps.name("guardrail", owner, stage, index, plain)
        use = GuardrailUse(
            agent=owner,
            stage=stage,
            index=index,
            value=plain,
            text=next((text for output, text in read if output is value), None),
            # As in a tool, what it does cannot wait for an approval.
            caller=now.with_caller(stream=False, idempotency_key=step).packed(),
            step=step,
        )
        answer = await workflow.execute_activity_method(
            GuardrailActivities.check,
            use,
            summary=summary("The guardrail {} checks the {} of {}", name, stage, owner),
            start_to_close_timeout=settings.model_timeout,
            heartbeat_timeout=settings.heartbeat_timeout,
            retry_policy=RetryPolicy(maximum_attempts=settings.model_attempts),
        )
        now.adopt(answer.changes)
        if answer.edit:
            edited(value, *answer.edit)
        return GuardrailFunctionOutput(output_info=answer.info, tripwire_triggered=answer.tripped)

    return replace(guardrail, guardrail_function=check, name=name)


def _of(agent: Agent[Any], stage: Stage) -> list[Any]:
    return agent.input_guardrails if stage == "input" else agent.output_guardrails
