"""The user's own functions in a crew. What they decide or change is journalled, so a run resumes the same way."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from crewai import Crew, LLMGuardrail, TaskOutput
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pinfold.adapters.crewai.deploys import due, function_name, labelled, pass_by
from pinfold.adapters.crewai.results import dumped, parsed
from pinfold.adapters.crewai.work import conversing, current_work, keep_context, now, settle
from pinfold.app.threads import blocking, invoke
from pinfold.model.canonical import fingerprint
from pinfold.model.changes import Change, changes_between, with_changes
from pinfold.model.errors import GuardrailTripped
from pinfold.model.raised import blame

Function = Callable[[Any], Any]
_IN_WORDS = "in words "


def before_kickoff(crew: Crew) -> list[Function]:
    """What takes the place of the crew's. With any at all, CrewAI would turn inputs that are None into a dict."""
    point = now().steps.name("before_kickoff")
    if not crew.before_kickoff_callbacks:
        pass_by(now(), point)
        return []
    return [partial(_first_inputs, crew, point)]


def _first_inputs(crew: Crew, point: str, inputs: Any) -> Any:
    """The callbacks run again when a run resumes, and may read a clock. The inputs that they first gave stand."""
    context, unused = now().snapshot(), labelled(crew.before_kickoff_callbacks)
    for label, function in due(now(), point, dict(unused)):
        if function:
            inputs = _call(unused.pop(label), {} if inputs is None else inputs, point, label)
    # A deploy may have added a callback together with the placeholder that it fills.
    if unused and any(name.isidentifier() for name in crew.fetch_inputs().difference(inputs or ())):
        for label, function in unused.items():
            inputs = _call(function, {} if inputs is None else inputs, point, label)
    # As text, which keeps the order of keys, and with it the wording of the tasks.
    text = json.dumps([inputs, []], default=partial(to_jsonable_python, fallback=_not_json))
    first, changes = json.loads(settle(now().remember(now().steps.name("inputs"), text)))
    if changes:  # Format 1 kept their changes to the context here.
        context = with_changes(context, map(Change.model_validate, changes))
        now().adopt(tuple(changes_between(now().snapshot(), context)))
    return {**(json.loads(text)[0] or {}), **first} if isinstance(first, dict) else first


def after_kickoff(functions: list[Function], result: Any) -> Any:
    for label, function in due(now(), point := now().steps.name("after_kickoff"), labelled(functions)):
        if function:
            result = _call(function, result, point, label)
    return result


def after_step(callback: Function | None, step: Any) -> None:
    for label, function in due(now(), point := now().steps.name("step_callback"), {"": callback} if callback else {}):
        if function:
            _call(function, step, point, label)


def after_task(own: Function | None, crews: Function | None, output: TaskOutput) -> None:
    """The task's `callback`, and the crew's `task_callback` if that is another. Each is a step."""
    functions = {"callback": own, "task_callback": None if crews == own else crews}
    point = fingerprint("callbacks", current_work().conversation.next_turn)
    for label, function in due(now(), point, {label: each for label, each in functions.items() if each}):

        async def call(function: Function | None = function) -> None:
            if function:
                await invoke(function, output)

        _step_on(output, "callback", label, function, call)


def condition(function: Function, task: str, output: TaskOutput) -> bool:
    async def decide() -> bool:
        return bool(await invoke(function, output))

    return bool(_step_on(output, "condition", task, function, decide)[0])


class Guardrail:
    """Judges one task's or one agent's outputs, until it passes one or has refused too many.

    Without a function it has been removed by a deploy: its recorded verdicts stand, and it passes all else.
    """

    def __init__(self, label: str, function: Function | None, retries: int) -> None:
        self._label, self._function, self._retries = label, function, retries
        self._steps: list[str | None] = []
        """Those that led to its latest verdict."""

    @classmethod
    def all_due(cls, functions: Iterable[Function], retries: int) -> Iterator["Guardrail"]:
        """For the output that the agent has just given."""
        point = fingerprint("guardrails", current_work().conversation.next_turn)
        return (cls(label, each, retries) for label, each in due(now(), point, labelled(functions, _guardrail_name)))

    def of_task(self, output: Any) -> tuple[bool, Any]:
        """Its last refusal ends the crew with `GuardrailTripped`."""
        passed, value = self.of_agent(output) if self._label.startswith(_IN_WORDS) else self._as_step(output)
        self._retries -= not passed
        if self._retries < 0:
            name = function_name(self._function) if self._function else self._label.rpartition(" ")[0]
            settle(now().trip(name, "output"))
            why = f"the guardrail {name} refused the output of {current_work().speaker}: {str(value)[:1000]}"
            current_work().kickoff.abandon(self.blamed(GuardrailTripped(why)))
        return passed, value

    def of_agent(self, output: Any) -> tuple[bool, Any]:
        """The function runs again when a run resumes, since it may give any object. Its first verdict stands."""
        step = now().steps.name("verdict", self._label, output.raw)
        with conversing(step) as conversation:  # A guardrail in words is an agent of CrewAI's own.
            passed, value = _call(self._function, output, step) if self._function else (True, None)

        async def verdict() -> list[Any]:
            return [bool(passed), value if isinstance(value, str | None) else None if passed else str(value)]

        self._steps = [conversation.last_turn, step]
        what = f"The guardrail {function_name(self._function)}"
        first_passed, text = settle(now().named(step).step(what, (), verdict))
        if not first_passed or text is not None:
            return first_passed, text
        return True, value if passed and value is not None else output.raw

    def blamed(self, error: Exception) -> Exception:
        """So that `retry` has the output judged again."""
        for step in self._steps:
            blame(error, step)
        return error

    def _as_step(self, output: TaskOutput) -> tuple[bool, Any]:
        async def judge() -> list[Any]:
            passed, value = await invoke(self._function, output) if self._function else (True, output)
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

        (passed, value), step = _step_on(output, "guardrail", self._label, self._function, judge)
        self._steps = [step]
        return passed, output if value is True else value


def _guardrail_name(function: Function) -> str:
    if isinstance(function, LLMGuardrail):
        return _IN_WORDS + fingerprint(function.description)[:12]
    return function_name(function)


def _call(function: Function, argument: Any, *point: str) -> Any:
    """For one that is no step, on this thread. If it is async it runs on the worker's loop, where it can wait."""
    result = function(argument)
    if inspect.iscoroutine(result):
        result = blocking(result)
    keep_context(*point)
    return result


def _step_on(
    output: TaskOutput, kind: str, label: str, function: object, work: Callable[[], Awaitable[Any]]
) -> tuple[Any, str]:
    """Gives the result and the step's id.

    The function may change the output in place, so a run that skips it must get those changes too.
    """
    shape = type(output.pydantic) if output.pydantic else None

    async def with_edits() -> dict[str, Any]:
        before = _state(output)
        result = await work()
        return {"result": result, "changed": {key: new for key, new in _state(output).items() if new != before[key]}}

    # Its place names the step, and so the effects inside it. A result stands only for the same function and output.
    step = now().steps.name(now().caller.agent, "step", kind)
    subject = fingerprint(current_work().conversation.next_turn, label, output.raw)
    if now().note(step, subject) != subject:
        step = fingerprint(step, subject)
    done = settle(now().named(step).step(f"The {kind} {function_name(function)}", (), with_edits))
    changed = {key: new for key, new in done["changed"].items() if new != _state(output)[key]}
    if changed.get("pydantic"):
        changed["pydantic"] = parsed(shape, changed["pydantic"])
    vars(output).update(changed)
    return done["result"], step


def _state(output: TaskOutput) -> dict[str, Any]:
    return {
        **output.model_dump(mode="json", include={"raw", "json_dict"}),
        "pydantic": output.pydantic and dumped(output.pydantic),
    }


def _not_json(value: object) -> None:
    raise ValueError(f"a crew's inputs cannot hold a {type(value).__name__}")
