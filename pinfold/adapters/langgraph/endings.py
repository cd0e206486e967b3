"""The ways other than returning in which a node or tool ends well: `interrupt()`, and a command to the outer graph."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONF, CONFIG_KEY_SCRATCHPAD
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume

from pinfold.adapters.langgraph.answer_schemas import answer_schema
from pinfold.adapters.langgraph.values import TAG, shown, written
from pinfold.app.stepping import Stepping
from pinfold.model.calls import ONLY_ASKED
from pinfold.model.errors import error_text

INTERRUPT, BAD_ANSWER, COMMAND = "interrupt", "bad answer", "command"


class Asked(GraphInterrupt):
    """An interrupt on its way out of a call."""

    asker: str | None = None


async def ending_of(work: Awaitable[Any], in_thread: bool) -> Any:
    """The JSON that `work` gives, or JSON that tells how else it ended."""
    try:
        return await work
    except GraphInterrupt as raised:
        if not in_thread:
            asked = raised.args[0][0] if raised.args[0] else None
            question = shown(asked.value) if asked else None
            return {TAG: INTERRUPT, ONLY_ASKED: True, "value": question, "schema": asked and answer_schema(asked)}
        interrupts = written(list(raised.args[0]), "the value of `interrupt()`")
        return {TAG: INTERRUPT, ONLY_ASKED: True, "interrupts": interrupts, "asker": getattr(raised, "asker", None)}
    except ParentCommand as raised:
        # Its address holds ids that a replay would not give again.
        return {TAG: COMMAND, "value": written(replace(raised.args[0], graph=None), "the command")}
    except Exception as error:
        if not is_invalid_resume(error):
            raise
        return {TAG: BAD_ANSWER, ONLY_ASKED: True, "value": error_text(error)}


def kind_of(ending: Any) -> str | None:
    return ending.get(TAG) if isinstance(ending, dict) else None


async def answered(now: Stepping, attempt: Callable[[list[Any]], Awaitable[Any]]) -> Any:
    """Makes the attempt with one more answer each time, until it asks nothing new, and gives that ending."""
    questions: list[Any] = []
    answers: list[Any] = []
    while kind_of(ending := await attempt(answers)) in (INTERRUPT, BAD_ANSWER):
        if kind_of(ending) == BAD_ANSWER:
            answers.pop()
        else:
            questions.append(ending)
        answers.append(await now.ask_person(questions[-1]["value"], questions[-1].get("schema")))
    return ending


def with_answers(config: RunnableConfig, answers: list[Any]) -> RunnableConfig:
    """Under it, `interrupt()` gives these answers in order."""
    if (pad := config.get(CONF, {}).get(CONFIG_KEY_SCRATCHPAD)) is None:
        return config
    pad = replace(pad, resume=list(answers), interrupt_counter=itertools.count().__next__)
    return patch_configurable(config, {CONFIG_KEY_SCRATCHPAD: pad})
