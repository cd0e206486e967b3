"""The free-form model settings. They often hold keys, so they stay on the worker and out of a run's history."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agents import ModelSettings

from pinfold.app.provider_tools import provider_tool
from pinfold.model.errors import Invalid

_CREDENTIALS = ("extra_headers", "extra_query")
_EXTRAS = (*_CREDENTIALS, "extra_body", "extra_args")


def only(settings: ModelSettings) -> ModelSettings:
    return ModelSettings(**{name: getattr(settings, name) for name in _EXTRAS})


def without(settings: ModelSettings) -> ModelSettings:
    nothing: dict[str, Any] = dict.fromkeys(_EXTRAS)
    return replace(settings, **nothing)


def check_no_tools(settings: ModelSettings, owner: str) -> None:
    """Refuses on loading what would be refused on its way out, and any `tools` that would replace the agent's."""
    for extra in (settings.extra_body, settings.extra_args, (settings.extra_args or {}).get("extra_body")):
        if isinstance(extra, Mapping) and (key := "tools" if "tools" in extra else provider_tool(extra)):
            raise Invalid(
                f"{owner} passes {key} in its model settings, which Pinfold cannot govern", "List the tool in `tools`."
            )


def check_no_credentials(settings: ModelSettings, owner: str) -> None:
    """For settings that are made in a run, and so can reach the model only through its history."""
    for name in _CREDENTIALS:
        if getattr(settings, name):
            raise Invalid(
                f"the {name} of {owner} would be written to the run's history",
                "Set them on an agent that is listed in `App(helpers=...)`, or on its model's client.",
            )
