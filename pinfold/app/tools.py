"""A tool as Pinfold runs it, whichever framework declared it."""

import json
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from pydantic import (
    AliasChoices,
    BaseModel,
    PydanticUserError,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    ValidationError,
)
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from pinfold.app.argument_patterns import check_pattern_time
from pinfold.model.content import check_depth, check_size
from pinfold.model.errors import Invalid, describe
from pinfold.model.settings import Settings


class BadArguments(Exception):
    """The arguments do not fit the tool. The message is for the model."""


@dataclass(frozen=True)
class BoundCall:
    """Arguments that passed validation, as JSON for the gate, and the call that receives those same values."""

    arguments: dict[str, Any]
    invoke: Callable[[], Awaitable[Any]]


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    source: object
    """The user's own object."""
    schema: dict[str, Any]
    validate: Callable[[str], BoundCall]
    """Takes the text of a JSON object, and raises `BadArguments` or pydantic's error."""
    capability: str | None = None
    timeout: timedelta | None = None
    """As the framework declares it. The app's own declaration comes first."""
    restore: Callable[[Any], Any] = lambda result: result
    """Turns a result back from JSON, for a caller in Python."""
    read_only: bool = False
    """As its server declares it, like `idempotent`. If the app declares either, that alone counts."""
    idempotent: bool = False
    is_run_by_worker: bool = True
    """False for a hosted tool, whose outcome is never unknown."""

    @cached_property
    def parameters(self) -> str:
        return recorded_schema(self.schema)

    def bind(self, arguments: str, settings: Settings) -> BoundCall:
        """Raises `BadArguments`, or `LimitExceeded`."""
        what = f"the arguments of {self.name}"
        check_size(len(arguments.encode(errors="replace")), what, settings)
        text = arguments if arguments.strip() else "{}"
        try:
            parsed = _DECODER.decode(text)
            check_depth(parsed, what, settings)
            if not isinstance(parsed, dict):
                raise BadArguments("the arguments must be a JSON object")
            return self.validate(text)
        except ValidationError as error:
            raise BadArguments(describe(error)) from None
        except json.JSONDecodeError as error:
            raise BadArguments(f"the arguments are not valid JSON ({error})") from None
        except RecursionError:
            raise BadArguments("the arguments are nested too deeply") from None


def recorded_schema(schema: dict[str, Any]) -> str:
    """Wording is left out, so that a new docstring is not a new tool or fact."""
    return json.dumps(_without_wording(schema), sort_keys=True)


@contextmanager
def describing_arguments(tool: str) -> Iterator[None]:
    """Around making a tool's model or schema."""
    try:
        yield
    except PydanticUserError:
        raise Invalid(
            f"the tool {tool} takes an argument that JSON cannot hold", "Use plain types or models."
        ) from None


def validated(model: type[BaseModel], arguments: str) -> tuple[BaseModel, dict[str, Any]]:
    """Strictly: `true` is no amount, and `"5"` is no number."""
    check_pattern_time(model, arguments)
    try:
        instance = model.model_validate_json(arguments, strict=True)
    except ValidationError:
        # Strict mode also refuses 2.0 for an integer, and any date once a validator has seen the text first.
        instance = model.model_validate_json(arguments)
        if changed_kind(json.loads(arguments), as_received(instance)):
            raise
    return instance, as_received(instance)


def changed_kind(given: Any, received: Any) -> bool:
    if isinstance(given, dict) and isinstance(received, dict):
        return any(changed_kind(given[key], received[key]) for key in given.keys() & received.keys())
    if isinstance(given, list) and isinstance(received, list):
        return any(map(changed_kind, given, received))
    if isinstance(given, bool) or isinstance(received, bool):
        return type(given) is not type(received)
    return isinstance(given, str) and isinstance(received, int | float)


def as_received(value: Any) -> Any:
    """Not pydantic's own dump, where a model's serialisers, secrets and exclusions would hide values from the rules."""
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, RootModel):
        return as_received(value.root)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return as_received(value.get_secret_value())
    if (declared := getattr(type(value), "__pydantic_fields__", None)) is not None:
        named = {name_in_schema(name, field): getattr(value, name) for name, field in declared.items()}
        value = (getattr(value, "model_extra", None) or {}) | named
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return to_jsonable_python({key: as_received(item) for key, item in value.items()})
    if isinstance(value, set | frozenset):
        return sorted(map(as_received, value), key=repr)  # The same in every process.
    if isinstance(value, list | tuple):
        return [as_received(item) for item in value]
    if isinstance(value, Iterator):
        raise BadArguments("an iterator cannot be both judged and passed on")
    return to_jsonable_python(value)


def name_in_schema(name: str, field: FieldInfo) -> str:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _finite(number: str) -> float:
    # An infinity would reach the tool as a float, but the gate as null.
    if not math.isfinite(value := float(number)):
        raise BadArguments("a number in the arguments is not finite")
    return value


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite, parse_int=_finite)


def _without_wording(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_wording(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_wording(value)
        for key, value in schema.items()
        if not (key in ("title", "description") and isinstance(value, str))
    }
