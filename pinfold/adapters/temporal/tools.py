"""An activity as a tool."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from temporalio.converter import PayloadConverter

from pinfold.adapters.plain import PlainAdapter
from pinfold.adapters.temporal.payloads import written
from pinfold.app.adapter import ACTIVITY_MARK
from pinfold.app.threads import invoke
from pinfold.app.tools import BadArguments, BoundCall, Tool, as_received
from pinfold.app.verbs import chosen_capability
from pinfold.model.errors import Invalid, error_text


def function_of(activity: Any) -> Any:
    """What `activity.defn` was put on, whichever instance this is bound to."""
    return getattr(activity, "__func__", activity) if inspect.isroutine(activity) else _class_of(activity)


def name_of(activity: Any) -> str | None:
    """None for a dynamic activity."""
    if not hasattr(activity, ACTIVITY_MARK):
        what = getattr(activity, "__name__", None) or f"a {type(activity).__name__}"
        raise Invalid(f"{what} is not a Temporal activity", "Give what `@activity.defn` has decorated.")
    name: str | None = getattr(activity, ACTIVITY_MARK).name
    return name


class GatedActivity:
    def __init__(self, source: Any) -> None:
        if (name := name_of(source)) is None:
            raise Invalid(
                "a dynamic activity cannot be a tool, since it has no name or signature for rules to read",
                "Give the work that is to be governed an activity of its own.",
            )
        self.name = name
        self._source = source
        function = source if inspect.isroutine(source) else source.__call__
        parameters = list(inspect.signature(function).parameters.values())
        self._lacks_instance = inspect.isclass(source) or [each.name for each in parameters[:1]] == ["self"]
        parameters = parameters[self._lacks_instance :]
        if odd := next((each for each in parameters if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)), None):
            raise Invalid(f"the activity {name} takes {odd}, which rules cannot name", "Give each argument a name.")
        self._signature = inspect.Signature([each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in parameters])
        self.blocks = not inspect.iscoroutinefunction(function)
        hints = get_type_hints(function, include_extras=True)
        self.returns_nothing = hints.get("return") is type(None)
        self.opaque = [each.name for each in parameters if not _fits_json(hints.get(each.name, Any))]
        """The arguments that only the user's own converter can write."""
        plain = PlainAdapter.tool_of(self._as_function({k: v for k, v in hints.items() if k not in self.opaque}))
        self.tool = replace(plain, source=source, capability=chosen_capability(source))

    def called_with(self, args: Sequence[Any], converter: PayloadConverter) -> tuple[Tool, str]:
        """The tool and its arguments, for a call from a workflow.

        Temporal has made the very objects that the activity gets. Validating them again could only change them.
        """
        try:
            bound = self._signature.bind(*args)
            bound.apply_defaults()
            values = {
                name: written(converter.to_payloads([value])[0]) if name in self.opaque else as_received(value)
                for name, value in bound.arguments.items()
            }
            text, fault = json.dumps(values, ensure_ascii=False, separators=(",", ":")), None
        except (TypeError, ValueError, RecursionError, BadArguments) as error:
            text, fault = "{}", error_text(error)

        def as_they_are(_: str) -> BoundCall:
            if fault:
                raise BadArguments(fault)
            return BoundCall(values, lambda: invoke(self._source, *args))

        return replace(self.tool, validate=as_they_are), text.encode(errors="backslashreplace").decode()

    def _as_function(self, hints: dict[str, Any]) -> Callable[..., Any]:
        """With the activity's name and arguments, for `pinfold.call`."""

        async def function(**arguments: Any) -> Any:
            if self._lacks_instance:
                raise Invalid(f"{self.name} needs an instance", "Give `pinfold.call` the bound method.")
            return await invoke(self._source, *arguments.values())

        function.__name__, function.__annotations__ = self.name, hints
        vars(function)["__signature__"] = self._signature
        return function


def _class_of(activity: Any) -> type:
    return activity if inspect.isclass(activity) else type(activity)


def _fits_json(kind: Any) -> bool:
    try:
        TypeAdapter(kind).json_schema()
    except PydanticUserError:
        return False
    return kind is not bytes
