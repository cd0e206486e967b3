"""Plain Python: an `async def` as an agent, and any function as a tool."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from pinfold.app.adapter import Adapter, Finished
from pinfold.app.stand_in import StandIn
from pinfold.app.threads import invoke
from pinfold.app.tools import BoundCall, Tool, describing_arguments, validated
from pinfold.app.verbs import chosen_capability
from pinfold.model.errors import Invalid, describe
from pinfold.swarm.typed_values import Given, TakesTypes, given, typed_or_fault

__all__: list[str] = []

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class PlainAdapter(Adapter, TakesTypes):
    framework = "python"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        if helpers:
            raise Invalid(f"{helpers[0]!r} cannot be a helper", "An agent can await a plain function as it is.")
        self._inputs = {name: _input_type(name, function) for name, function in members.items()}

    @staticmethod
    def name_of(agent: Any) -> str:
        if not inspect.iscoroutinefunction(agent) or not hasattr(agent, "__name__"):
            raise Invalid(
                f"{getattr(agent, '__name__', type(agent).__name__)} cannot be an agent",
                "Give an `async def`, an OpenAI Agents `Agent`, a compiled LangGraph graph or a CrewAI `Crew`.",
            )
        return str(agent.__name__)

    @staticmethod
    def tool_of(source: Any) -> Tool:
        if not (inspect.isfunction(source) or inspect.ismethod(source)):
            raise Invalid(f"a {type(source).__name__} cannot be a tool", "Give a function, or a framework's tool.")
        name, hints = source.__name__, _hints(source)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise Invalid(f"the tool {name} is a generator", "Return its items as a list.")
        parameters = list(inspect.signature(source).parameters.values())
        if odd := next((parameter for parameter in parameters if parameter.kind not in _NAMED), None):
            raise Invalid(f"the tool {name} takes {odd}, which rules cannot name", "Give each argument a keyword.")
        # Fields are numbered, since a parameter may be called anything, `json` and `model_config` included.
        fields: dict[str, Any] = {
            f"field_{index}": (
                hints.get(parameter.name, Any),
                Field(... if parameter.default is parameter.empty else parameter.default, alias=parameter.name),
            )
            for index, parameter in enumerate(parameters)
        }
        with describing_arguments(name):
            model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = model.model_json_schema()

        def validate(text: str) -> BoundCall:
            instance, arguments = validated(model, text)
            values = {parameter.name: value for parameter, (_, value) in zip(parameters, instance, strict=True)}
            return BoundCall(arguments, partial(invoke, source, **values))

        return Tool(name, source, schema, validate, chosen_capability(source), restore=_restorer(source))

    async def run(self, name: str, input: Any) -> Finished:
        function, expected = self.members[name], self._inputs[name]
        result = await (function(_typed_input(name, expected, given(input))) if expected else function())
        return Finished(name, result, typed_or_fault(result, f"the result of {name}"))

    def restore(self, name: str, finished: Finished) -> Any:
        restore = _restorer(self.members[name])
        try:
            return restore(Given(finished.output, finished.details).value())
        except Invalid:  # The work is done, and its JSON is all that can be had.
            return restore(finished.output)


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except NameError as error:
        raise Invalid(f"an annotation of {function.__name__} cannot be read: {error}") from None


def _input_type(name: str, function: Callable[..., Any]) -> TypeAdapter[Any] | None:
    signature = inspect.signature(function)
    if not signature.parameters:
        return None
    try:
        first = next(iter(signature.bind(None).arguments))
        return TypeAdapter(_hints(function).get(first, Any))
    except (TypeError, PydanticUserError):
        raise Invalid(f"the agent {name} must take one argument, its input, of a type that JSON can hold") from None


def _typed_input(name: str, expected: TypeAdapter[Any], input: Given) -> Any:
    """The caller's own value if it fits the annotation, and otherwise its JSON as the annotation reads that."""
    if input.typed is None:
        return _parse(name, expected, input.json)
    try:
        return expected.validate_python(input.value())
    except ValidationError:
        return _parse(name, expected, input.json)
    except Invalid:  # Such as a class that only the caller has. An annotation may stand in for it.
        if expected.core_schema["type"] == "any":
            raise
        return _parse(name, expected, input.json)


def _parse(name: str, expected: TypeAdapter[Any], input: Any) -> Any:
    try:
        try:
            return expected.validate_python(input)
        except ValidationError:
            if not isinstance(input, str):
                raise
            # The command line gives every input as text.
            return expected.validate_json(input)
    except ValidationError as error:
        raise Invalid(f"the input does not fit {name}: {describe(error)}") from None


def _restorer(function: Callable[..., Any]) -> Callable[[Any], Any]:
    def restore(value: Any) -> Any:
        try:
            return TypeAdapter(_hints(function).get("return", Any)).validate_python(value)
        except (ValidationError, PydanticUserError):
            # The work is done. A wrong annotation, which Python itself ignores, must not lose its result.
            return value

    return restore


ADAPTER = PlainAdapter
