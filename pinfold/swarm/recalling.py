"""A default such as a fresh id would make each attempt at a call a new proposal, which nobody could ever approve."""

import json
from contextlib import suppress
from typing import Any

from pinfold.app.acting import ToolUse
from pinfold.app.tools import Tool
from pinfold.model.settings import Settings


def as_proposed(tool: Tool, use: ToolUse, proposed: Any, settings: Settings) -> ToolUse:
    """The use with the defaults that people were shown, if it differs from their proposal in nothing else."""
    with suppress(Exception):  # A validator of the user's may raise anything.
        arguments = json.dumps(filled(json.loads(use.arguments.strip() or "{}"), proposed))
        if tool.bind(arguments, settings).arguments == proposed:
            return use.model_copy(update={"arguments": arguments})
    return use


def filled(given: Any, proposed: Any) -> Any:
    if isinstance(given, dict) and isinstance(proposed, dict):
        return proposed | {name: filled(part, proposed.get(name)) for name, part in given.items()}
    if isinstance(given, list) and isinstance(proposed, list) and len(given) == len(proposed):
        return list(map(filled, given, proposed))
    return given
