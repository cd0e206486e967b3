"""A function of the app's that supplies a fact to the constitution."""

import asyncio
import contextvars
import inspect
import json
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from datetime import timedelta
from functools import partial
from typing import Any, get_type_hints

from pydantic import Field, PydanticUserError, ValidationError, create_model

from pinfold.app.tools import as_received, recorded_schema, validated
from pinfold.model.base import Frozen
from pinfold.model.errors import Invalid, describe
from pinfold.model.facts import FactRecord, FactsNeeded
from pinfold.model.settings import LONGEST_FACT_TIMEOUT
from pinfold.model.times import Duration, format_duration

FROM_GATE = ("agent", "on_behalf_of")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class DeclaredFact(Frozen):
    source: Any
    name: str | None = None
    timeout: Duration | None = None


class Provider:
    def __init__(self, declared: DeclaredFact, resources: Collection[str]) -> None:
        """Raises `Invalid`. A name that the gate or a resource fills is never filled from what a model wrote."""
        self.function: Callable[..., Any] = declared.source
        self.name = name = _name_of(declared)
        self.timeout = declared.timeout
        if self.timeout is not None and not timedelta(0) < self.timeout <= LONGEST_FACT_TIMEOUT:
            longest = format_duration(LONGEST_FACT_TIMEOUT)
            raise Invalid(f"the timeout of the fact {name} must be above 0s and at most {longest}")
        parameters = inspect.signature(self.function).parameters
        if odd := next((each for each in parameters.values() if each.kind not in _NAMED), None):
            raise Invalid(f"the fact {name} takes {odd}, which cannot be filled by name", "Give each a keyword.")
        self.from_gate = [key for key in parameters if key in FROM_GATE]
        self.resources = [key for key in parameters if key in resources and key not in FROM_GATE]
        self._from_tool = {key: each for key, each in parameters.items() if key not in (*FROM_GATE, *resources)}
        hints = _hints(name, self.function, [*self._from_tool, "return"])
        if "return" not in hints:
            raise Invalid(f"the fact {name} has no return annotation", "Add one: it is the type that rules see.")
        try:
            self._takes = {key: _holding(key, hints.get(key, Any)) for key in self._from_tool}
            self.takes = {key: recorded_schema(model.model_json_schema()) for key, model in self._takes.items()}
            self._returns = _holding(name, hints["return"])
            returns = recorded_schema(self._returns.model_json_schema())
        except PydanticUserError:
            raise Invalid(
                f"the fact {name} takes or returns something that JSON cannot hold",
                "Use plain types or models. A parameter for a live object is named like one of `App(resources=...)`.",
            ) from None
        required = [key for key, each in self._from_tool.items() if each.default is each.empty]
        self.record = FactRecord.checked(f"the fact {name}", name=name, arguments=required, returns=returns)

    def arguments(self, needed: FactsNeeded) -> dict[str, Any]:
        """All but the resources. Raises `Invalid` rather than look up anything other than what the tool would get."""
        values = {key: getattr(needed, key) for key in self.from_gate}
        for key, parameter in self._from_tool.items():
            if key not in needed.arguments and parameter.default is not parameter.empty:
                continue
            judged = needed.arguments.get(key)
            try:
                values[key] = self._takes[key].model_validate_json(json.dumps({key: judged})).held
                fits = as_received(values[key]) == judged
            except ValidationError:
                fits = False
            if not fits:
                raise Invalid(f"its parameter {key} cannot hold the tool's argument", "Annotate the two alike.")
        return values

    async def ask(self, /, **arguments: Any) -> Any:
        if inspect.iscoroutinefunction(self.function):
            return await self.function(**arguments)
        answer = await _on_daemon_thread(partial(self.function, **arguments))
        return await answer if inspect.isawaitable(answer) else answer

    def checked(self, answer: Any) -> Any:
        """The answer as JSON. Raises `Invalid` if it is not of the declared type."""
        try:
            return validated(self._returns, json.dumps({self.name: as_received(answer)}))[1][self.name]
        except ValidationError as error:
            raise Invalid(f"its answer does not fit its return annotation: {describe(error)}") from None


def providers(declared: Collection[DeclaredFact], resources: Collection[str]) -> dict[str, Provider]:
    """A function that is declared again under its name only has its options set."""
    found: dict[str, Provider] = {}
    for provider in (Provider(each, resources) for each in declared):
        if found.get(provider.name, provider).function != provider.function:
            raise Invalid(f"two different facts are named {provider.name!r}", "Rules know a fact by its name alone.")
        found[provider.name] = provider
    return found


def _holding(name: str, annotation: Any) -> Any:
    """A model whose one property is `name`, which as a field's own name could clash with pydantic's."""
    return create_model(name, held=(annotation, Field(alias=name)))


async def _on_daemon_thread(work: Callable[[], Any]) -> Any:
    """Not a tool's thread, which a process waits for when it exits. A provider that hangs is only given up."""
    ended: Future[tuple[Any, BaseException | None]] = Future()
    ended.set_running_or_notify_cancel()

    def run() -> None:
        try:
            ended.set_result((work(), None))
        except BaseException as error:  # As a result, since a future cannot hold `StopIteration`.
            ended.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="pinfold-fact", daemon=True).start()
    value, error = await asyncio.wrap_future(ended)
    if error:
        raise error
    return value


def _name_of(declared: DeclaredFact) -> str:
    function = declared.source
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise Invalid(f"a {type(function).__name__} cannot supply a fact", "Give a function.")
    name = declared.name or function.__name__
    if not (name.isascii() and name.isidentifier()):
        raise Invalid(f"a rule could not name the fact {name!r}", 'Declare it with `app.fact(FUNCTION, name="NAME")`.')
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise Invalid(f"the fact {name} is a generator", "Return its items as a list.")
    return name


def _hints(name: str, function: Callable[..., Any], wanted: Collection[str]) -> dict[str, Any]:
    """Only those wanted, since a resource's class is often imported for the type checker alone."""
    plain = inspect.unwrap(function)
    holder = type(name, (), {"__annotations__": {k: v for k, v in plain.__annotations__.items() if k in wanted}})
    try:
        return get_type_hints(holder, plain.__globals__, include_extras=True)
    except NameError as error:
        raise Invalid(f"an annotation of the fact {name} cannot be read: {error}") from None
