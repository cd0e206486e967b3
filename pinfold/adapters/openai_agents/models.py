"""An agent's model as the SDK's loop sees it: each call is a step, and goes to the real model at most once."""

import importlib
import json
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, cast

from agents import (
    Agent,
    Model,
    ModelResponse,
    ModelSettings,
    MultiProvider,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Usage,
    UserError,
)
from agents.models._retry_runtime import provider_managed_retries_disabled
from agents.models.openai_provider import shared_http_client
from openai import APIError, OpenAIError
from pydantic import TypeAdapter

from pinfold.adapters.openai_agents.hosted import Offer, is_hosted
from pinfold.adapters.openai_agents.results import output_item, raw_json
from pinfold.adapters.openai_agents.stand_in import StandInModel
from pinfold.adapters.openai_agents.streaming import no_run_streamed, streamed
from pinfold.adapters.openai_agents.turns import Turns, WatchedSteps
from pinfold.app.acting import acting, holding
from pinfold.app.call_ids import unused_id
from pinfold.app.model_attempts import current_attempt
from pinfold.app.provider_tools import Offered
from pinfold.app.stand_in import StandIn
from pinfold.app.stepping import Say, Stepping
from pinfold.model.content import is_deeper
from pinfold.model.conversations import conversation_digest
from pinfold.model.errors import Invalid
from pinfold.model.settings import MAX_SAFE_DEPTH
from pinfold.swarm.in_run import direct_of

_FAILED = ("Error getting response", "Error streaming response")
_IS_ASKING: ContextVar[bool] = ContextVar("pinfold_openai_asking", default=False)
_USAGE = TypeAdapter(Usage)

# Otherwise LiteLLM fetches these from its makers, the first as soon as it is imported.
for _name in ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"):
    os.environ.setdefault(_name, "True")


class Models:
    """Finds the model that answers an agent. An app's `replacement` answers all of them."""

    def __init__(self, replacement: str | StandIn | None) -> None:
        self.provider = MultiProvider()
        """For runs that bring none, which so share its client."""
        self._replacement = replacement

    def prepare_for(self, agents: Iterable[Agent[Any]]) -> None:
        """Before the worker starts, since these imports would stall every run: LiteLLM's for seconds."""
        for model in [self._replacement] if self._replacement else (agent.model for agent in agents):
            if isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel | str | None):
                for module in ("openai.resources.responses", "openai.resources.chat"):
                    importlib.import_module(module)
                shared_http_client()  # It loads the certificates, and keeps its connections for all runs.
            if isinstance(model, str) and model.startswith("litellm/"):
                if not find_spec("litellm"):
                    raise Invalid(f"the model {model} needs LiteLLM", "Run `pip install litellm`.")
                importlib.import_module("agents.extensions.models.litellm_provider")

    @property
    def are_scripted(self) -> bool:
        return isinstance(self._replacement, StandIn)

    def of(self, agent: Agent[Any], config: RunConfig) -> Model:
        if isinstance(self._replacement, StandIn):
            return StandInModel(self._replacement, agent.name)
        if self._replacement:
            return self.provider.get_model(self._replacement)
        model = config.model or agent.model
        return model if isinstance(model, Model) else config.model_provider.get_model(model)


class SteppingModel(Model):
    """It is no dataclass, since the SDK would make a deep copy of one."""

    def __init__(
        self,
        agent: Agent[Any],
        now: Stepping,
        models: Models,
        config: RunConfig,
        turns: Turns,
        on_answer: Callable[[str, ModelResponse], None],
    ) -> None:
        """`agent` is as the user defined it. `on_answer` takes the step's id and the answer."""
        self.agent = agent
        self.now = now
        self.models = models
        self.config = config
        self.turns = turns
        self.on_answer = on_answer
        self.hosted = list(filter(is_hosted, agent.tools))

    async def get_response(  # type: ignore[override]
        self, system_instructions: str | None, input: Any, model_settings: ModelSettings, tools: list[Any], **rest: Any
    ) -> ModelResponse:
        name, turns = self.agent.name, self.turns
        tools = [each for each in tools if turns.is_enabled_now(each.name)]
        rest["handoffs"] = [each for each in rest["handoffs"] if turns.is_enabled_now(each.tool_name)]
        question = _Question(self, system_instructions, input, model_settings, tools, rest)
        on_the_server = (rest.get("previous_response_id"), rest.get("conversation_id"))
        intent: tuple[Any, ...] = (conversation_digest(name, input), *(on_the_server if any(on_the_server) else ()))
        if turns.number > 1 and turns.answer_step is None:  # Or such runs could swap their answers on a replay.
            intent += ("run", turns.number)
        schemas = [getattr(tool, "params_json_schema", None) for tool in tools]
        steps = WatchedSteps(self.now.steps)
        answer = await replace(self.now, steps=steps).ask_model(
            name,
            question.ask,
            intent,
            guarded=bool(self.agent.output_guardrails or self.config.output_guardrails),
            asked=None if self.models.are_scripted else [system_instructions, input, schemas],
            halts=False,  # The SDK swallows no error, and a session must keep what the turn has done.
            offering=question.offering if self.hosted else nullcontext,
        )
        output = list(map(output_item, answer["output"]))
        response = ModelResponse([], _USAGE.validate_python(answer["usage"]), answer.get("response_id"))
        response.output = output  # Its constructor would check each item against every kind of item.
        response.request_id, response.raw_usage = answer.get("request_id"), answer.get("raw_usage")
        self.on_answer(steps.last, response)
        return response

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise no_run_streamed()


@dataclass
class _Question:
    """A model call that the journal does not answer."""

    to: SteppingModel
    instructions: str | None
    input: Any
    settings: ModelSettings
    tools: list[Any]
    rest: dict[str, Any]
    offer: Offer | None = None
    response: ModelResponse | None = None

    @asynccontextmanager
    async def offering(self) -> AsyncIterator[Offered]:
        self.offer = await Offer.judged(direct_of(acting()), self.to.hosted)
        yield self.offer.covers
        await self.offer.record_uses(cast(ModelResponse, self.response))

    async def ask(self, advice: list[str], say: Say | None) -> dict[str, Any]:
        to, settings, tools = self.to, self.settings, self.tools
        instructions = "\n\n".join(filter(None, [self.instructions, *advice])) or None
        if self.offer:
            settings, tools = self.offer.applied_to(settings, tools)
        try:
            # The engine tries again, and the client's own tries would multiply that.
            with provider_managed_retries_disabled(True), holding(_IS_ASKING, True):
                model = to.models.of(to.agent, to.config)
                ask = partial(streamed, say, model) if say else model.get_response
                response = self.response = await ask(instructions, self.input, settings, tools, **self.rest)
        except (OpenAIError, UserError) as error:
            if isinstance(error, APIError):
                raise
            # The client could not even ask, for want of a key, say.
            raise Invalid(f"the model of {to.agent.name} is not set up: {error}") from error
        usage = response.usage
        if not to.models.are_scripted:
            # A model of the user's own class may fill in only the parts.
            current_attempt().report(max(usage.total_tokens, usage.input_tokens + usage.output_tokens), response.output)
        output = list(map(raw_json, response.output))
        self._mend([item for item in output if item.get("type") == "function_call"])
        more = {"request_id": response.request_id, "raw_usage": response.raw_usage}
        return {
            "output": output,
            "usage": _USAGE.dump_python(usage, mode="json", warnings=False),
            "response_id": response.response_id,
            **{name: value for name, value in more.items() if value is not None},
        }

    def _mend(self, calls: list[dict[str, Any]]) -> None:
        """The SDK fails on a call's id that is empty or used again, and on some arguments."""
        if calls:
            taken = self.to.turns.call_ids | {item["call_id"] for item in self.input if "call_id" in item}
            for call in calls:
                call["call_id"] = unused_id(call.get("call_id"), taken)
                call["arguments"] = _readable(call["arguments"])


def is_news(record: logging.LogRecord) -> bool:
    """The SDK logs that a model call failed, without a word of why. The step's error says both."""
    return not (_IS_ASKING.get() and record.getMessage().startswith(_FAILED))


def _readable(arguments: str) -> str:
    """As plain broken JSON, arguments that the SDK would crash on are refused, and the model carries on."""
    try:
        parsed = json.loads(arguments)
        if is_deeper(parsed, MAX_SAFE_DEPTH):  # From Python 3.12 on, the parser goes deeper than Python can.
            raise RecursionError
        json.dumps(parsed, ensure_ascii=False).encode()
    except (RecursionError, UnicodeEncodeError):
        return "(left out: nested too deeply, or not valid Unicode)"
    except ValueError:
        pass
    return arguments
