"""Model calls. Each first reads the agent's standing and advice, so a stopped agent spends no tokens."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from agents import Agent, Model, ModelProvider, ModelResponse, ModelSettings, MultiProvider, UserError
from agents.models import get_default_model_settings
from openai import APIError, OpenAIError
from openai.types.responses import ResponseFunctionToolCall
from temporalio import activity

from pinfold.activities.failures import to_failure
from pinfold.adapters.openai_agents.stand_in import StandInModel
from pinfold.app.stand_in import StandIn
from pinfold.model.base import Frozen
from pinfold.model.content import is_deeper
from pinfold.model.errors import Invalid, PinfoldError
from pinfold.model.settings import MAX_SAFE_DEPTH

MODEL_ACTIVITY = "invoke_model_activity"


class ModelKey(Frozen):
    """Temporal's plugin passes only a model's name to its activity, so the name says all this."""

    agent: str
    passport: str
    model: str | None = None
    own_object: bool = False
    """The model is an object on the agent, which the worker looks up."""
    default_settings: bool = False
    """The SDK drops its default settings for a name that it does not know, so they are put back."""

    def __str__(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Models(ModelProvider):
    def __init__(
        self,
        agents: Mapping[str, Agent[Any]],
        replacement: str | StandIn | None,
        advice: Callable[[str], Awaitable[list[str]]],
    ) -> None:
        self._agents = agents
        self._replacement = replacement
        self._advice = advice
        self._named = MultiProvider()

    def get_model(self, model_name: str | None) -> Model:
        return self.advised(ModelKey.model_validate_json(model_name or ""))

    def advised(self, key: ModelKey, own: Model | None = None) -> Model:
        return _Advised(key, lambda: self._resolve(key, own), self._advice)

    def _resolve(self, key: ModelKey, own: Model | None) -> Model:
        if isinstance(self._replacement, StandIn):
            return StandInModel(self._replacement, key.agent)
        if key.own_object and self._replacement is None:
            own = own or getattr(self._agents.get(key.agent), "model", None)
            if not isinstance(own, Model):
                raise Invalid(f"this worker has no model object for {key.agent}", "Restart it with the present code.")
            return own
        return self._named.get_model(self._replacement or key.model)


class _Advised(Model):
    def __init__(
        self, key: ModelKey, resolve: Callable[[], Model], advice: Callable[[str], Awaitable[list[str]]]
    ) -> None:
        self._key = key
        self._resolve = resolve
        self._advice = advice

    async def get_response(
        self, system_instructions: str | None, input: Any, model_settings: ModelSettings, *args: Any, **kwargs: Any
    ) -> ModelResponse:
        try:
            advice = [f"Advice from the swarm's operator: {text}" for text in await self._advice(self._key.passport)]
            instructions = "\n\n".join(filter(None, [system_instructions, *advice])) or None
            if self._key.default_settings:
                model_settings = get_default_model_settings().resolve(model_settings)
            try:
                return _readable(
                    await self._resolve().get_response(instructions, input, model_settings, *args, **kwargs)
                )
            except (OpenAIError, UserError) as error:
                if isinstance(error, APIError):
                    raise
                raise Invalid(f"the model of {self._key.agent} is not set up: {error}") from None
        except PinfoldError as error:
            if activity.in_activity() and activity.info().activity_type == MODEL_ACTIVITY:
                raise to_failure(error) from None
            raise

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise Invalid("a governed agent cannot stream its model's output", "Use `Runner.run`.")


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
