"""Where a model's name leads, and how its provider's errors are told."""

import importlib
import logging
import os
from collections.abc import Iterable
from importlib.util import find_spec

from agents import ModelProvider, MultiProvider, OpenAIChatCompletionsModel, OpenAIResponsesModel, UserError
from agents.models.openai_provider import shared_http_client
from openai import APIError, APIStatusError, OpenAIError
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.openai_agents._invoke_model_activity import _raise_for_openai_status

from pinfold.activities.failures import to_failure
from pinfold.model.errors import Invalid, PinfoldError, error_text

MODEL_ACTIVITY = "invoke_model_activity"
_FAILED = ("Error getting response", "Error streaming response")

# Otherwise LiteLLM fetches these from its makers, the first as soon as it is imported.
for _name in ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"):
    os.environ.setdefault(_name, "True")


def prepare_for(models: Iterable[object]) -> None:
    """Before the worker starts, since these imports would stall every run: LiteLLM's for seconds."""
    for model in models:
        if isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel | str | None):
            for module in ("openai.resources.responses", "openai.resources.chat"):
                importlib.import_module(module)
            shared_http_client()  # It loads the certificates, and keeps its connections for all runs.
        if isinstance(model, str) and model.startswith("litellm/"):
            if not find_spec("litellm"):
                raise Invalid(f"the model {model} needs LiteLLM", "Run `pip install litellm`.")
            importlib.import_module("agents.extensions.models.litellm_provider")


def is_default(provider: ModelProvider) -> bool:
    if type(provider) is not MultiProvider or provider.provider_map:
        return False
    own = provider.openai_provider
    # One that was given a client has none of the other attributes.
    return not (
        own._client or own._stored_api_key or own._stored_base_url or own._stored_organization or own._stored_project
    )


def is_unset(error: Exception) -> bool:
    """The client could not even ask, for want of a key, say."""
    return isinstance(error, OpenAIError | UserError) and not isinstance(error, APIError)


def in_model_activity() -> bool:
    return activity.in_activity() and activity.info().activity_type == MODEL_ACTIVITY


def is_news(record: logging.LogRecord) -> bool:
    """The SDK logs that a model call failed, without a word of why. The activity's failure says both."""
    return not (in_model_activity() and record.getMessage().startswith(_FAILED))


def as_failure(error: Exception, agent: str) -> ApplicationError:
    """Temporal's plugin decides what is tried again, but leaves the provider's own words out."""
    if isinstance(error, PinfoldError):
        return to_failure(error)
    message, plan = f"the model of {agent} gave no usable answer: {error_text(error)}", ApplicationError("")
    if isinstance(error, APIStatusError):
        message = f"the model of {agent} answered with status {error.status_code}: {error_text(error)}"
        try:
            _raise_for_openai_status(error)
        except ApplicationError as decided:
            plan = decided
        except ValueError:  # A Retry-After that is a date.
            pass
    return ApplicationError(
        message,
        non_retryable=plan.non_retryable,
        next_retry_delay=plan.next_retry_delay,
        category=ApplicationErrorCategory.BENIGN,
    )
