"""The user's own functions in a crew. Those that act or decide are steps, so a restart does not repeat them."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from crewai import LLMGuardrail, TaskOutput
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pinfold.adapters.crewai.results import dumped, parsed
from pinfold.adapters.crewai.work import current_work, now, settle
from pinfold.app.threads import invoke
from pinfold.model.changes import Change
from pinfold.model.errors import GuardrailTripped


@dataclass(frozen=True)
class Callback:
    """Equal for equal functions, by which CrewAI tells that it has run a crew's callback already."""

    function: Callable[[TaskOutput], Any]

    def __call__(self, output: TaskOutput) -> None:
        async def call() -> None:
            await invoke(self.function, output)

        _step_on(output, "callback", self.function, call)


@dataclass(frozen=True)
class Condition:
    function: Callable[[TaskOutput], Any]

    def __call__(self, output: TaskOutput) -> bool:
        async def decide() -> bool:
            return bool(await invoke(self.function, output))

        return bool(_step_on(output, "condition", self.function, decide))


def guardrail(function: Callable[[TaskOutput], Any], retries: int) -> Callable[[Any], tuple[bool, Any]]:
    refusals = 0

    def check(output: TaskOutput) -> tuple[bool, Any]:
        nonlocal refusals
        # A guardrail in words is a model call, which is a step already.
        passed, value = function(output) if isinstance(function, LLMGuardrail) else _verdict(function, output)
        refusals += not passed
        if refusals > retries:
            settle(now().trip(_name(function), "output"))
            why = f"the guardrail {_name(function)} refused the output of {current_work().speaker}: {str(value)[:1000]}"
            current_work().kickoff.abandon(GuardrailTripped(why))
        return passed, value

    return check


def before_kickoff(functions: list[Callable[[Any], Any]], inputs: dict[str, Any] | None) -> Any:
    """They run again after a crash, and may read a clock. What they first made of the inputs and context is kept."""
    context = (inside := now()).snapshot()
    with inside.entered():
        for function in functions:
            inputs = function({} if inputs is None else inputs)
    changes = [change.model_dump(mode="json") for change in inside.changes_since(context)]
    # As text, which keeps the order of keys, and with it the wording of the tasks.
    text = json.dumps([inputs, changes], default=partial(to_jsonable_python, fallback=_not_json))
    inputs, changes = json.loads(settle(now().remember(now().steps.name("inputs"), text)))
    now().adopt(tuple(map(Change.model_validate, changes)))
    return inputs


def _not_json(value: object) -> None:
    raise ValueError(f"a crew's inputs cannot hold a {type(value).__name__}")


def _verdict(function: Callable[[TaskOutput], Any], output: TaskOutput) -> tuple[bool, Any]:
    async def judge() -> list[Any]:
        passed, value = await invoke(function, output)
        if not passed:
            return [False, str(value)]
        if isinstance(value, TaskOutput):
            vars(output).update(vars(value))
        elif isinstance(value, BaseModel):
            return [True, value.model_dump_json()]
        elif isinstance(value, dict):
            return [True, json.dumps(value, default=str)]
        elif value is None or isinstance(value, str):
            return [True, value]
        return [True, isinstance(value, TaskOutput)]

    passed, value = _step_on(output, "guardrail", function, judge)
    return passed, output if value is True else value


def _step_on(output: TaskOutput, kind: str, function: object, work: Callable[[], Awaitable[Any]]) -> Any:
    """The function may change the output in place, so a run that skips it must get those changes too."""
    shape = type(output.pydantic) if output.pydantic else None

    async def with_changes() -> dict[str, Any]:
        before = _state(output)
        result = await work()
        return {"result": result, "changed": {key: new for key, new in _state(output).items() if new != before[key]}}

    done = settle(now().step(f"The {kind} {_name(function)}", (kind,), with_changes))
    changed = {key: new for key, new in done["changed"].items() if new != _state(output)[key]}
    if changed.get("pydantic"):
        changed["pydantic"] = parsed(shape, changed["pydantic"])
    vars(output).update(changed)
    return done["result"]


def _state(output: TaskOutput) -> dict[str, Any]:
    return {
        **output.model_dump(mode="json", include={"raw", "json_dict"}),
        "pydantic": output.pydantic and dumped(output.pydantic),
    }


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))[:128]
