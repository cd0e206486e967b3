"""Model calls. Each first reads the agent's standing and advice, so a stopped agent spends no tokens."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, cast

from agents import Agent, Model, ModelProvider, ModelResponse, ModelSettings, MultiProvider, Usage
from agents.models import get_default_model_settings
from agents.models._retry_runtime import provider_managed_retries_disabled
from openai.types.responses import ResponseFunctionToolCall
from temporalio import activity

from pinfold.adapters.openai_agents import extras, providers
from pinfold.adapters.openai_agents.hosted import Offer, is_hosted
from pinfold.adapters.openai_agents.stand_in import StandInModel
from pinfold.adapters.openai_agents.streaming import no_run_streamed, streamed
from pinfold.app.acting import Caller, acting
from pinfold.app.adapter import Host
from pinfold.app.model_attempts import attempting
from pinfold.app.stand_in import StandIn
from pinfold.app.stepping import Say
from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint
from pinfold.model.content import is_deeper
from pinfold.model.documents import fresh_id
from pinfold.model.errors import Invalid
from pinfold.model.events import Streaming
from pinfold.model.outcomes import OutcomeUnknown, may_have_taken_effect
from pinfold.model.settings import MAX_SAFE_DEPTH
from pinfold.swarm.direct import Direct


class Offering(Frozen):
    """What the gate needs in order to judge an agent's hosted tools."""

    capability: str | None


class ModelKey(Frozen):
    """Temporal's plugin passes only a model's name to its activity, so the name says all this."""

    agent: str
    passport: str
    run: str | None = None
    stream: Streaming = False
    guarded: bool = False
    """An output guardrail will judge the text."""
    model: str | None = None
    own_object: bool = False
    """The model is an object on the agent, which the worker looks up."""
    default_settings: bool = False
    """The SDK drops its default settings for a name that it does not know, so they are put back."""
    own_extras: bool = False
    """The agent's `extra_` settings were left out, and the worker looks them up."""
    offering: Offering | None = None

    def __str__(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Models(ModelProvider):
    def __init__(self, agents: Mapping[str, Agent[Any]], replacement: str | StandIn | None, host: Host) -> None:
        self._agents = agents
        self._replacement = replacement
        self._host = host
        self._named = MultiProvider()
        providers.prepare_for([replacement] if replacement else (agent.model for agent in agents.values()))

    def get_model(self, model_name: str | None) -> Model:
        key = ModelKey.model_validate_json(model_name or "")
        agent = self._agents.get(key.agent)
        own = agent.model if agent and isinstance(agent.model, Model) else None
        return self.advised(key, agent, own, self._named)

    def advised(self, key: ModelKey, agent: Agent[Any] | None, own: Model | None, named: ModelProvider) -> Model:
        def resolve() -> Model:
            if isinstance(self._replacement, StandIn):
                return StandInModel(self._replacement, key.agent)
            if self._replacement:
                return self._named.get_model(self._replacement)
            if not key.own_object:
                return named.get_model(key.model)
            if own is None:
                raise Invalid(f"this worker has no model object for {key.agent}", "Restart it with the present code.")
            return own

        return _Advised(key, resolve, agent or Agent(key.agent), self._host)


class _Advised(Model):
    def __init__(self, key: ModelKey, resolve: Callable[[], Model], agent: Agent[Any], host: Host) -> None:
        self._key = key
        self._resolve = resolve
        self._hosted = list(filter(is_hosted, agent.tools))
        self._extras = extras.only(agent.model_settings)
        self._host = host

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        try:
            return await self._respond(*args, **kwargs)
        except Exception as error:
            if providers.in_model_activity():
                # The error's class does not reach the workflow, where a sub-agent's call is judged by it.
                doubt = OutcomeUnknown() if may_have_taken_effect(error) else None
                raise providers.as_failure(error, self._key.agent) from doubt
            raise

    async def _respond(
        self, system_instructions: str | None, input: Any, model_settings: ModelSettings, tools: list[Any], **rest: Any
    ) -> ModelResponse:
        advice = await self._host.advice(self._key.passport, self._key.run)
        instructions = "\n\n".join(filter(None, [system_instructions, *advice])) or None
        if self._key.default_settings:
            model_settings = get_default_model_settings().resolve(model_settings)
        if self._key.own_extras:
            model_settings = self._extras.resolve(model_settings)
        if offer := await self._offer():
            model_settings, tools = offer.applied_to(model_settings, tools)
        try:
            # Temporal tries the activity again, and the client's own tries would multiply that.
            with provider_managed_retries_disabled(providers.in_model_activity()):
                model, call = self._resolve(), self._call()
                schemas = [getattr(tool, "params_json_schema", None) for tool in tools]
                asked = None if isinstance(model, StandInModel) else [instructions, input, schemas]
                covers = offer.covers if offer else None
                async with (
                    attempting(await self._acting(), self._key.agent, asked, call, covers) as attempt,
                    await self._speaking(call) as say,
                ):
                    ask = partial(streamed, say, model) if say else model.get_response
                    response = await ask(instructions, input, model_settings, tools, **rest)
                    if asked:
                        attempt.report(_tokens(response.usage), response.output)
        except Exception as error:
            if providers.is_unset(error):
                raise Invalid(f"the model of {self._key.agent} is not set up: {error}") from None
            raise
        if offer:
            await offer.record_uses(response)
        return _readable(response)

    async def _offer(self) -> Offer | None:
        if (offering := self._key.offering) is None:
            return None
        return await Offer.judged(replace(await self._acting(), chosen=offering.capability), self._hosted)

    def _call(self) -> str:
        """The same for every attempt. A tool or a guardrail may make many calls in its one activity."""
        if providers.in_model_activity():
            return fingerprint(self._key.run, activity.info().activity_id)
        return acting().steps.name("model call", self._key.agent)

    async def _speaking(self, call: str) -> AbstractAsyncContextManager[Say | None]:
        key = self._key
        if not key.stream:
            return nullcontext()
        return (await self._acting()).speaking(key.agent, call, key.guarded)

    async def _acting(self) -> Direct:
        caller = Caller(agent=self._key.passport, run=self._key.run, stream=self._key.stream)
        return cast(Direct, await self._host.acting(caller, fresh_id()))

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise no_run_streamed()


def _tokens(usage: Usage) -> int:
    """A model of the user's own class may fill in only the parts."""
    return max(usage.total_tokens, usage.input_tokens + usage.output_tokens)


def _readable(response: ModelResponse) -> ModelResponse:
    """The SDK itself crashes on some arguments. As plain broken JSON they are refused, and the model carries on."""
    for item in response.output:
        if isinstance(item, ResponseFunctionToolCall):
            try:
                parsed = json.loads(item.arguments)
                if is_deeper(parsed, MAX_SAFE_DEPTH):  # From Python 3.12 on, the parser goes deeper than Python can.
                    raise RecursionError
                json.dumps(parsed, ensure_ascii=False).encode()
            except (RecursionError, UnicodeEncodeError):
                item.arguments = "(left out: nested too deeply, or not valid Unicode)"
            except ValueError:
                continue
    return response
